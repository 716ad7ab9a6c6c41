/// Counts every call of the C library's allocator, in any thread and any library.
#include "support.hpp"

namespace {

std::atomic<int64_t> allocations = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): these are glibc's names for its own allocator.
extern "C" {

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

FRL_EXPORT void* malloc(size_t size) noexcept { return ++allocations, __libc_malloc(size); }
FRL_EXPORT void* calloc(size_t count, size_t size) noexcept { return ++allocations, __libc_calloc(count, size); }
FRL_EXPORT void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return ++allocations, __libc_memalign(alignment, size);
}
FRL_EXPORT int posix_memalign(void** memory, size_t alignment, size_t size) noexcept {
  return (*memory = aligned_alloc(alignment, size)) != nullptr ? 0 : ENOMEM;
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace ferrule::test {
namespace {

class WarmCall : public ApiTest {
 protected:
  static int64_t allocations_of(const CachedOp& op, const std::vector<Array>& inputs,
                                const frl_run_options& options = {}) {
    std::vector<Array> outputs = op.run(inputs, options);
    op.run_into(inputs, outputs, options);
    const int64_t before = allocations;
    op.run_into(inputs, outputs, options);
    return allocations - before;
  }

  static bool is_fixed(Value value) {
    const Type type = value ? value.type() : Type(DType::float32, Shape());
    return type.kind == Kind::dense && type.dtype != DType::string && type.ranked && known(type.shape);
  }

  /// The example's node, with its first input given by the caller. False if a size depends on data, or has parts.
  Graph example_graph(const frl_op_desc& op, int64_t index, std::vector<Array>& inputs) const {
    const GraphBuilder builder(context);
    check(op.example(op.user_data, builder.get(), index, 1));
    const Node node = builder.nodes().back();
    if (!std::ranges::all_of(node.inputs(), is_fixed) || !std::ranges::all_of(node.outputs(), is_fixed)) return {};
    if (const Value first = node.input()) {
      inputs.push_back(first.constant());
      builder.set_input(node, 0, builder.add_input("x", first.type()));
    }
    for (const Value output : node.outputs()) {
      if (output) builder.add_output(output);
    }
    return builder.finish();
  }
};

TEST_F(WarmCall, TheCounterSeesTheLibrary) {
  const CachedOp op = compile(graph_of([](Value x) { return apply("Compress", {x, x > 0}); }));
  EXPECT_GT(allocations_of(op, {vector({1})}), 0);
}

TEST_F(WarmCall, NoBuiltinOpOfAPlannedSizeAllocates) {
  Strings allocating;
  int64_t tried = 0;
  for (const Catalog catalog(context); const frl_op_desc* op : catalog.ops()) {
    for (int64_t index = 0; index < op->example_count; ++index) {
      std::vector<Array> inputs;
      const Graph graph = example_graph(*op, index, inputs);
      tried += graph ? 1 : 0;
      if (graph && allocations_of(compile(graph), inputs) > 0) allocating.push_back(concat(op->name, " ", index));
    }
  }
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
  const int64_t before = allocations;
  op.run_into(small, small_outputs);
  op.run_into(big, big_outputs);
  EXPECT_EQ(allocations - before, 0);
}

}  // namespace
}  // namespace ferrule::test
