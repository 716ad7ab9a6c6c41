// Pooling regions of interest into a fixed grid of bins. Each method says which pixels make up a bin, and one forward
// and one backward loop serve both.
#include <array>
#include <cmath>

#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

/// The sizes of a call: the images are input 0 and the regions input 1.
struct Geometry {
  Geometry(const Ints& x, const Ints& bins)
      : images(x[0]), channels(x[1]), height(x[2]), width(x[3]), rows(bins[0]), columns(bins[1]) {}

  int64_t checked_image(double index) const {
    require(0 <= index && index < images, "batch index ", index, " is out of range for ", images, " images");
    return static_cast<int64_t>(index);
  }

  int64_t images, channels, height, width, rows, columns;
};

/// One pixel's share of a bin, with the derivatives of its weight by the region's x1, y1, x2 and y2.
template <class T>
struct Share {
  int64_t pixel;
  T weight;
  std::array<T, 4> slopes;
};

/// A pixel of weight 0 has no part in its bin, even if it is NaN or infinite.
template <class T>
T weighted(T weight, T value) {
  return weight == 0 ? 0 : weight * value;
}

/// RoiAlign: a bin is a lattice of bilinear samples.
template <class T>
class Aligned : public Geometry {
 public:
  static constexpr int64_t kFirstCoordinate = 0, kWidth = 4;

  static Ints bins(Node node) { return {node.attr<int64_t>("output_height"), node.attr<int64_t>("output_width")}; }

  Aligned(Node node, const Ints& x)
      : Geometry(x, bins(node)),
        takes_max(enum_attr<bool>(node, "mode", {"avg", "max"})),
        half_pixel_(enum_attr<bool>(node, "coordinate_transformation_mode", {"output_half_pixel", "half_pixel"})),
        ratio_(node.attr<int64_t>("sampling_ratio")),
        scale_(node.attr<T>("spatial_scale")) {}

  int64_t image(const Call& call, int64_t region) const { return checked_image(call.in<int64_t>(2)[region]); }

  template <class Body>
  void for_each_share(const Call& call, const T* box, int64_t row, int64_t column, Body body) const {
    constexpr int64_t kManySamples = 256;
    const Side across = side(box[0], box[2], columns), down = side(box[1], box[3], rows);
    const T mean = takes_max ? 1 : T{1} / std::max<int64_t>(across.samples * down.samples, 1);
    for (int64_t i = 0; i < down.samples; ++i) {
      if (across.samples + down.samples > kManySamples) call.check_cancelled();
      const auto ys = taps(down, (row + (i + T{0.5}) / down.samples) / rows, height);
      for (int64_t j = 0; j < across.samples; ++j) {
        const auto xs = taps(across, (column + (j + T{0.5}) / across.samples) / columns, width);
        for (const Tap& y : ys) {
          for (const Tap& x : xs) {
            const T u = mean * y.weight, v = mean * x.weight;
            body(Share<T>{
                y.index * width + x.index, u * x.weight, {u * x.by_start, v * y.by_start, u * x.by_end, v * y.by_end}});
          }
        }
      }
    }
  }

  bool takes_max;

 private:
  struct Side {
    T start, length;
    bool stretches;  ///< False if the length is held at its minimum.
    int64_t samples;
  };
  struct Tap {
    int64_t index = 0;
    T weight = 0, by_start = 0, by_end = 0;
  };

  Side side(T from, T to, int64_t bins) const {
    constexpr T kMaxSamples = 1 << 15;
    const T length = to * scale_ - from * scale_;
    Side result{from * scale_ - (half_pixel_ ? T{0.5} : 0), length, half_pixel_ || !(length < 1)};
    if (!result.stretches) result.length = 1;
    const T samples = ratio_ > 0 ? ratio_ : std::ceil(result.length / bins);
    require(samples <= kMaxSamples, "a region from ", from, " to ", to, " needs ", samples, " samples across each bin");
    result.samples = static_cast<int64_t>(std::max<T>(samples, 0));
    return result;
  }

  /// The two pixels around the point at `fraction` of a side. More than a pixel outside the image, they count for
  /// nothing.
  std::array<Tap, 2> taps(const Side& side, T fraction, int64_t size) const {
    const T x = side.start + fraction * side.length;
    if (!(-1 <= x && x <= size)) return {};
    const int64_t low = std::clamp<int64_t>(static_cast<int64_t>(x), 0, size - 1);
    if (x < 0 || low == size - 1) return {{{low, 1}, {low, 0}}};
    const T by_end = side.stretches ? fraction * scale_ : 0, by_start = scale_ - by_end;
    return {{{low, 1 - (x - low), -by_start, -by_end}, {low + 1, x - low, by_start, by_end}}};
  }

