/// Whichever allocation fails, the call gives an error or the right result, nothing leaks, and all still works.
#include "shortage.hpp"

#include <gtest/gtest-spi.h>

#include <filesystem>
#include <fstream>

#include "examples.hpp"

// Thousands of files are saved, and none has to reach the disk.
extern "C" FRL_EXPORT int fsync(int /*file*/) { return 0; }

namespace ferrule::test {
namespace {

class OutOfMemory : public ApiTest {
 protected:
  OutOfMemory() { std::filesystem::create_directories(folder); }
  ~OutOfMemory() override { std::filesystem::remove_all(folder); }

  /// It has something for each part of compiling and planning: a constant to fold, weights to pack, an epilogue, a
  /// loop to fuse, a branch with a capture, and a size that depends on data.
  Graph model() const {
    const GraphBuilder first(context), second(context);
    first.add_output(first.add_input("x", Type(DType::float32)), "same");
    const Value inner = second.add_input("x", Type(DType::float32));
    second.add_output(apply("Compress", {inner, inner > 4}), "fewer");
    return graph_of([&](Value x) {
      const Editor editor(x);
      const Value weights = -editor.constant(Array::from(context, {2, 2}, Numbers{-1, 0, -2, -1}), "w");
      const Value y = abs(apply("Relu", {apply("MatMul", {x, weights})})) * x;
      const Attrs branches{{"then_branch", first.finish()}, {"else_branch", second.finish()}};
      return editor.add_node({.op = "If", .attrs = branches, .capture_count = 1}, {apply("ReduceSum", {x}) < 0, y})
          .output();
    });
  }

  void verify(const std::vector<Array>& outputs, const Numbers& expected = {5}) const {
    require(numbers(outputs[0]) == expected, "the result is ", numbers(outputs[0]), ", not ", expected);
  }

  const Array x = vector({1, 2});
  const std::string folder = concat(testing::TempDir(), "ferrule-shortage-", getpid());
};

TEST_F(OutOfMemory, TheTrialsNoticeALeakAndAWrongError) {
  const auto allocating = [](bool leaks, int32_t code) {
    fail_each_allocation([&](Shortage& shortage) {
      shortage.call([&] {
        return guard([&] {
          auto first = std::make_unique<int>();
          if (std::unique_ptr<int>(new (std::nothrow) int) != nullptr) return;
          if (leaks) std::ignore = first.release();
          throw Error(code, "no memory");
        });
      });
    });
  };
  const auto failure_of = [&](bool leaks, int32_t code) {
    testing::TestPartResultArray failures;
    {
      const testing::ScopedFakeTestPartResultReporter reporter(&failures);
      allocating(leaks, code);
    }
    return failures.size() > 0 ? std::string(failures.GetTestPartResult(0).message()) : "";
  };
  EXPECT_EQ(failure_of(false, FRL_ERROR_OUT_OF_MEMORY), "");
  EXPECT_THAT(failure_of(true, FRL_ERROR_OUT_OF_MEMORY), HasSubstr("allocation 1 fails: it leaks"));
  EXPECT_THAT(failure_of(false, FRL_ERROR_IO), HasSubstr("allocation 1 fails: no memory"));
}

TEST_F(OutOfMemory, WhileLoadingOrSavingAModel) {
  const Graph graph = model();
  for (const char* suffix : {".onnx", ".ferrule", ".json"}) {
    SCOPED_TRACE(suffix);
    const std::string path = folder + "/model" + suffix;
    graph.save(path);
    fail_each_allocation([&](Shortage& shortage) {
      const auto loaded = shortage.make<Graph>(frl_graph_load, context.get(), path.c_str(), nullptr);
      require(ops_of(loaded) == ops_of(graph), "it has the ops ", ops_of(loaded));
    });
    const uintmax_t size = std::filesystem::file_size(path);
    fail_each_allocation([&](Shortage& shortage) {
      shortage.attempt(frl_graph_save, graph.get(), path.c_str(), nullptr);
      require(std::filesystem::file_size(path) == size, "the file is not whole");
    });
    verify(compile(Graph::load(context, path)).run({x}));
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 3);
}

TEST_F(OutOfMemory, WhileLoadingAnMxnetSymbol) {
  context.load_plugin("mxnet");
  const std::string path = folder + "/model-symbol.json";
  std::ofstream(path) << R"({"heads": [[1, 0]], "nodes": [
      {"op": "null", "name": "x", "inputs": []},
      {"op": "_mul_scalar", "name": "y", "attrs": {"scalar": "3"}, "inputs": [[0, 0]]}]})";
  fail_each_allocation([&](Shortage& shortage) {
    const auto loaded = shortage.make<Graph>(frl_graph_load, context.get(), path.c_str(), nullptr);
    verify(compile(loaded, {.optimize = {.default_passes = false}}).run({x}), {3, 6});
  });
}

