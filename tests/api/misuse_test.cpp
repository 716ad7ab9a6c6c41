/// One valid call of each function in the table, from which `Prober` derives the wrong ones.
#include <filesystem>

#include "prober.hpp"

namespace ferrule::test {
namespace {

Prober* current_prober = nullptr;

template <Sized Struct>
Struct blank() {
  return {.struct_size = sizeof(Struct)};
}

void probe_infer(Infer& infer) {
  Prober& probe = *current_prober;
  probe.offer(infer.get());
  frl_array* contents = nullptr;
  probe(frl_infer_require, infer.get(), Bounded{0, 1}, &contents);
  const frl_dim element = 3;
  probe(frl_infer_set_elements, infer.get(), Bounded{1, 3}, &element, 1);
  const frl_type given = infer.type().to_c();
  const frl_type* const inputs[] = {&given};
  const auto body = infer.attr<Graph>("body");
  probe(frl_infer_subgraph, infer.get(), body.get(), Optional{Lenient{inputs}}, Bounded{1, 2}, infer.get()->outputs, 3);
  infer.set_shape(2, {FRL_DIM_UNKNOWN});
  probe.offer<frl_infer>(nullptr);
}

void probe_call(Call& call, frl_subgraph* body) {
  Prober& probe = *current_prober;
  const frl_call* raw = call.get();
  probe.offer(raw), probe.offer(body);
  const int64_t dims[] = {1};
  probe(frl_call_allocate, raw, Bounded{1, 3}, Bounded{FRL_DTYPE_INT64, 27}, dims, 1);
  probe(frl_call_extend, raw, Bounded{2, 3}, Bounded{0, 1}, Bounded{0, 1}, 5);
  probe(frl_call_set_output, raw, Bounded{1, 3}, Array::from(call.context(), {1}, Ints{3}).get());
  probe(frl_call_parallel_for, raw, 2, Lenient{1}, [](void*, int64_t, int64_t, int32_t) {}, nullptr);
  uint32_t words[2];
  probe(frl_call_random, raw, 0, 2, words);
  uint64_t seed = 0, sequence = 0;
  probe(frl_call_random_key, raw, &seed, &sequence);
  probe(frl_call_check_cancelled, raw);
  probe(frl_call_subgraph, raw, body, raw->inputs, 1, Results{nullptr}, Bounded{3, 4});
  probe.offer<frl_call>(nullptr), probe.offer<frl_subgraph>(nullptr);
}

auto probe_prepare(Prepare& prepare) {
  Prober& probe = *current_prober;
  probe.offer(prepare.get());
  const frl_pack_desc desc{
      .struct_size = sizeof desc, .size = 1, .fill = [](void*, void*) -> frl_error* { return {}; }};
  const void* packed = nullptr;
  probe(frl_prepare_pack, prepare.get(), &desc, &packed);
  frl_subgraph* body = nullptr;
  probe(frl_prepare_subgraph, prepare.get(), prepare.attr<Graph>("body").get(), &body);
  probe.offer<frl_prepare>(nullptr);
  return [body](Call& call) { probe_call(call, body); };
}

frl_error* probe_writer(void*, const frl_graph*, frl_sink* sink) {
  (*current_prober)(frl_sink_write, sink, nullptr, "text", 4);
  return nullptr;
}

void probe_registrar(Plugin& plugin) {
  Prober& probe = *current_prober;
  frl_registrar* registrar = plugin.get();
  probe.offer(registrar);
  frl_context* context = nullptr;
  probe(frl_registrar_get_context, registrar, &context);
  const frl_op_desc op{.struct_size = sizeof op, .name = "Relu", .flags = FRL_OP_ATTACH};
  probe(frl_registrar_add_op, registrar, &op);
  const frl_pass_desc pass{
      .struct_size = sizeof pass, .name = "idle", .run = [](void*, frl_pass_call*) -> frl_error* { return {}; }};
  probe(frl_registrar_add_pass, registrar, &pass);
  const frl_format_desc format{.struct_size = sizeof format, .name = "probing", .write = probe_writer};
  probe(frl_registrar_add_format, registrar, &format);
  const frl_loader_v1 loader{sizeof loader, "unused", [](auto...) -> frl_error* { return {}; }};
  const frl_interface offered{sizeof offered, FRL_LOADER_V1, &loader};
  probe(frl_registrar_add_interface, registrar, &offered);
  probe.offer<frl_registrar>(nullptr);

  plugin.op("test", "Probing")
      .input("X", DType::float32)
      .output("Y", DType::float32)
      .output("Three", DType::int64)
      .output("Longer", DType::float32)
      .required_attr<Graph>("body")
      .random()
      .infer(probe_infer)
      .kernel(probe_prepare);
}

class Misuse : public ApiTest {
 protected:
  Misuse() {
    current_prober = &probe;
    probe.offer(context.get()), probe.offer(array.get()), probe.offer(graph.get()), probe.offer(op.get());
    probe.offer(state.get()), probe.offer(idle_editor.get()), probe.offer(graph.info().dim_table);
    probe.offer(graph.nodes()[0].get()), probe.offer(graph.inputs()[0].get());
    probe.offer(error), probe.offer(catalog), probe.offer(profile);
  }
  ~Misuse() override {
    frl_error_release(error), frl_catalog_release(catalog), frl_profile_release(profile);
    std::filesystem::remove(path);
  }

