// Sampling images at the points of a grid, whose coordinates run from -1 to 1 and list the last axis first.
#include <array>

#include "image/resampling.hpp"
#include "shape/movement.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

constexpr int64_t kMaxAxes = 6;

enum class Sampling { kNearest, kLinear, kCubic };
enum class Padding { kZeros, kBorder, kReflection };

Sampling mode_of(Node node) { return enum_attr<Sampling>(node, "mode", {"nearest", "linear", "cubic"}); }
Padding padding_of(Node node) { return enum_attr<Padding>(node, "padding_mode", {"zeros", "border", "reflection"}); }

/// The derivative of `cubic_weight`.
template <class T>
T cubic_slope(T distance, T a) {
  const T x = std::abs(distance);
  return std::copysign(T{1}, distance) * (x <= 1 ? (3 * (a + 2) * x - 2 * (a + 3)) * x : a * ((3 * x - 10) * x + 8));
}

template <class T>
class Sampler {
 public:
  /// The pixels that one coordinate touches along its axis. `slope` is the derivative of `weight` by the coordinate.
  struct Taps {
    struct Tap {
      int64_t index;
      T weight, slope;
    };
    std::array<Tap, 4> items;
    int count;
  };
  using Point = std::array<Taps, kMaxAxes>;

  explicit Sampler(const Prepare& prepare)
      : mode_(mode_of(prepare.node())),
        padding_(padding_of(prepare.node())),
        aligned_(prepare.attr<bool>("align_corners")),
        normalized_(prepare.node().attr_or("normalized", true)) {
    const Ints x = prepare.dims(0), grid = prepare.dims(1);
    sizes_.assign(x.begin() + 2, x.end());
    batch = x[0], channels = x[1], rank = std::ssize(sizes_);
    pixels = product(sizes_), points = product(std::span(grid).subspan(1, rank));
  }

  int64_t max_corners() const { return int64_t{1} << static_cast<int>(mode_) * rank; }

  void locate(const T* coordinates, Point& point) const {
    for (int64_t axis = 0; axis < rank; ++axis) locate(coordinates[rank - 1 - axis], sizes_[axis], point[axis]);
  }

  /// Calls `body(pixel, weight)` for the pixels around a point. The weights are differentiated along `slope_axis`.
  template <class Body>
  void for_each_corner(const Point& point, int64_t slope_axis, const Body& body, int64_t axis = 0, int64_t pixel = 0,
                       T product = 1) const {
    for (const auto& [index, weight, slope] : std::span(point[axis].items.data(), point[axis].count)) {
      const T factor = product * (axis == slope_axis ? slope : weight);
      if (axis + 1 == rank) {
        body(pixel * sizes_[axis] + index, factor);
      } else {
        for_each_corner(point, slope_axis, body, axis + 1, pixel * sizes_[axis] + index, factor);
      }
    }
  }

  int64_t batch, channels, rank, pixels, points;

 private:
  void locate(T coordinate, int64_t size, Taps& taps) const {
    constexpr T kFar = 0x1p40, kCubicA = -0.75;
    const T span = aligned_ ? size - 1 : size;
    const T exact = !normalized_ ? coordinate
                    : aligned_   ? (coordinate + 1) / 2 * span
                                 : ((coordinate + 1) * span - 1) / 2;
    const T x = exact > -kFar ? std::min(exact, kFar) : -kFar;  // NaN counts as far outside too.
    const T whole = mode_ == Sampling::kNearest ? std::rint(x) : std::floor(x), fraction = x - whole;
    taps.count = 0;
    const auto add = [&](int64_t step, T weight, T slope) {
      const int64_t index = fold(static_cast<int64_t>(whole) + step, size);
      if (index >= 0) taps.items[taps.count++] = {index, weight, normalized_ ? slope * span / 2 : slope};
    };
    if (mode_ == Sampling::kNearest) return add(0, 1, 0);
    if (mode_ == Sampling::kLinear) return add(0, 1 - fraction, -1), add(1, fraction, 1);
    for (int step = -1; step <= 2; ++step) {
      add(step, cubic_weight(fraction - step, kCubicA), cubic_slope(fraction - step, kCubicA));
    }
  }