TEST_F(OutOfMemory, WhileLookingForThePluginOfAMissingOp) {
  context = Context::create({.flags = FRL_CONTEXT_NO_AUTOLOAD});
  const Graph graph = graph_of([](Value x) { return apply("com.microsoft::FastGelu", {x}); });
  fail_each_allocation([&](Shortage& shortage) {
    shortage.attempt([&] {
      frl_cached_op* op = nullptr;
      frl_error* const error = frl_graph_compile(graph.get(), nullptr, &op);
      return frl_error_code(error) == FRL_ERROR_NOT_FOUND ? (frl_error_release(error), nullptr) : error;
    });
  });
  EXPECT_THAT([&] { compile(graph); }, testing::ThrowsMessage<Error>(HasSubstr("contrib")));
}

TEST_F(OutOfMemory, WhileLoadingOrSavingArrays) {
  frl_array* const arrays[] = {x.get()};
  const char* const names[] = {"x"};
  for (const char* suffix : {".npy", ".npz", ".safetensors", ".pb"}) {
    SCOPED_TRACE(suffix);
    const std::string path = folder + "/array" + suffix;
    fail_each_allocation([&](Shortage& shortage) {
      shortage.call(frl_array_save, context.get(), path.c_str(), names, arrays, 1, nullptr);
      verify({shortage.make<Array>(frl_array_load, context.get(), path.c_str(), nullptr, nullptr)}, {1, 2});
    });
  }
}

TEST_F(OutOfMemory, WhileLoadingOrUnloadingAPlugin) {
  fail_each_allocation([&](Shortage& shortage) {
    shortage.call(frl_context_load_plugin, context.get(), TEST_PLUGINS "/versioned_1.so", nullptr, nullptr);
    verify(run_op(context, {"test::Version"}, {})[0].parts(), {1});
    shortage.call(frl_context_unload_plugin, context.get(), "versioned");
  });
}

TEST_F(OutOfMemory, WhileAPluginOfTheCppLayerRegisters) {
  const frl_plugin_desc desc = Plugin::describe("test", [](Plugin& plugin) {
    unary(plugin, "Op").attr("a", 1).kernel(filling(1));
    plugin.pass("pass").option("a", 1).run([](Pass&) {});
    plugin.format("format").suffix(".format");
  });
  context.unload_plugin("builtin");  // So that the registry has little to allocate.
  fail_each_allocation([&](Shortage& shortage) {
    shortage.call(frl_context_add_plugin, context.get(), &desc, nullptr);
    context.unload_plugin("test");
  });
}

TEST_F(OutOfMemory, APluginWithItsOwnRuntimeLeavesNothingBehind) {
  const auto blocks_after = [&](int loads) {
    for (int i = 0; i < loads; ++i) context.unload_plugin(context.load_plugin("contrib"));
    return heap::live_blocks();
  };
  const int64_t warm = blocks_after(4);
  EXPECT_EQ(blocks_after(4), warm);
}

TEST_F(OutOfMemory, WhileCompiling) {
  const Graph graph = model();
  const CachedOp earlier = compile(graph);
  fail_each_allocation([&](Shortage& shortage) {
    frl_cached_op* op = nullptr;
    const bool compiled = shortage.attempt(frl_graph_compile, graph.get(), nullptr, &op);
    verify((compiled ? CachedOp::adopt(op) : earlier).run({x}));
  });
}

TEST_F(OutOfMemory, WhilePlanningAndRunning) {
  const Graph lowered = compile(model()).graph();
  fail_each_allocation([&](Shortage& shortage) {
    const CachedOp op = compile(lowered, {.optimize = {.default_passes = false}});
    for (int call = 0; call < 2; ++call) verify(shortage.run(op, {x}));
  });
}

TEST_F(OutOfMemory, WhileDifferentiating) {
  const Graph graph = graph_of([](Value x) { return x * x; });
  const OptimizeOptions options{.passes = {{"gradient", {{"of", "out0"}, {"wrt", Strings{"x"}}}}},
                                .default_passes = false};
  options.with_c([&](const frl_optimize_options* raw) {
    fail_each_allocation([&](Shortage& shortage) {
      const auto both = shortage.make<Graph>(frl_graph_optimize, graph.get(), raw);
      verify({compile(both, {.optimize = {.default_passes = false}}).run({x})[1]}, {2, 4});
    });
  });
}

TEST_F(OutOfMemory, OnADeviceThatRecordsAndReplays) {
  context.load_plugin(TEST_PLUGINS "/simulated.so");
  const Graph graph = graph_of([](Value x) { return x * x + x; });
  fail_each_allocation([&](Shortage& shortage) {
    const CachedOp op = compile(graph, {.device = "sim", .optimize = {.default_passes = false}});
    for (int call = 0; call < 3; ++call) verify(shortage.run(op, {x}), {2, 6});
  });
}

