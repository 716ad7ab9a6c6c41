// Ops that select by value, so that the size of their output depends on data.
#include <bit>
#include <cmath>
#include <numeric>

#include "shape/movement.hpp"
#include "support/room.hpp"

namespace ferrule::ops {
namespace {

constexpr DTypes kComparable = kNumbersAndBool | DType::string;

/// Calls `visit(position)` in order for each element that is not a zero of either sign, or an empty string.
template <class Source, class Visit>
void for_each_nonzero(const Source& source, Visit visit) {
  const int64_t count = source.size();
  const auto scan = [&](const auto& is_set) {
    for (int64_t i = 0; i < count; ++i) {
      if (is_set(i)) visit(i);
    }
  };
  const auto scan_words = [&]<class Word>(Word all_bits) {
    const Word mask = kFloats.contains(source.dtype()) ? all_bits >> 1 : all_bits;
    const auto* bytes = source.template data<const std::byte>();
    scan([=](int64_t i) {
      Word word;
      std::memcpy(&word, bytes + i * sizeof word, sizeof word);
      return (word & mask) != 0;
    });
  };
  switch (bits_of(source.dtype())) {
    case 8: return scan_words(uint8_t{UINT8_MAX});
    case 16: return scan_words(uint16_t{UINT16_MAX});
    case 32: return scan_words(UINT32_MAX);
    case 64: return scan_words(UINT64_MAX);
    default: return scan([strings = source.strings()](int64_t i) { return !strings[i].empty(); });
  }
}

template <class Source>
int64_t count_nonzero(const Source& source) {
  int64_t count = 0;
  for_each_nonzero(source, [&](int64_t) { ++count; });
  return count;
}

void infer_nonzero(Infer& infer) {
  const Array constant = infer.node().input().constant();
  infer.set_shape(0, {infer.rank(), constant ? count_nonzero(constant) : Dim()});
}

void nonzero(Call& call) {
  const View x = call.input();
  const auto dims = x.dims();
  const int64_t count = count_nonzero(x);
  int64_t* column = call.allocate<int64_t>(0, {x.rank(), count}).data();
  if (dims.empty()) return;
  for_each_nonzero(x, [&](int64_t position) {
    for (size_t axis = dims.size(); --axis > 0; position /= dims[axis]) column[axis * count] = position % dims[axis];
    *column++ = position;
  });
}

Value compress(Decomposition& d) {
  require(d.input(1).rank() == 1, "the condition must be a vector, not ", d.input(1).shape());
  const Value chosen = d.op("Squeeze", {d.op("NonZero", {d.input(1)}), d.ints({0})});
  if (!d.has_attr("axis")) return d.op("Gather", {flatten(d.input()), chosen});
  return d.op("Gather", {d.input(), chosen}, {d.attr("axis")});
}

/// For each element, a number that compares as the element does. All NaNs are equal, and the greatest.
std::vector<uint64_t> sort_keys(View x) {
  std::vector<uint64_t> keys(x.size());
  if (x.dtype() == DType::string) {
    const std::vector<std::string_view> strings = x.strings();
    std::vector<std::string_view> sorted = strings;
    std::ranges::sort(sorted);
    std::ranges::transform(strings, keys.begin(), [&](std::string_view text) {
      return std::ranges::lower_bound(sorted, text) - sorted.begin();
    });
    return keys;
  }
  const auto convert = [&]<class T> {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    std::transform(x.data<T>(), x.data<T>() + x.size(), keys.begin(), [](T value) -> uint64_t {
      if constexpr (std::integral<T>) {
        return static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kSign : 0);
      } else {
        const double number = value;
        if (std::isnan(number)) return UINT64_MAX;
        return number < 0 ? ~std::bit_cast<uint64_t>(number) : std::bit_cast<uint64_t>(number) | kSign;
      }
    });
  };
  kHalves.contains(x.dtype()) ? dispatch<kernels::Float16, kernels::BFloat16>(x.dtype(), convert)
                              : dispatch_native(x.dtype(), convert);
  return keys;
}

/// Makes output `index` a copy of `values`, if the node has it.
void give(const Call& call, int64_t index, const Ints& values) {
  if (call.output(index)) std::ranges::copy(values, call.allocate<int64_t>(index, {std::ssize(values)}).begin());
}

/// Sorts the slices along an axis into groups of equal ones. Unique is a decomposition around this, which takes the
/// first of each group with Gather and so has that op's dtypes and gradient.
void group_slices(Call& call, int64_t axis, bool sorted) {
  const auto dims = call.input().dims();
  const int64_t count = dims[axis];
  // Empty slices take no memory, so the input's size does not bound their count.
  require_room<int64_t>(call.context(), static_cast<double>(count));
  const Layout slices({product(dims.first(axis)), count, product(dims.subspan(axis + 1))});
  Layout by_slice = slices;
  std::swap(by_slice.dims[0], by_slice.dims[1]);
  std::swap(by_slice.strides[0], by_slice.strides[1]);
  std::vector<uint64_t> keys(call.input().size());
  Copy(sizeof(uint64_t), by_slice, Layout(by_slice.dims))(sort_keys(call.input()).data(), keys.data());

  const int64_t width = slices.dims[0] * slices.dims[2];
  const auto slice = [&](int64_t i) { return std::span(keys).subspan(i * width, width); };
  Ints order = counting(count);
  std::ranges::stable_sort(order, std::ranges::lexicographical_compare, slice);

  std::vector<std::span<const int64_t>> groups;
  for (auto first = order.begin(); first != order.end();) {
    const auto end =
        std::find_if(first + 1, order.end(), [&](int64_t i) { return !std::ranges::equal(slice(i), slice(*first)); });
    groups.emplace_back(std::exchange(first, end), end);
  }
  if (!sorted) std::ranges::sort(groups, {}, [](std::span<const int64_t> group) { return group.front(); });

  Ints firsts, inverse(count), counts;
  for (const std::span<const int64_t> group : groups) {
    for (const int64_t member : group) inverse[member] = std::ssize(firsts);
    firsts.push_back(group.front());
    counts.push_back(std::ssize(group));
  }
  give(call, 0, firsts);
  give(call, 1, inverse);
  give(call, 2, counts);
}

void infer_groups(Infer& infer) {
  infer.set_shape(0, {Dim()});
  infer.set_shape(1, {infer.shape()[axis_of(infer.node())]});
  infer.set_shape(2, {Dim()});
}

Values unique(Decomposition& d) {
  const Value x = d.has_attr("axis") ? d.input() : flatten(d.input());
  const Attr axis("axis", d.attr_or<int64_t>("axis", 0));
  Values outputs = d.op("ferrule::GroupEqual", {x}, {axis, d.attr("sorted")}, 3);
  outputs.insert(outputs.begin(), d.op("Gather", {x, outputs[0]}, {axis}));
  return outputs;
}

struct Box {
  /// From two opposite corners, or from a centre and two sides.
  Box(const float* numbers, bool centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis], b = numbers[axis + 2];
      low[axis] = centred ? a - b / 2 : std::min(a, b);
      high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// The intersection over the union.
  float overlap(const Box& other) const {
    const auto shared = [&](int axis) {
      return std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    };
    const float both = shared(0) * shared(1);
    return both > 0 ? both / (area() + other.area() - both) : 0;
  }

