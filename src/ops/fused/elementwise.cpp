// The two ops that hold a subgraph of elementwise nodes.
#include "support/subgraph_op.hpp"
#include "support/tile_program.hpp"

namespace ferrule::ops {
namespace {

auto prepare_tile_program(Prepare& prepare) {
  const FusedNode fused(prepare.node());
  return [program = TileProgram(fused, fused.body.nodes())](Call& call) {
    // The work is split in whole cache lines, so that no two threads write to the same one.
    constexpr int64_t kLine = 16, kGrain = 8192;
    const auto out = call.out<float>();
    call.parallel_for((std::ssize(out) + kLine - 1) / kLine, kGrain / kLine, [&](int64_t begin, int64_t end) {
      program.run(call.get()->inputs, &out[begin * kLine], begin * kLine,
                  std::min(end * kLine, std::ssize(out)) - begin * kLine);
    });
  };
}

OpBuilder& tile_program_op(Plugin& plugin, const char* name) {
  return subgraph_op(plugin, name)
      .kernel(prepare_tile_program, {.in_place = UINT64_MAX, .accepts = FusedNode::can_run})
      .example([name](Editor& graph, uint64_t seed) {
        const GraphBuilder body(graph.context());
        const Value x = body.add_input("x", Type(DType::float32));
        const Value sum = x + body.add_input("y", Type(DType::float32));
        body.add_output(tanh(sum) * sum * (x > 0) - x * 2 + Sample::random({1, 70}).add_to(body, seed), "z");
        graph.add_node(
            {.op = concat("ferrule.internal::", name), .attrs = {{"body", body.finish()}}, .capture_count = 2},
            {Sample::random({9, 70}).add_to(graph, seed), Sample::random({9, 1}).add_to(graph, seed)});
      })
      .example([name](Editor& graph, uint64_t seed) {  // Softmax has no tile, so this body runs node by node.
        const GraphBuilder body(graph.context());
        body.add_output(apply("Softmax", {body.add_input("x", Type(DType::float32))}), "y");
        graph.add_node(
            {.op = concat("ferrule.internal::", name), .attrs = {{"body", body.finish()}}, .capture_count = 1},
            {Sample::random({2, 5}).add_to(graph, seed)});
      });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  tile_program_op(plugin, "FusedElementwise")
      .doc("Runs a subgraph of elementwise nodes, whose inputs are its captures, over one small tile after another.");
  tile_program_op(plugin, "Epilogue")
      .doc("A FusedElementwise that the kernel which gives its first input may run, on each block that it finishes.");
}

}  // namespace ferrule::ops