TEST_F(OutOfMemory, InAnyBuiltinOp) {
  const frl_run_options options{.struct_size = sizeof options, .flags = FRL_RUN_SEEDED};
  for_each_example(context, [&](const std::string& label, const Editor&, Node node) {
    SCOPED_TRACE(label);
    std::vector<Array> inputs;
    for (const Value input : node.inputs()) inputs.push_back(input ? input.constant() : Array());
    const NodeDesc desc = NodeDesc::like(node);
    const std::string expected = contents_of(run_op(context, desc, inputs, options));
    const bool has_subgraph = std::ranges::any_of(node.attrs(), [](AttrView a) { return a.type() == FRL_ATTR_GRAPH; });
    desc.with_c([&](const frl_node_desc* raw) {
      fail_each_allocation(has_subgraph ? INT64_MAX : 30, [&](Shortage& shortage) {
        std::vector<Array> outputs(node.output_count());
        bool ran = false;
        detail::run_with_arrays(inputs, outputs, [&](frl_array** given, frl_array** results) {
          ran =
              shortage.attempt(frl_op_run, context.get(), raw, &options, given, inputs.size(), results, outputs.size());
          return nullptr;
        });
        require(contents_of(outputs) == (ran ? expected : ""), "the result is wrong");
      });
    });
  });
}

TEST_F(OutOfMemory, ARunThatFailsLeavesItsStateAsItWas) {
  const CachedOp op = compile(graph_of([](Value x, Value y) { return Values{x + y, x - y}; }));
  fail_each_allocation([&](Shortage& shortage) {
    auto state = shortage.make<State>(frl_state_create, op.get());
    shortage.call(frl_state_tie, state.get(), "out0", "x", x.get());
    shortage.call(frl_state_tie, state.get(), "out1", "y", x.get());
    verify(shortage.run(op, {{}, {}}, {.state = state.get()}), {2, 4});
    state = shortage.make<State>(frl_state_clone, state.get());
    shortage.call(frl_state_reserve, state.get(), "y", 0, 4);
    verify(shortage.run(op, {{}, {}}, {.state = state.get()}), {2, 4});
    verify({shortage.make<Array>(frl_state_get_value, state.get(), "y")}, {2, 4});
    shortage.call(frl_state_reset, state.get());
    verify({state.value("y")}, {1, 2});
  });
}

TEST_F(OutOfMemory, ParametersAreReplacedAllOrNone) {
  const Graph graph = graph_of([&](Value x) {
    return x * -Editor(x).add_parameter("a", vector({0, 0})) + Editor(x).add_parameter("b", vector({0, 0}));
  });
  frl_array* const arrays[] = {x.get(), x.get()};
  const char* const names[] = {"a", "b"};
  fail_each_allocation([&](Shortage& shortage) {
    const CachedOp op = compile(graph, {.optimize = {.default_passes = false}});
    const bool replaced = shortage.attempt(frl_cached_op_set_parameters, op.get(), names, arrays, 2);
    verify(op.run({x}), replaced ? Numbers{0, -2} : Numbers{0, 0});
  });
}

TEST_F(OutOfMemory, AnEditorThatIsLeftHalfChangedCanBeReadButNotFinished) {
  const Graph base = graph_of([](Value x) { return -x; });
  const frl_node_desc desc{.struct_size = sizeof desc, .op_name = "Add"};
  fail_each_allocation([&](Shortage& shortage) {
    const GraphBuilder builder(context, base);
    const frl_value* const inputs[] = {builder.inputs()[0].get(), builder.inputs()[0].get()};
    const frl_node* node = nullptr;
    const bool edited =
        shortage.attempt(frl_editor_set_metadata, builder.get(), "key", "value") &&
        shortage.attempt(frl_editor_add_node, builder.get(), &desc, inputs, 2, &node) &&
        shortage.attempt(frl_editor_replace, builder.get(), builder.outputs()[0].get(), Node(node).output().get());
    require(builder.metadata().size() <= 1 && builder.nodes().back().input_count() <= 2, "it has too much");
    frl_graph* finished = nullptr;
    const Error refusal(frl_editor_finish(builder.get(), &finished));
    if (!edited && refusal.code() == FRL_ERROR_OUT_OF_MEMORY) return;
    const CachedOp op = compile(Graph::adopt(finished), {.optimize = {.default_passes = false}});
    verify(op.run({x}), edited ? Numbers{2, 4} : Numbers{-1, -2});
  });
}

TEST_F(OutOfMemory, WhileProfiling) {
  const CachedOp op = compile(graph_of([](Value x) { return -x; }));
  const std::string path = folder + "/trace.json";
  fail_each_allocation([&](Shortage& shortage) {
    const Profile profile;
    const frl_run_options options = profile.attach();
    verify(shortage.run(op, {x}, options), {-1, -2});
    require(profile.rows().size() == 1, "the profile has ", profile.rows().size(), " rows");
    shortage.call(frl_profile_save_trace, static_cast<frl_profile*>(options.trace_data), path.c_str());
  });
}

}  // namespace
}  // namespace ferrule::test