  float low[2];
  float high[2];
};

void infer_suppression(Infer& infer) {
  const Shape boxes = infer.shape(0), scores = infer.shape(1);
  require(boxes.size() == 3 && !conflict(boxes[2], 4) && !shapes_conflict(scores, {boxes[0], Dim(), boxes[1]}),
          "boxes and scores must be [batch,count,4] and [batch,classes,count], not ", boxes, " and ", scores);
  for (int64_t input = 2; input < 5; ++input) {
    if (!infer.has_input(input)) continue;
    require(!conflict(product(infer.shape(input)), 1), "input ", input, " must be one number, not ",
            infer.shape(input));
  }
  const auto format = infer.attr<int64_t>("center_point_box");
  require(format == 0 || format == 1, "center_point_box must be 0 or 1, not ", format);
  infer.set_shape(0, {Dim(), 3});
}

/// The greedy choice among the boxes of one image, for one class.
struct Suppression {
  Suppression(const Call& call, bool centred)
      : centred(centred),
        most(call.input(2) ? call.in<int64_t>(2)[0] : 0),
        max_overlap(call.input(3) ? call.in<float>(3)[0] : 0),
        min_score(call.input(4) ? std::optional(call.in<float>(4)[0]) : std::nullopt) {
    require(0 <= max_overlap && max_overlap <= 1, "iou_threshold must be between 0 and 1, not ", max_overlap);
  }

  Ints choose(const float* boxes, std::span<const float> scores) const {
    Ints candidates;
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (min_score ? scores[i] > *min_score : !std::isnan(scores[i])) candidates.push_back(i);
    }
    // A heap is cheaper than a full sort, because usually only a few candidates are examined.
    const auto worse = [&](int64_t a, int64_t b) { return scores[a] != scores[b] ? scores[a] < scores[b] : a > b; };
    std::ranges::make_heap(candidates, worse);
    Ints chosen;
    std::vector<Box> kept;
    for (; !candidates.empty() && std::ssize(chosen) < most; candidates.pop_back()) {
      std::ranges::pop_heap(candidates, worse);
      const Box box(boxes + 4 * candidates.back(), centred);
      if (std::ranges::any_of(kept, [&](const Box& other) { return box.overlap(other) > max_overlap; })) continue;
      chosen.push_back(candidates.back());
      kept.push_back(box);
    }
    return chosen;
  }