  /// For a function whose last parameter gets a new handle.
  template <class Wrapper>
  static Wrapper made(auto probing) {
    decltype(Wrapper().get()) raw = nullptr;
    probing(&raw);
    return Wrapper::adopt(raw);
  }

  void probe_basics() {
    probe(frl_abi_version), probe(frl_version);
    probe(frl_dtype_name, Bounded{FRL_DTYPE_INT2, 27}), probe(frl_dtype_bits, Bounded{FRL_DTYPE_INT2, 27});
    probe.excuse(frl_error_create);
    probe(frl_error_code, error), probe(frl_error_message, error), probe(frl_error_cause, error);
    probe(frl_error_release, frl_error_create(FRL_ERROR_IO, nullptr, nullptr));

    auto* table = detail::get<frl_dim_table*>(frl_editor_get_dim_table, idle_editor.get());
    frl_dim dim = 0;
    probe(frl_dim_create_symbol, table, nullptr, &dim);
    probe(frl_dim_apply, table, Bounded{FRL_DIM_ADD, FRL_DIM_BROADCAST + 1}, Lenient{dim}, Lenient{1}, &dim);
    char text[8];
    int64_t length = 0;
    probe(frl_dim_format, table, Lenient{dim}, text, 8, &length);
    const int64_t size = 2;
    const auto symbol = detail::get<frl_dim>(frl_dim_create_symbol, table, nullptr);
    probe(frl_dim_evaluate, table, Lenient{dim}, &symbol, &size, 1, &dim);
  }

  void probe_contexts() {
    frl_context* raw = context.get();
    made<Context>([&](auto out) { probe(frl_context_create, nullptr, out); });
    probe(frl_context_retain, raw), probe(frl_context_release, raw);
    auto info = blank<frl_context_info>();
    probe(frl_context_get_info, raw, &info);
    probe(frl_context_log, raw, Bounded{FRL_LOG_INFO, FRL_LOG_WARNING + 1}, "text");

    const frl_host_kernels_v1* kernels = nullptr;
    probe(frl_context_get_host_kernels, raw, &kernels);

    const frl_plugin_desc plugin = Plugin::describe("probing", probe_registrar);
    probe(frl_context_add_plugin, raw, &plugin, nullptr);
    probe(frl_context_load_plugin, raw, TEST_PLUGINS "/versioned_1.so", nullptr, nullptr);
    probe(frl_context_visit_holders, raw, "versioned", accept_all, nullptr);
    probe(frl_context_unload_plugin, raw, "versioned");

    frl_catalog* other = nullptr;
    auto lists = blank<frl_catalog_info>();
    probe(frl_catalog_create, raw, &other), probe(frl_catalog_get_info, other, &lists);
    probe(frl_catalog_release, other);
  }

