// Windows, and pooling over them.
#include "ops/window.hpp"

namespace ferrule::cuda {

Window read_window(Node node, const Ints& input, const Ints& output, const Ints& kernel) {
  const size_t rank = input.size() - 2;
  const Ints strides = node.attr_or("strides", Ints(rank, 1)), dilations = node.attr_or("dilations", Ints(rank, 1));
  const Ints extra = node.attr_or("output_padding", Ints(rank));
  const auto mode = node.attr<std::string>("auto_pad");
  const Ints pads = mode == "NOTSET" ? node.attr_or("pads", Ints(2 * rank)) : Ints(2 * rank);

  Window window{};
  std::ranges::fill(window.axes, WindowAxis{1, 1, 1, 1, 1, 0, 0});
  for (size_t i = 0; WindowAxis& axis : std::span(window.axes).last(rank)) {
    axis = {input[i + 2], output[i + 2], kernel[i + 2], strides[i], dilations[i], pads[i], pads[rank + i]};
    if (mode.starts_with("SAME") || !node.attr_or("output_shape", Ints()).empty()) {
      const i64 covered = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1 + extra[i];
      const i64 total = std::max<i64>(covered - axis.input, 0);
      axis.before = (total + (mode != "SAME_UPPER")) / 2;
      axis.after = total - axis.before;
    }
    ++i;
  }
  return window;
}

namespace {

Runner prepare_pool(Prepare& prepare) {
  const Ints y = prepare.output_dims();
  Ints taps = prepare.attr<Ints>("kernel_shape");
  taps.insert(taps.begin(), 2, 1);
  const std::string source = with_type("T", prepare.dtype()) +
                             with_flag("kAverages", prepare.node().is("AveragePool")) + kernel_file("pool.cuh");
  const Kernel kernel(prepare, source, Grid::for_items(product(y)), product(y),
                      prepare.attr_or("count_include_pad", false),
                      read_window(prepare.node(), prepare.dims(), y, taps));
  return [kernel](Call& call) { kernel(call, {call.output().data(), call.input().data()}); };
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  for (const char* op : {"MaxPool", "AveragePool"}) {
    add_kernel(plugin.attach("", op), prepare_pool,
               {.accepts = [](Node node) { return fits_window(node) && !node.output(1); }});
  }
}

}  // namespace ferrule::cuda
