// Keeps images with their channels last, as the tensor cores want them, from one convolution to the next.
#include "ops/elementwise.hpp"
#include "passes/replacing.hpp"

namespace ferrule::cuda {
namespace {

void choose_layouts(Pass& pass) {
  move_channels_last(pass, {.device = "cuda", .may_replace = is_ours, .is_elementwise = has_expression});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  lowering_pass(plugin, "cuda_channels_last", FRL_ORDER_LAYOUT, choose_layouts)
      .doc("Runs convolutions on the tensor cores, and the nodes between them, with the channels as the last axis.")
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float16, {1, 8, 5, 6}});
        const Value y = graph.op("ferrule.cuda::Conv",
                                 {x, Sample::random({8, 8, 1, 1}, -1, 1, DType::float16).add_to(graph, seed)});
        graph.add_output(graph.op("MaxPool", {tanh(y)}, {{"kernel_shape", {2, 2}}}), "y");
      });
}

}  // namespace ferrule::cuda