  void probe_arrays() {
    frl_context* owner = context.get();
    frl_array* raw = array.get();
    const int64_t dims[FRL_MAX_RANK + 1] = {};
    const auto make = [&](auto probing) { made<Array>(probing); };
    make([&](auto out) { probe(frl_array_create, owner, Bounded{FRL_DTYPE_INT8, 27}, dims, 1, nullptr, out); });
    EXPECT_THAT(error_of([&] { detail::get<frl_array*>(frl_array_create, owner, 1, dims, std::size(dims), nullptr); }),
                HasSubstr("rank 65"));
    auto view = blank<frl_view>();
    auto type = blank<frl_type>();
    probe(frl_array_get_view, raw, &view), probe(frl_array_get_type, raw, &type);
    make([&](auto out) { probe(frl_array_wrap, owner, &view, nullptr, nullptr, out); });
    type.kind = FRL_KIND_SEQUENCE;
    make([&](auto out) { probe(frl_array_compose, owner, &type, &std::as_const(raw), 1, out); });
    make([&](auto out) { probe(frl_array_copy, owner, raw, nullptr, out); });
    probe(frl_array_retain, raw), probe(frl_array_release, raw);
    probe(frl_array_hand_over, owner, raw, nullptr, nullptr), probe(frl_array_synchronize, owner, raw, nullptr);

    // A call that fails deletes its tensor too, so these have no deleter.
    const auto probe_dlpack = [&]<class Tensor>(frl_error* (*to)(frl_array*, Tensor**), auto from) {
      Tensor* tensor = nullptr;
      probe(to, raw, &tensor);
      Tensor borrowed = *tensor;
      borrowed.deleter = nullptr;
      make([&](auto out) { probe(from, owner, &borrowed, out); });
      tensor->deleter(tensor);
    };
    probe_dlpack(frl_array_to_dlpack, frl_array_from_dlpack);
    probe_dlpack(frl_array_to_dlpack_legacy, frl_array_from_dlpack_legacy);
  }

  void probe_graphs() {
    frl_graph* raw = graph.get();
    probe(frl_graph_retain, raw), probe(frl_graph_release, raw);
    auto info = blank<frl_graph_info>();
    auto value_info = blank<frl_value_info>();
    auto node_info = blank<frl_node_info>();
    auto type = blank<frl_type>();
    const frl_value* value = nullptr;
    const frl_attr* attr = nullptr;
    const frl_interface* interface = nullptr;
    probe(frl_graph_get_info, raw, &info), probe(frl_graph_find_value, raw, "w", &value);
    probe(frl_value_get_info, value, &value_info), probe(frl_value_get_type, value, &type);
    const frl_node* node = info.nodes[0];
    probe(frl_node_get_info, node, &node_info), probe(frl_node_find_attr, node, "alpha", &attr);
    probe(frl_node_find_interface, node, FRL_ELEMENTWISE_V1, &interface);

    const frl_type* const types[] = {&type, nullptr, nullptr};
    made<Graph>([&](auto out) { probe(frl_graph_infer, raw, Lenient{types}, 2, out); });
    made<Graph>([&](auto out) { probe(frl_graph_optimize, raw, nullptr, out); });
    made<CachedOp>([&](auto out) { probe(frl_graph_compile, raw, nullptr, out); });
    probe(frl_graph_place, raw, nullptr, accept_all, nullptr);
    probe(frl_graph_find, raw, "Neg(x)", accept_all, nullptr);
    probe(frl_graph_get_declared_type, raw, Bounded{0, info.output_count}, &type);
  }

