// Resize. Rather than repeat its many rules for coordinates, rounding and edges, this derives the interpolation weights
// by running the CPU kernel on a probe array.
#include <cmath>
#include <ferrule/cpp/cached_op.hpp>
#include <numeric>

#include "ops/declaring.hpp"

namespace ferrule::cuda {
namespace {

/// Appends `width` taps for each of the axis's `outputs` positions. A position draws on at most `width` neighbours, so
/// on at most one in each residue class. Resizing a class's indicator gives that one's weight, and resizing the
/// indicator times the position gives the weight times where it is. `scale` is 0 where the node gives sizes.
void add_taps(const Prepare& prepare, int64_t inputs, int64_t outputs, float scale, int64_t width, int64_t stride,
              std::vector<Tap>& taps) {
  const Context context = prepare.context();
  Floats probe(inputs * 2 * width);
  for (int64_t i = 0; i < inputs; ++i) {
    probe[i * 2 * width + i % width] = 1;
    probe[i * 2 * width + width + i % width] = static_cast<double>(i);
  }
  Attrs attrs = prepare.attrs().given();
  std::erase_if(attrs, [](const Attr& attr) { return attr.name() == "axes"; });
  attrs.emplace_back("axes", Ints{0});
  const Array x = Array::from(context, {inputs, 2 * width}, probe);
  const Array scales = scale != 0 ? Array::from(context, {1}, std::vector{scale}) : Array();
  const Array sizes = scale == 0 ? Array::from(context, {1}, Ints{outputs}) : Array();
  const Floats y = run_op(context, {"Resize", attrs}, {x, {}, scales, sizes})[0].to_vector<double>();
  for (int64_t i = 0; i < outputs * width; ++i) {
    const double* found = &y.at(i / width * 2 * width + i % width);
    const int64_t source = found[0] != 0 ? std::llround(found[width] / found[0]) : 0;
    taps.push_back({std::clamp<int64_t>(source, 0, inputs - 1) * stride, found[0]});
  }
}

Runner prepare_resize(Prepare& prepare) {
  const Ints x = prepare.dims(), y = prepare.output_dims(), inner = row_major_strides(y);
  Ints strides = row_major_strides(x), axes(x.size());
  std::iota(axes.begin(), axes.end(), 0);
  axes = prepare.attr_or("axes", axes);
  const bool by_scales = prepare.has_input(2) && prepare.size(2) > 0;
  const auto scales = by_scales ? prepare.constant(2).to_vector<float>() : std::vector<float>(axes.size());
  const auto mode = prepare.attr<std::string>("mode");

  Resizing resizing{};
  std::vector<Tap> taps;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = normalize_axis(axes[i], std::ssize(x));
    if (by_scales ? scales[i] == 1 : x[axis] == y[axis]) continue;
    // With antialiasing, the filter widens as the axis shrinks.
    const int64_t growth = prepare.attr<bool>("antialias") ? divide_up(x[axis] + 1, y[axis]) : 1;
    const int64_t width = mode == "nearest" ? 1 : std::min(x[axis], (mode == "linear" ? 2 : 4) * growth);
    resizing.axes[resizing.count++] = {inner[axis], y[axis], std::ssize(taps), width};
    add_taps(prepare, x[axis], y[axis], scales[i], width, std::exchange(strides[axis], 0), taps);
  }
  const bool blends = mode != "nearest";
  const std::string source =
      concat(with_type("T", blends ? c_type(prepare.dtype()) : cell_type(bytes_of(prepare.dtype()))),
             with_flag("kBlends", blends), kernel_file("resize.cuh"));
  const Kernel kernel(prepare, source, Grid::for_items(product(y)), product(y), make_walk(y, strides), resizing);
  return [kernel, table = gpu_of(prepare).constant(taps.data(), taps.size() * sizeof(Tap))](Call& call) {
    kernel(call, {call.output().data(), call.input().data(), table.get()});
  };
}

/// Whether each axis can be resized on its own. Cropping and keeping the aspect ratio need more than one axis's scale.
bool resizes_by_axis(Node node) {
  return node.attr<std::string>("coordinate_transformation_mode") != "tf_crop_and_resize" &&
         node.attr<std::string>("keep_aspect_ratio_policy") == "stretch" &&
         (node.attr<std::string>("mode") == "nearest" || kFloats.contains(node.input().dtype()));
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  add_kernel(plugin.attach("", "Resize"), prepare_resize, {.host_inputs = ~uint64_t{1}, .accepts = resizes_by_axis});
}

}  // namespace ferrule::cuda