  /// Maps `index` to a pixel by the padding mode, or returns -1 where the padding is zeros.
  int64_t fold(int64_t index, int64_t size) const {
    if (0 <= index && index < size) return index;
    if (padding_ == Padding::kZeros || size == 0) return -1;
    if (padding_ == Padding::kBorder || size == 1) return index < 0 ? 0 : size - 1;
    const int64_t period = 2 * (aligned_ ? size - 1 : size), phase = (index % period + period) % period;
    return phase < size ? phase : period - phase - !aligned_;
  }

  Sampling mode_;
  Padding padding_;
  bool aligned_, normalized_;
  Ints sizes_;
};

/// Finds the pixels and weights of a tile of points once, and then uses them for each channel.
template <class T>
void prepare_sampling(Prepare& prepare) {
  struct Term {
    int64_t pixel;
    T weight;
  };
  constexpr int64_t kTile = 64;
  const Sampler<T> sampler(prepare);
  const int64_t tiles = (sampler.points + kTile - 1) / kTile, room = kTile * sampler.max_corners();
  prepare.scratch<Term>(room * prepare.threads());
  prepare.run([=](Call& call) {
    const int64_t grain = items_per_task(room * sampler.channels);
    call.parallel_for(sampler.batch * tiles, grain, [&](int64_t begin, int64_t end, int32_t worker) {
      Term* const terms = call.scratch<Term>() + worker * room;
      std::array<Term*, kTile> ends;
      typename Sampler<T>::Point point;
      for (int64_t item = begin; item < end; ++item) {
        const int64_t image = item / tiles, first = item % tiles * kTile;
        const int64_t count = std::min(kTile, sampler.points - first);
        Term* next = terms;
        for (int64_t i = 0; i < count; ++i) {
          sampler.locate(&call.in<T>(1)[(image * sampler.points + first + i) * sampler.rank], point);
          sampler.for_each_corner(point, -1, [&](int64_t pixel, T weight) { *next++ = {pixel, weight}; });
          ends[i] = next;
        }
        for (int64_t plane = image * sampler.channels; plane < (image + 1) * sampler.channels; ++plane) {
          const T* x = call.in<T>().data() + plane * sampler.pixels;
          T* y = call.out<T>().data() + plane * sampler.points + first;
          const Term* term = terms;
          for (int64_t i = 0; i < count; ++i) {
            T sum = 0;
            for (; term != ends[i]; ++term) sum += term->weight * x[term->pixel];
            y[i] = sum;
          }
        }
      }
    });
  });
}

template <class T>
void prepare_sampling_grad(Prepare& prepare) {
  prepare.run([sampler = Sampler<T>(prepare)](Call& call) {
    const auto x = call.in<T>(0), grid = call.in<T>(1), dy = call.in<T>(2);
    const auto dx = call.out<T>(0), dgrid = call.out<T>(1);
    const int64_t channels = sampler.channels, pixels = sampler.pixels, points = sampler.points, rank = sampler.rank;
    std::ranges::fill(dx, 0);
    call.parallel_for(sampler.batch, items_per_task(channels * points), [&](int64_t begin, int64_t end) {
      typename Sampler<T>::Point point;
      for (int64_t i = begin * points; i < end * points; ++i) {
        const int64_t from = i / points * channels * pixels, to = i / points * channels * points + i % points;
        sampler.locate(&grid[i * rank], point);
        sampler.for_each_corner(point, -1, [&](int64_t pixel, T weight) {
          for (int64_t c = 0; c < channels; ++c) dx[from + c * pixels + pixel] += weight * dy[to + c * points];
        });
        for (int64_t axis = 0; axis < rank; ++axis) {
          T sum = 0;
          sampler.for_each_corner(point, axis, [&](int64_t pixel, T slope) {
            for (int64_t c = 0; c < channels; ++c) sum += slope * x[from + c * pixels + pixel] * dy[to + c * points];
          });
          dgrid[i * rank + rank - 1 - axis] = sum;
        }
      }
    });
  });
}