  void probe_building() {
    frl_editor* editor = nullptr;
    probe(frl_editor_create, context.get(), nullptr, 0, &editor);
    const frl_graph* edited = nullptr;
    frl_dim_table* table = nullptr;
    probe(frl_editor_get_graph, editor, &edited), probe(frl_editor_get_dim_table, editor, &table);
    const frl_value *x = nullptr, *constant = nullptr, *parameter = nullptr;
    probe(frl_editor_add_input, editor, "x", nullptr, &x);
    probe(frl_editor_add_constant, editor, nullptr, array.get(), &constant);
    probe(frl_editor_add_parameter, editor, "p", array.get(), &parameter);
    probe(frl_editor_update_parameter, editor, parameter, constant);
    const frl_node_desc unknown{.struct_size = sizeof unknown, .op_name = "Unknown"};
    const frl_node* node = nullptr;
    probe(frl_editor_add_node, editor, &unknown, Lenient{&x}, 1, &node);
    const frl_type type = array.type().to_c();
    probe(frl_editor_set_type_hint, editor, Node(node).output().get(), &type);
    probe(frl_editor_set_input, editor, node, Bounded{0, 1}, constant);
    probe(frl_editor_infer_node, editor, node), probe(frl_editor_remove_node, editor, node);
    probe(frl_editor_add_output, editor, nullptr, x), probe(frl_editor_replace, editor, x, constant);
    probe(frl_editor_set_metadata, editor, "key", nullptr);
    made<Graph>([&](auto out) { probe(frl_editor_finish, editor, out); });
    probe(frl_editor_release, editor);
  }

  void probe_rewriting() {
    const GraphBuilder builder(context, graph);
    frl_editor* editor = builder.get();
    const Node node = builder.nodes()[0];
    const frl_value* const grads[] = {node.output().get()};
    const frl_value* values[1] = {};
    const uint8_t wanted[] = {1};
    int32_t done = 0;
    probe(frl_editor_differentiate, editor, node.get(), Lenient{grads}, wanted, values, &done);
    probe(frl_editor_decompose, editor, node.get(), values, &done);
    probe(frl_editor_rewrite, editor, "Neg(x)", accept_all, nullptr);
    const frl_node_desc region{.struct_size = sizeof region, .op_name = "Region"};
    const frl_partition_desc partition{sizeof partition, &region, accept_all};
    probe(frl_editor_partition, editor, &partition);
    const frl_node* const nodes[] = {node.get()};
    const frl_node* outlined = nullptr;
    probe(frl_editor_outline, editor, nodes, 1, &region, &outlined);
  }

  void probe_signatures() {
    const GraphBuilder builder(context);
    frl_editor* editor = builder.get();
    const frl_type type = array.type().to_c();
    const frl_value* const x = builder.add_input("x", array.type()).get();
    const frl_value* y = nullptr;
    probe(frl_editor_add_graph, editor, graph_of([](Value v) { return apply("Elu", {v}); }).get(), &x, 1, &y);
    const Attr alpha("alpha", 2.0);
    const frl_attr* const attrs[] = {alpha.get()};
    probe(frl_editor_set_attrs, editor, Value(y).producer().get(), attrs, 1);
    probe(frl_editor_change_input, editor, x, nullptr, Optional{&type});
    probe(frl_editor_set_inputs, editor, &x, 1);
    probe(frl_editor_set_outputs, editor, Lenient{nullptr}, &y, 1);
    probe(frl_editor_declare_output, editor, Bounded{0, 1}, &type);
    const frl_value* const weights = builder.constant(array, "weights").get();
    probe(frl_editor_declare_default, editor, weights, &type);
    frl_type fed{.struct_size = sizeof fed};
    probe(frl_value_get_fed_type, weights, &fed);
    probe(frl_editor_cut, editor, &x, 1, &y, 1);
  }

