// Looks up rows of a quantised table, and expands only those.
#include "codes.hpp"

namespace ferrule::contrib::gather {
namespace {

enum Input { kData, kIndices, kScales, kZeroPoints };

/// A uint8 element may pack several codes along the last axis, whereas an element of a 4-bit dtype is one code.
int64_t codes_per_element(Node node) {
  return node.input().dtype() == DType::uint8 ? 8 / node.attr<int64_t>("bits") : 1;
}

int64_t axis_named(Node node, const char* name) {
  return normalize_axis(node.attr<int64_t>(name), node.input().rank());
}

void infer_lookup(Infer& infer) {
  const Node node = infer.node();
  check_blocks(node);
  const int64_t gathered = axis_named(node, "gather_axis"), blocked = axis_named(node, "quantize_axis");
  const int64_t packing = codes_per_element(node), last = infer.rank() - 1;
  require(packing == 1 || (blocked == last && gathered != last),
          "bytes of several codes must be in blocks along the last axis");
  Shape shape = infer.shape();
  shape.back() = shape.back() * packing;
  Shape blocks = shape;
  blocks[blocked] = ceil_div(shape[blocked], node.attr<int64_t>("block_size"));
  require_fit("scales", infer.shape(kScales), blocks);
  blocks.back() = ceil_div(blocks.back(), packing);
  if (infer.has_input(kZeroPoints)) require_fit("zero_points", infer.shape(kZeroPoints), blocks);

  const Shape indices = infer.shape(kIndices);
  shape.insert(shape.erase(shape.begin() + gathered), indices.begin(), indices.end());
  infer.set_shape(0, shape);
}

template <class T>
class Lookup {
 public:
  explicit Lookup(const Prepare& prepare)
      : bits_(prepare.dtype() == DType::uint8 ? prepare.attr<int64_t>("bits") : 4),
        block_(prepare.attr<int64_t>("block_size")),
        flip_(prepare.dtype() == DType::int4 ? 8 : 0),
        usual_zero_(prepare.dtype() == DType::uint8 ? 1 << (bits_ - 1) : flip_) {
    const int64_t packing = codes_per_element(prepare.node());
    Ints dims = prepare.dims();
    dims.back() *= packing;
    const int64_t gathered = axis_named(prepare.node(), "gather_axis"),
                  blocked = axis_named(prepare.node(), "quantize_axis");
    rows_ = dims[gathered], row_size_ = product(std::span(dims).subspan(gathered + 1));
    length_ = dims[blocked], inner_ = product(std::span(dims).subspan(blocked + 1));
    blocks_ = (length_ + block_ - 1) / block_;
    zero_blocks_ = (blocks_ + packing - 1) / packing * packing;
  }

  void operator()(Call& call) const {
    const View indices = call.input(kIndices);
    call.parallel_for(call.output().size() / row_size_, 1 + 8192 / row_size_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t which = i % indices.size();
        const int64_t index =
            indices.dtype() == DType::int64 ? indices.data<int64_t>()[which] : indices.data<int32_t>()[which];
        T* row = call.out<T>().data() + i * row_size_;
        if (index < -rows_ || index >= rows_) {
          std::fill_n(row, row_size_, T(0.0F));
          continue;
        }
        const int64_t first = (i / indices.size() * rows_ + (index < 0 ? index + rows_ : index)) * row_size_;
        expand(call, first, row);
      }
    });
  }

 private:
  /// Dequantises one output row, working through runs of codes that share a scale.
  void expand(const Call& call, int64_t first, T* to) const {
    const uint8_t *codes = call.input(kData).data<uint8_t>(), *zero_points = call.in<uint8_t>(kZeroPoints).data();
    for (int64_t at = first, end = first + row_size_; at < end;) {
      const int64_t outer = at / inner_ / length_, along = at / inner_ % length_,
                    within = along / block_ * inner_ + at % inner_;
      const float scale = call.in<T>(kScales)[outer * blocks_ * inner_ + within];
      const int zero =
          zero_points ? code_at(zero_points, bits_, outer * zero_blocks_ * inner_ + within) ^ flip_ : usual_zero_;
      const int64_t run = inner_ > 1 ? 1 : std::min({block_ - along % block_, length_ - along, end - at});
      for (const int64_t stop = at + run; at < stop; ++at)
        *to++ = T(((code_at(codes, bits_, at) ^ flip_) - zero) * scale);
    }
  }

  int64_t bits_, block_;
  int flip_, usual_zero_;  // Signed codes become unsigned with their top bit flipped.
  int64_t rows_, row_size_, length_, inner_, blocks_, zero_blocks_;
};

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  constexpr Accepts kCodes = same(DType::int4 | DType::uint4 | DType::uint8, 2);
  microsoft_op(plugin, "GatherBlockQuantized")
      .doc(
          "Gather from a table of codes that have a scale and a zero point for each block. An index out of range gives "
          "zeros.")
      .input("data", kCodes)
      .input("indices", DType::int32 | DType::int64)
      .input("scales", kSingleOrHalf)
      .optional_input("zero_points", kCodes)
      .output("output", kSingleOrHalf)
      .attr("gather_axis", 0)
      .attr("quantize_axis", 1)
      .attr("block_size", 128)
      .attr("bits", 4, "For data of bytes.")
      .infer(infer_lookup)
      .kernel([](Prepare& prepare) {
        dispatch<float, Float16>(prepare.dtype(kScales), [&]<class T> { prepare.run(Lookup<T>(prepare)); });
      })
      .example({S::random({4, 20}, 0, 255, DType::uint8), S::ints({3, 0, -1}), S::random({4, 3})},
               {{"block_size", 16}});
}

}  // namespace ferrule::contrib::gather