  bool half_pixel_;
  int64_t ratio_;
  T scale_;
};

/// MaxRoiPool: a bin is a rectangle of whole pixels.
template <class T>
class Snapped : public Geometry {
 public:
  static constexpr int64_t kFirstCoordinate = 1, kWidth = 5;
  static constexpr bool takes_max = true;

  static Ints bins(Node node) { return node.attr<Ints>("pooled_shape"); }

  Snapped(Node node, const Ints& x) : Geometry(x, bins(node)), scale_(node.attr<T>("spatial_scale")) {}

  int64_t image(const Call& call, int64_t region) const { return checked_image(call.in<T>(1)[region * kWidth]); }

  template <class Body>
  void for_each_share(const Call& /*call*/, const T* box, int64_t row, int64_t column, Body body) const {
    const auto [left, right] = span(box[0], box[2], column, columns, width);
    const auto [top, bottom] = span(box[1], box[3], row, rows, height);
    for (int64_t y = top; y < bottom; ++y) {
      for (int64_t x = left; x < right; ++x) body(Share<T>{y * width + x, 1});
    }
  }

 private:
  std::pair<int64_t, int64_t> span(T from, T to, int64_t bin, int64_t bins, int64_t size) const {
    const T start = std::round(from * scale_), step = std::max<T>(std::round(to * scale_) - start + 1, 1) / bins;
    const auto inside = [&](T x) { return x > 0 ? x < size ? static_cast<int64_t>(x) : size : 0; };
    return {inside(start + std::floor(bin * step)), inside(start + std::ceil((bin + 1) * step))};
  }

  T scale_;
};

/// Calls `body(region, input index, output index, share)` for each share that reaches the output of some regions.
template <class T, class Method, class Body>
void for_each_contribution(const Method& method, const Call& call, int64_t begin, int64_t end, Body body) {
  const int64_t bins = method.rows * method.columns, pixels = method.height * method.width;
  for (int64_t region = begin; region < end; ++region) {
    const T* box = &call.in<T>(1)[region * Method::kWidth + Method::kFirstCoordinate];
    const int64_t image = method.image(call, region) * method.channels * pixels;
    for (int64_t bin = 0; bin < bins && pixels > 0; ++bin) {
      const auto visit = [&](auto visitor) {
        method.for_each_share(call, box, bin / method.columns, bin % method.columns, visitor);
      };
      const auto emit = [&](int64_t channel, const Share<T>& share) {
        body(region, image + channel * pixels + share.pixel, (region * method.channels + channel) * bins + bin, share);
      };
      if (!method.takes_max) {
        visit([&](const Share<T>& share) {
          for (int64_t channel = 0; channel < method.channels; ++channel) emit(channel, share);
        });
        continue;
      }
      for (int64_t channel = 0; channel < method.channels; ++channel) {
        const T* x = call.in<T>().data() + image + channel * pixels;
        std::optional<Share<T>> best;
        T greatest = 0;
        visit([&](const Share<T>& share) {
          const T value = weighted(share.weight, x[share.pixel]);
          if (!best || value > greatest || std::isnan(value)) best = share, greatest = value;
        });
        if (best) emit(channel, *best);
      }
    }
  }
}

template <template <class> class Method>
constexpr auto kForward = []<class T>(Prepare& prepare) {
  return [method = Method<T>(prepare.node(), prepare.dims())](Call& call) {
    const auto x = call.in<T>();
    const auto y = call.out<T>();
    std::ranges::fill(y, 0);
    const int64_t grain = items_per_task(method.channels * method.rows * method.columns * 4);
    call.parallel_for(call.input(1).dim(0), grain, [&](int64_t begin, int64_t end) {
      for_each_contribution<T>(method, call, begin, end, [&](int64_t, int64_t from, int64_t to, const Share<T>& share) {
        y[to] += weighted(share.weight, x[from]);
      });
    });
  };
};

/// Its inputs are those of the forward op, and then the output's gradient.
template <template <class> class Method>
constexpr auto kBackward = []<class T>(Prepare& prepare) {
  return [method = Method<T>(prepare.node(), prepare.dims())](Call& call) {
    const auto x = call.in<T>(), dy = call.in<T>(call.input_count() - 1);
    const auto dx = call.out<T>(0), dboxes = call.out<T>(1);
    std::ranges::fill(dx, 0);
    std::ranges::fill(dboxes, 0);
    for_each_contribution<T>(method, call, 0, call.input(1).dim(0),
                             [&](int64_t region, int64_t from, int64_t to, const Share<T>& share) {
                               dx[from] += weighted(share.weight, dy[to]);
                               T* dbox = &dboxes[region * Method<T>::kWidth + Method<T>::kFirstCoordinate];
                               for (const T slope : share.slopes) *dbox++ += weighted(slope, x[from] * dy[to]);
                             });
  };
};