  void probe_running() {
    frl_cached_op* raw = op.get();
    probe(frl_cached_op_retain, raw), probe(frl_cached_op_release, raw);
    auto info = blank<frl_cached_op_info>();
    probe(frl_cached_op_get_info, raw, &info);
    frl_array* const inputs[] = {array.get()};
    made<Array>([&](auto out) { probe(frl_cached_op_run, raw, nullptr, inputs, 1, Results{out}, 1); });
    const frl_node_desc negate{.struct_size = sizeof negate, .op_name = "Neg"};
    made<Array>([&](auto out) { probe(frl_op_run, context.get(), &negate, nullptr, inputs, 1, Results{out}, 1); });
    const char* const names[] = {"w"};
    probe(frl_cached_op_set_parameters, raw, names, inputs, 1);
    made<Array>([&](auto out) { probe(frl_cached_op_get_parameter, raw, "w", out); });
    made<Graph>([&](auto out) { probe(frl_cached_op_export_graph, raw, nullptr, graph.get(), out); });

    const auto own = made<State>([&](auto out) { probe(frl_state_create, raw, out); });
    probe(frl_state_retain, own.get()), probe(frl_state_release, own.get());
    probe(frl_state_tie, own.get(), "out0", "x", array.get());
    probe(frl_state_reserve, own.get(), "x", Bounded{0, 1}, 4);
    made<Array>([&](auto out) { probe(frl_state_get_value, own.get(), "x", out); });
    probe(frl_state_set_value, own.get(), "x", array.get()), probe(frl_state_reset, own.get());
    made<State>([&](auto out) { probe(frl_state_clone, own.get(), out); });

    frl_profile* other = nullptr;
    auto options = blank<frl_run_options>();
    auto rows = blank<frl_profile_info>();
    probe(frl_profile_create, &other), probe(frl_profile_attach, other, &options);
    probe(frl_profile_get_info, other, &rows), probe(frl_profile_save_trace, other, path.c_str());
    probe(frl_profile_release, other);
  }

  void probe_files() {
    const char* const names[] = {"a"};
    frl_array* const arrays[] = {array.get()};
    probe(frl_array_save, context.get(), path.c_str(), names, arrays, 1, nullptr);
    made<Array>([&](auto out) { probe(frl_array_load, context.get(), path.c_str(), nullptr, nullptr, out); });
    probe(frl_graph_save, graph.get(), path.c_str(), nullptr);
    made<Graph>([&](auto out) { probe(frl_graph_load, context.get(), path.c_str(), nullptr, out); });
    const std::string text = R"({"format": "ferrule", "version": 1, "graph": {}})";
    made<Graph>([&](auto out) { probe(frl_graph_load_bytes, context.get(), text.data(), text.size(), nullptr, out); });
    graph.save(path, {.format = "probing"});
  }

  void probe_callbacks() const {
    const Graph body = graph_of([](Value x) { return Values{-x, apply("Shape", {x}), x}; });
    run_op(context, {"test::Probing", {{"body", body}}, 3}, {array});
  }

  static constexpr auto accept_all = [](auto...) -> frl_error* { return nullptr; };