Shape sampled_shape(const Infer& infer) {
  mode_of(infer.node());
  padding_of(infer.node());
  const Shape x = infer.shape(0), grid = infer.shape(1);
  const int64_t rank = std::ssize(x) - 2;
  require(0 < rank && rank <= kMaxAxes, "the input ", x, " must have between 1 and ", kMaxAxes, " spatial axes");
  require(grid.size() == x.size() && !conflict(grid[0], x[0]) && !conflict(grid.back(), rank), "the grid ", grid,
          " does not fit the input ", x);
  Shape y{x[0], x[1]};
  y.insert(y.end(), grid.begin() + 1, grid.end() - 1);
  return y;
}

bool has_one_dtype(Node node) { return node.input(0).dtype() == node.input(1).dtype(); }

Values decompose_grid_sample(Decomposition& d) {
  const DType dtype = d.input().dtype();
  if (dtype == DType::string) {
    require(mode_of(d.node()) == Sampling::kNearest, "strings cannot be interpolated");
    return by_position(d);
  }
  if (!dtypes_of<float, double>.contains(dtype)) return interpolate_as_float(d);
  return {apply(d.node().op(), {d.input(0), cast(d.input(1), dtype)}, d.attrs().given())};
}

OpBuilder& with_sampling_attrs(OpBuilder& op) {
  return op.attr("align_corners", 0).attr("mode", "linear").attr("padding_mode", "zeros").pure();
}

OpBuilder& sampling_op(OpBuilder& op) {
  return with_sampling_attrs(op)
      .input("X", same(kNumbersAndBool | DType::string))
      .input("grid", kFloats)
      .output("Y", same(kNumbersAndBool | DType::string))
      .infer([](Infer& infer) { infer.set_shape(0, sampled_shape(infer)); })
      .kernel<float, double>([]<class T>(Prepare& prepare) { prepare_sampling<T>(prepare); },
                             {.flags = FRL_KERNEL_IGNORES_SIZES, .accepts = has_one_dtype})
      .decompose(decompose_grid_sample)
      .gradient([](Gradient& g) {
        const Value x = g.input(0), points = apply("CastLike", {g.input(1), x});
        const Values grads = g.op("ferrule::GridSampleGrad", {x, points, g.output_grad()}, g.attrs().given(), 2);
        return Values{grads[0], g.wants(1) ? apply("CastLike", {grads[1], g.input(1)}) : Value()};
      });
}

void infer_affine_grid(Infer& infer) {
  const std::optional<Shape> size = shape_from_input(infer, 1);
  if (!size) return;
  const int64_t rank = std::ssize(*size) - 2;
  require(rank == 2 || rank == 3, "size ", *size, " is not [N,C,H,W] or [N,C,D,H,W]");
  require_shape("theta", infer.shape(), {size->front(), rank, rank + 1});
  Shape grid(size->begin() + 1, size->end());
  grid[0] = infer.shape()[0];
  grid.emplace_back(rank);
  infer.set_shape(0, grid);
}