template <class Method>
Shape pooled_shape(const Infer& infer) {
  const Shape x = infer.shape(0), regions = infer.shape(1);
  const Ints bins = Method::bins(infer.node());
  require(x.size() == 4, "the input ", x, " is not [N,C,H,W]");
  require(regions.size() == 2 && !conflict(regions[1], Method::kWidth), "rois ", regions, " is not [count,",
          Method::kWidth, "]");
  require(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "the output size ", bins, " is not two positive numbers");
  if (Method::kFirstCoordinate == 0) require_shape("batch_indices", infer.shape(2), {regions[0]});
  return {regions[0], x[1], bins[0], bins[1]};
}

template <template <class> class Method>
OpBuilder& as_forward(OpBuilder& op, const char* backward) {
  return op.output("Y", same(kFloats))
      .infer([](Infer& infer) { infer.set_shape(0, pooled_shape<Method<float>>(infer)); })
      .template kernel<float, double>(kForward<Method>)
      .gradient([backward](Gradient& g) {
        Values inputs = g.inputs();
        inputs.push_back(g.output_grad());
        return g.op(backward, inputs, g.attrs().given(), 2);
      });
}

template <template <class> class Method>
OpBuilder& as_backward(OpBuilder& op) {
  return op.input("dY", same(kFloats))
      .output("dX", same(kFloats))
      .output("drois", same(kFloats))
      .infer([](Infer& infer) {
        require_shape("dY", infer.shape(infer.input_count() - 1), pooled_shape<Method<float>>(infer));
        for (const int64_t i : {0, 1}) infer.set_shape(i, infer.shape(i));
      })
      .template kernel<float, double>(kBackward<Method>);
}

OpBuilder& with_regions(OpBuilder& op) {
  return op.input("X", same(kFloats))
      .input("rois", same(kFloats))
      .attr("spatial_scale", 1.0f)
      .pure()
      .decompose(via_float32);
}

OpBuilder& with_align_schema(OpBuilder& op) {
  return with_regions(op)
      .input("batch_indices", DType::int64)
      .attr("coordinate_transformation_mode", "half_pixel")
      .attr("mode", "avg")
      .attr("output_height", 1)
      .attr("output_width", 1)
      .attr("sampling_ratio", 0);
}

OpBuilder& with_pool_schema(OpBuilder& op) { return with_regions(op).required_attr<Ints>("pooled_shape"); }

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const S images = S::random({2, 2, 5, 6}), indices = S::ints({1, 0}), grad = S::random({2, 2, 2, 1});
  const S boxes = S::of({2, 4}, {0.31, 0.72, 4.13, 3.64, 1.27, 0.94, 5.35, 4.18});
  const S indexed_boxes = S::of({2, 5}, {1.25, 0, 1, 4, 3, 0.25, 2, 0, 5, 4});

  as_forward<Aligned>(with_align_schema(plugin.op("RoiAlign")), "ferrule::RoiAlignGrad")
      .doc("Pools bilinear samples from each region of interest into a fixed grid of bins.")
      .example({images, boxes, indices}, {{"output_height", 2}, {"output_width", 3}})
      .example({images, boxes, indices}, {{"mode", "max"}, {"sampling_ratio", 2}, {"spatial_scale", 0.5}});
  as_backward<Aligned>(with_align_schema(plugin.op("ferrule", "RoiAlignGrad")))
      .doc("The gradients of the images and regions of RoiAlign.")
      .example({images, boxes, indices, grad}, {{"output_height", 2}});

  as_forward<Snapped>(with_pool_schema(plugin.op("MaxRoiPool")), "ferrule::MaxRoiPoolGrad")
      .doc("The greatest pixel in each of a fixed grid of bins over each region of interest.")
      .example({images, indexed_boxes}, {{"pooled_shape", {2, 2}}});
  as_backward<Snapped>(with_pool_schema(plugin.op("ferrule", "MaxRoiPoolGrad")))
      .doc("The gradient of the images of MaxRoiPool, and zeros for its regions.")
      .example({images, indexed_boxes, grad}, {{"pooled_shape", {2, 1}}});
}

}  // namespace ferrule::ops