  Prober probe;
  const Array array = vector({1, 2, 3});
  const Graph graph = graph_of([&](Value x) { return apply("LeakyRelu", {x}) * Editor(x).add_parameter("w", array); });
  const CachedOp op = compile(graph);
  const State state = op.create_state();
  const GraphBuilder idle_editor{context};
  frl_error* const error = frl_error_create(FRL_ERROR_IO, "text", nullptr);
  frl_catalog* const catalog = detail::get<frl_catalog*>(frl_catalog_create, context.get());
  frl_profile* const profile = detail::get<frl_profile*>(frl_profile_create);
  const std::string path = concat(testing::TempDir(), "ferrule-misuse-", getpid(), ".json");
};

TEST_F(Misuse, EveryFunctionRefusesNullAWrongHandleAndANumberOutOfRange) {
  probe_basics();
  probe_contexts();
  probe_arrays();
  probe_graphs();
  probe_building();
  probe_rewriting(), probe_signatures();
  probe_running();
  probe_files();
  probe_callbacks();
  EXPECT_THAT(probe.forgotten(), IsEmpty()) << "each function of the table needs a valid call in this file";
  RecordProperty("refusals", probe.refusals());

  // Each has been passed to every function that releases another type.
  EXPECT_THAT(run(op, {1, 1, 1}, {.state = state.get()}), ElementsAre(1, 2, 3));
  EXPECT_STREQ(frl_error_message(error), "text");
}

TEST_F(Misuse, AHandleThatIsTakenForAnErrorBecomesOne) {
  auto* wrong = reinterpret_cast<frl_error*>(array.get());
  EXPECT_EQ(frl_error_code(wrong), FRL_ERROR_INVALID_ARGUMENT);
  EXPECT_THAT(Error(frl_error_create(FRL_ERROR_IO, "text", wrong)).what(), HasSubstr("wrong type"));
  const frl_run_options options{.trace = [](void* result, auto) { return static_cast<frl_error*>(result); },
                                .trace_data = wrong};
  EXPECT_THAT(error_of([&] { run(op, {1, 2, 3}, options); }), HasSubstr("the error is a handle of the wrong type"));
}

TEST_F(Misuse, HandlesInsideStructsAreCheckedToo) {
  const auto wrong = [&]<class Handle>(Handle*) { return reinterpret_cast<Handle*>(context.get()); };
  EXPECT_THAT(error_of([&] { run(op, {1, 2, 3}, {.state = wrong(state.get())}); }), HasSubstr("wrong type"));
  for (const int64_t type : {FRL_ATTR_ARRAY, FRL_ATTR_GRAPH}) {
    const frl_attr attr{.struct_size = sizeof attr,
                        .name = "a",
                        .type = type,
                        .array = wrong(array.get()),
                        .graph = wrong(graph.get())};
    const frl_attr* const attrs[] = {&attr};
    const frl_node_desc desc{.struct_size = sizeof desc, .op_name = "Unknown", .attrs = attrs, .attr_count = 1};
    EXPECT_THAT(
        error_of([&] { detail::get<const frl_node*>(frl_editor_add_node, idle_editor.get(), &desc, nullptr, 0); }),
        HasSubstr("wrong type"));
  }
}

TEST_F(Misuse, UserDataIsDestroyedWhateverIsWrongWithTheCall) {
  int destroyed = 0;
  const auto owning = [&]<class Struct>(Struct desc) {
    desc.user_data = &destroyed;
    desc.destroy = [](void* count) { ++*static_cast<int*>(count); };
    return desc;
  };
  const auto destructions = [&](frl_error* refusal) {
    EXPECT_EQ(Error(refusal).code(), FRL_ERROR_INVALID_ARGUMENT);
    return std::exchange(destroyed, 0);
  };
  const auto logger = owning(blank<frl_logger>());
  const auto allocator = owning(blank<frl_allocator>());
  const frl_context_options options{.struct_size = sizeof options, .logger = &logger, .allocator = &allocator};
  EXPECT_EQ(destructions(frl_context_create(&options, nullptr)), 2);

  const auto pass = owning(blank<frl_pass_desc>());
  const auto format = owning(blank<frl_format_desc>());
  const auto interface = owning(blank<frl_interface>());
  const auto kernel = owning(blank<frl_kernel_desc>());
  const frl_interface* const interfaces[] = {&interface};
  const frl_kernel_desc* const kernels[] = {&kernel};
  auto desc = owning(blank<frl_op_desc>());
  desc.kernels = kernels, desc.kernel_count = 1, desc.interfaces = interfaces, desc.interface_count = 1;
  EXPECT_EQ(destructions(frl_registrar_add_op(nullptr, &desc)), 3);
  EXPECT_EQ(destructions(frl_registrar_add_pass(nullptr, &pass)), 1);
  EXPECT_EQ(destructions(frl_registrar_add_format(nullptr, &format)), 1);
  EXPECT_EQ(destructions(frl_registrar_add_interface(nullptr, &interface)), 1);
  EXPECT_EQ(destructions(frl_array_wrap(nullptr, nullptr, pass.user_data, pass.destroy, nullptr)), 1);
}

}  // namespace
}  // namespace ferrule::test