Values decompose_affine_grid(Decomposition& d) {
  const Value size = d.input(1);
  if (kHalves.contains(d.input().dtype())) return via_float32(d);
  if (!size.shape()[0].known()) return {};
  const int64_t rank = size.shape()[0].value() - 2;
  // This checks the batch against a size that is known only at run time.
  const Value expected =
      apply("Concat", {apply("Gather", {size, d.ints({0})}), d.ints({rank, rank + 1})}, {{"axis", 0}});
  const Value theta = apply("Reshape", {d.input(), expected}, {{"allowzero", 1}});
  const auto column = [&](int64_t index) {
    const Value entries = apply("Gather", {theta, d.integer(index)}, {{"axis", 2}});
    return apply("Unsqueeze", {entries, d.ints(rank == 2 ? Ints{1, 2} : Ints{1, 2, 3})});
  };
  Value grid = column(rank);
  Ints trailing;
  for (int64_t i = 0; i < rank; ++i) {
    const Value count = apply("Gather", {size, d.integer(rank + 1 - i)}), length = cast(count, theta.dtype());
    const Value steps = cast(apply("Range", {d.integer(0), count, d.integer(1)}), theta.dtype());
    const Value line = d.attr<bool>("align_corners")
                           ? 2.0 * steps / apply("Max", {length - 1.0, d.scalar(1, theta)}) - 1.0
                           : (2.0 * steps + 1.0) / length - 1.0;
    trailing.push_back(i + 1);
    grid = grid + apply("Unsqueeze", {line, d.ints(trailing)}) * column(i);
  }
  return {grid};
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const S images = S::random({2, 2, 3, 4}), grid = S::random({2, 2, 3, 2}, -1.3, 1.3);

  sampling_op(plugin.op("GridSample"))
      .doc("Interpolates each image at the points of its grid.")
      .example({images, grid})
      .example({images, grid}, {{"mode", "cubic"}, {"padding_mode", "reflection"}, {"align_corners", 1}})
      .example({S::random({1, 2, 2, 3, 2}), S::random({1, 2, 1, 2, 3}, -1.3, 1.3)}, {{"padding_mode", "border"}});

  constexpr const char* kNormalizedDoc = "Whether coordinates run from -1 to 1. Otherwise they count pixels.";
  sampling_op(plugin.op("ferrule", "GridSample"))
      .doc("GridSample with a choice of coordinates in pixels, which hit whole pixels exactly.")
      .attr("normalized", 1, kNormalizedDoc)
      .example({images, S::random({2, 2, 3, 2}, -1, 4)}, {{"normalized", 0}});

  with_sampling_attrs(plugin.op("ferrule", "GridSampleGrad"))
      .doc("The gradients of both inputs of GridSample.")
      .attr("normalized", 1, kNormalizedDoc)
      .input("X", same(kFloats))
      .input("grid", same(kFloats))
      .input("dY", same(kFloats))
      .output("dX", same(kFloats))
      .output("dgrid", same(kFloats))
      .infer([](Infer& infer) {
        require_shape("dY", infer.shape(2), sampled_shape(infer));
        for (const int64_t i : {0, 1}) infer.set_shape(i, infer.shape(i));
      })
      .kernel<float, double>([]<class T>(Prepare& prepare) { prepare_sampling_grad<T>(prepare); })
      .decompose(via_float32)
      .example({images, grid, S::random({2, 2, 2, 3})});

  plugin.op("AffineGrid")
      .doc("The grid for GridSample that maps an image of the given size by each affine matrix.")
      .input("theta", same(kFloats))
      .input("size", DType::int64)
      .output("grid", same(kFloats))
      .attr("align_corners", 0)
      .pure()
      .infer(infer_affine_grid)
      .decompose(decompose_affine_grid)
      .example({S::random({2, 2, 3}), S::ints({2, 1, 3, 4})})
      .example({S::random({1, 3, 4}), S::ints({1, 1, 2, 3, 2})}, {{"align_corners", 1}});

  plugin.op("ferrule", "BilinearSampler")
      .doc("Interpolates images at a grid [N,2,H,W] of x and y, where -1 and 1 are the centres of the corner pixels.")
      .input("data", same(kFloats))
      .input("grid", same(kFloats))
      .output("output", same(kFloats))
      .pure()
      .decompose([](Decomposition& d) {
        const Shape shape = d.input(1).shape();
        require(shape.size() == 4 && !conflict(shape[1], 2), "the grid ", shape, " is not [N,2,H,W]");
        const Value points = apply("Transpose", {d.input(1)}, {{"perm", {0, 2, 3, 1}}});
        return apply("GridSample", {d.input(0), points}, {{"align_corners", 1}});
      })
      .example({images, S::random({2, 2, 3, 2}, -1.3, 1.3)});
}

}  // namespace ferrule::ops
