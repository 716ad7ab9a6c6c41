/// A call that has a plan, and arrays for its outputs, allocates nothing.
#include "examples.hpp"
#include "heap.hpp"

namespace ferrule::test {
namespace {

class WarmCall : public ApiTest {
 protected:
  static int64_t allocations_of(const CachedOp& op, const std::vector<Array>& inputs,
                                const frl_run_options& options = {}) {
    std::vector<Array> outputs = op.run(inputs, options);
    op.run_into(inputs, outputs, options);
    const int64_t before = heap::allocations();
    op.run_into(inputs, outputs, options);
    return heap::allocations() - before;
  }

  /// Whether it has neither parts nor a size that depends on data.
  static bool is_fixed(Value value) {
    const Type type = value ? value.type() : Type(DType::float32, Shape());
    return type.kind == Kind::dense && type.dtype != DType::string && type.ranked && known(type.shape);
  }
};

TEST_F(WarmCall, TheCounterSeesTheLibrary) {
  const CachedOp op = compile(graph_of([](Value x) { return apply("Compress", {x, x > 0}); }));
  EXPECT_GT(allocations_of(op, {vector({1})}), 0);
}

TEST_F(WarmCall, NoBuiltinOpOfAPlannedSizeAllocates) {
  Strings allocating;
  int64_t tried = 0;
  for_each_example(context, [&](const std::string& label, const GraphBuilder& builder, Node node) {
    if (!std::ranges::all_of(node.inputs(), is_fixed) || !std::ranges::all_of(node.outputs(), is_fixed)) return;
    std::vector<Array> inputs;
    const CachedOp op = compile(example_graph(builder, node, inputs));
    if (allocations_of(op, inputs) > 0) allocating.push_back(label);
    ++tried;
  });
  EXPECT_GT(tried, 300);
  // With their first input from the caller, the sizes of these depend on data.
  EXPECT_EQ(concat(allocating), "[Loop 0,NonZero 0]");
}

TEST_F(WarmCall, NorDoesALoopOfAFixedLength) {
  const GraphBuilder body(context);
  body.add_input("number", {DType::int64, Shape()});
  body.add_output(body.add_input("cond", {DType::boolean, Shape()}), "next");
  const Value smaller = tanh(body.add_input("x", Type(DType::float32)));
  for (const char* name : {"carried", "stacked"}) body.add_output(smaller, name);
  const Graph graph = graph_of([&](Value x) {
    const Editor editor(x);
    return editor.op("Loop", {editor.integer(5), {}, x}, {{"body", body.finish()}}, 2)[1];
  });
  EXPECT_EQ(allocations_of(compile(graph), {vector({1, 2})}), 0);
}

TEST_F(WarmCall, NorDoThreadsFusedLoopsTiedStateOrAChangeOfPlan) {
  const CachedOp op = compile(graph_of([](Value x, Value y) { return tanh(x * y) + 1; }));
  const State state = op.create_state();
  const Array large = vector(Numbers(1 << 18));
  state.tie("out0", "y", large);
  EXPECT_EQ(allocations_of(op, {large, {}}, {.state = state.get()}), 0);

  const std::vector small{vector({1}), vector({2})}, big{large, large};
  std::vector small_outputs = op.run(small), big_outputs = op.run(big);
  const int64_t before = heap::allocations();
  op.run_into(small, small_outputs);
  op.run_into(big, big_outputs);
  EXPECT_EQ(heap::allocations() - before, 0);
}

}  // namespace
}  // namespace ferrule::test