  bool centred;
  int64_t most;
  float max_overlap;
  std::optional<float> min_score;
};

void suppress(const Call& call, const Suppression& suppression) {
  const int64_t classes = call.input(1).dim(1), count = call.input(1).dim(2);
  std::vector<Ints> chosen(count == 0 ? 0 : call.input(1).size() / count);
  call.parallel_for(std::ssize(chosen), kGrainBytes / (sizeof(Box) * count + 1) + 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      chosen[row] = suppression.choose(call.in<float>(0).data() + row / classes * count * 4,
                                       call.in<float>(1).subspan(row * count, count));
    }
  });
  Ints triples;
  for (int64_t row = 0; row < std::ssize(chosen); ++row) {
    for (const int64_t box : chosen[row]) triples.insert(triples.end(), {row / classes, row % classes, box});
  }
  std::ranges::copy(triples, call.allocate<int64_t>(0, {std::ssize(triples) / 3, 3}).begin());
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("NonZero")
      .doc("Lists the coordinates of the elements that are not zero, one column for each.")
      .input("X", kComparable)
      .output("Y", DType::int64)
      .pure()
      .infer(infer_nonzero)
      .kernel(nonzero)
      .gradient(no_gradient)
      .example({Sample::of({2, 3}, {0, 1, -2, 0, 0, 3}, DType::int32)});

  plugin.op("Compress")
      .doc("Keeps the slices along `axis` whose condition is true; with no axis, the elements of the flattened input.")
      .input("input", kMoved)
      .input("condition", DType::boolean)
      .output("output", kMoved)
      .optional_attr<int64_t>("axis")
      .pure()
      .decompose(compress)
      .example({Sample::random({2, 3}), Sample::of({3}, {1, 0, 1}, DType::boolean)}, {{"axis", -1}})
      .example({Sample::random({2, 3}), Sample::of({5}, {0, 1, 0, 0, 1}, DType::boolean)});

  plugin.op("ferrule", "GroupEqual")
      .doc("Groups the equal slices along an axis, and gives the last three outputs of Unique.")
      .input("X", kComparable)
      .output("indices", DType::int64)
      .output("inverse_indices", DType::int64)
      .output("counts", DType::int64)
      .attr("axis", 0)
      .attr("sorted", 1)
      .pure()
      .infer(infer_groups)
      .kernel([](Prepare& prepare) {
        return [axis = axis_of(prepare.node()), sorted = prepare.attr<bool>("sorted")](Call& call) {
          group_slices(call, axis, sorted);
        };
      })
      .gradient(no_gradient)
      .example({Sample::ints({2, 1, 1, 3, 2})});

  plugin.op("Unique")
      .doc("Finds the distinct elements, or slices along `axis`, with where each first is and how often it comes.")
      .input("X", same(kComparable))
      .output("Y", same(kComparable))
      .optional_output("indices", DType::int64)
      .optional_output("inverse_indices", DType::int64)
      .optional_output("counts", DType::int64)
      .optional_attr<int64_t>("axis")
      .attr("sorted", 1, "Whether they come in ascending order, and not in order of appearance.")
      .pure()
      .decompose(unique)
      .example({Sample::of({4}, {2, -1, 0.5, 3})})
      .example({Sample::of({2, 3}, {5, 1, 5, 0, 2, 0}, DType::int32)}, {{"axis", 1}, {"sorted", 0}}, 4);

  plugin.op("NonMaxSuppression")
      .doc("Picks boxes for each image and class, best first, passing over those that overlap a picked one too much.")
      .input("boxes", DType::float32)
      .input("scores", DType::float32)
      .optional_input("max_output_boxes_per_class", DType::int64)
      .optional_input("iou_threshold", DType::float32)
      .optional_input("score_threshold", DType::float32)
      .output("selected_indices", DType::int64)
      .attr("center_point_box", 0, "Whether a box is a centre and two sides, and not two corners.")
      .pure()
      .infer(infer_suppression)
      .kernel([](Prepare& prepare) {
        return [centred = prepare.attr<bool>("center_point_box")](Call& call) { suppress(call, {call, centred}); };
      })
      .gradient(no_gradient)
      .example({Sample::random({2, 8, 4}), Sample::random({2, 3, 8}), Sample::ints({3}), Sample::of({1}, {0.2}),
                Sample::of({1}, {-1})});
}

}  // namespace ferrule::ops
