// Pack and Unpack, which store small codes in as few bits as they need.
#include <bit>

#include "reduce/axis.hpp"
#include "signal/scalar.hpp"

namespace ferrule::ops::packing {
namespace {

using namespace reduce;

constexpr DTypes kWords = DType::uint8 | DType::uint32;

/// A group of codes is stored as the digits of one `width`-bit number, least significant digit first.
struct Encoding {
  explicit Encoding(Node node) {
    const bool by_bits = node.has_attr("bits");
    require(node.has_attr("radix") != by_bits && node.has_attr("group_size") != by_bits,
            "it needs either bits, or both radix and group_size");
    if (by_bits) {
      width = node.attr<int64_t>("bits");
      require(1 <= width && width <= 8, "bits must be from 1 to 8, not ", width);
      limit = radix = int64_t{1} << width;
      return;
    }
    radix = node.attr<int64_t>("radix"), group_size = node.attr<int64_t>("group_size");
    require(2 <= radix && radix <= 256, "radix must be from 2 to 256, not ", radix);
    require(group_size > 0, "group_size must be positive, not ", group_size);
    for (int64_t i = 0; i < group_size; ++i)
      require(!__builtin_mul_overflow(limit, radix, &limit), "a group of ", group_size, " codes does not fit 63 bits");
    width = std::bit_width<uint64_t>(limit - 1);
  }

  Dim words_for(Dim codes, DType word) const { return ceil_div(ceil_div(codes, group_size) * width, bits_of(word)); }

  int64_t radix = 0, group_size = 1, width = 0;
  int64_t limit = 1;  // One more than the largest number.
};

/// Calls `visit(word, shift, done, count)` for each part of a field that lies in one word of a line: `count` bits that
/// start `shift` bits into the word, after `done` bits of the field.
template <class Word, class Visit>
void for_each_part(Word* line, int64_t stride, int64_t first_bit, int64_t width, Visit visit) {
  constexpr int64_t kBits = 8 * sizeof(Word);
  for (int64_t done = 0; done < width;) {
    const int64_t bit = first_bit + done, count = std::min(width - done, kBits - bit % kBits);
    visit(line[bit / kBits * stride], bit % kBits, done, count);
    done += count;
  }
}

template <class Word>
void pack(const Call& call, const Encoding& encoding, const AxisView& codes, const AxisView& words) {
  std::ranges::fill(call.out<Word>(), 0);
  for_each_line(call, codes, [&](int64_t line, int32_t) {
    const uint8_t* from = &call.in<uint8_t>()[line_start(codes, line)];
    for (int64_t first = 0, bit = 0; first < codes.n; first += encoding.group_size, bit += encoding.width) {
      uint64_t number = 0;
      for (int64_t i = std::min(first + encoding.group_size, codes.n) - 1; i >= first; --i)
        number = number * encoding.radix + from[i * codes.inner];
      for_each_part(&call.out<Word>()[line_start(words, line)], words.inner, bit, encoding.width,
                    [&](Word& word, int64_t shift, int64_t done, int64_t count) {
                      word |= static_cast<Word>((number >> done & (FRL_BIT(count) - 1)) << shift);
                    });
    }
  });
}

template <class Word>
void unpack(const Call& call, const Encoding& encoding, const AxisView& codes, const AxisView& words) {
  for_each_line(call, codes, [&](int64_t line, int32_t) {
    uint8_t* to = &call.out<uint8_t>()[line_start(codes, line)];
    for (int64_t first = 0, bit = 0; first < codes.n; first += encoding.group_size, bit += encoding.width) {
      uint64_t number = 0;
      for_each_part(&call.in<Word>()[line_start(words, line)], words.inner, bit, encoding.width,
                    [&](Word word, int64_t shift, int64_t done, int64_t count) {
                      number |= (uint64_t{word} >> shift & (FRL_BIT(count) - 1)) << done;
                    });
      for (int64_t i = first; i < std::min(first + encoding.group_size, codes.n); ++i, number /= encoding.radix)
        to[i * codes.inner] = number % encoding.radix;
    }
  });
}

void infer_pack(Infer& infer) {
  const auto word = infer.attr<DType>("output_type");
  require(kWords.contains(word), "output_type must be uint8 or uint32, not ", word);
  Shape shape = infer.shape();
  Dim& length = shape[normalize_axis(infer.attr<int64_t>("axis"), infer.rank())];
  length = Encoding(infer.node()).words_for(length, word);
  infer.set_type(0, {word, shape});
}

void infer_unpack(Infer& infer) {
  Shape shape = infer.shape();
  Dim& length = shape[normalize_axis(infer.attr<int64_t>("axis"), infer.rank())];
  const Dim count = require_scalar(infer, 1, "count", 0),
            words = Encoding(infer.node()).words_for(count, infer.dtype());
  require(!conflict(words, length), count, " codes take ", words, " words, but the axis has ", length);
  length = count;
  infer.set_shape(0, shape);
}

auto prepare_pack(Prepare& prepare) {
  return [encoding = Encoding(prepare.node()), codes = along_axis(prepare),
          words = along(prepare.output_dims(), prepare.attr<int64_t>("axis")),
          run = prepare.output_dtype() == DType::uint8 ? pack<uint8_t> : pack<uint32_t>](Call& call) {
    const auto largest = std::ranges::max(call.in<uint8_t>());
    require(std::cmp_less(largest, encoding.radix), "the code ", +largest, " is not below ", encoding.radix);
    run(call, encoding, codes, words);
  };
}

auto prepare_unpack(Prepare& prepare) {
  return [encoding = Encoding(prepare.node()), codes = along(prepare.output_dims(), prepare.attr<int64_t>("axis")),
          words = along_axis(prepare), run = prepare.dtype() == DType::uint8 ? unpack<uint8_t> : unpack<uint32_t>](
             Call& call) { run(call, encoding, codes, words); };
}

OpBuilder& packing_op(Plugin& plugin, const char* name) {
  return added_in(29, plugin.op(name))
      .pure()
      .attr("axis", -1)
      .optional_attr<int64_t>("bits", "The width of each code. Otherwise, radix and group_size must be given.")
      .optional_attr<int64_t>("group_size", "How many codes are the digits of one number.")
      .optional_attr<int64_t>("radix");
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  packing_op(plugin, "Pack")
      .doc("Packs the small codes along an axis into words, the first into the lowest bits.")
      .input("X", DType::uint8)
      .output("Y", kWords)
      .attr("output_type", DType::uint8)
      .infer(infer_pack)
      .kernel(prepare_pack)
      .example({S::random({2, 7}, 0, 7, DType::uint8)}, {{"bits", 3}})
      .example({S::random({23, 2}, 0, 2, DType::uint8)},
               {{"axis", 0}, {"radix", 3}, {"group_size", 5}, {"output_type", DType::uint32}});

  packing_op(plugin, "Unpack")
      .doc("Undoes Pack, for `count` codes along the axis.")
      .input("X", kWords)
      .input("count", DType::int64)
      .output("Y", DType::uint8)
      .infer(infer_unpack)
      .kernel(prepare_unpack)
      .example({S::random({2, 3}, 0, 255, DType::uint8), S::scalar(7, DType::int64)}, {{"bits", 3}});
}

}  // namespace ferrule::ops::packing
