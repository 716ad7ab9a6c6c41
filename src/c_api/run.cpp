/// The entry points that run.h declares, and those that run passes.
#include "c_api/entry.hpp"
#include "graph/pass_manager.hpp"
#include "runtime/plan/device_placement.hpp"
#include "runtime/state/eager.hpp"
#include "runtime/state/state.hpp"

using namespace frl;

frl_error* frl_graph_optimize(const frl_graph* graph, const frl_optimize_options* options, frl_graph** out_graph) {
  return create(out_graph, [&] {
    return work_on(graph, [&](const Graph& source) {
      Context::of(*source.environment).load_passes(options);
      PassManager passes(source, options, nullptr);
      passes.optimize();
      return passes.graph();
    });
  });
}

frl_error* frl_graph_compile(const frl_graph* graph, const frl_compile_options* options, frl_cached_op** out_op) {
  return create(
      out_op, [&] { return work_on(graph, [&](const Graph& source) { return CachedOp::compile(source, options); }); });
}

frl_error* frl_graph_place(const frl_graph* graph, const frl_compile_options* options,
                           frl_error* (*visit)(void* user_data, const frl_placement* placement), void* user_data) {
  return guard([&] {
    if (visit == nullptr) invalid("visit is NULL");
    visit_device_placement(finished_graph(graph), options,
                           [&](const frl_placement& placement) { check(visit(user_data, &placement)); });
  });
}

void frl_cached_op_retain(frl_cached_op* op) { retain<CachedOp>(op); }

void frl_cached_op_release(frl_cached_op* op) { release<CachedOp>(op); }

frl_error* frl_cached_op_get_info(const frl_cached_op* op, frl_cached_op_info* out_info) {
  return guard([&] { write_struct(out_info, object<CachedOp>(op, "op").info(), "out_info"); });
}

frl_error* frl_cached_op_run(frl_cached_op* op, const frl_run_options* options, frl_array* const* inputs,
                             int64_t input_count, frl_array** outputs, int64_t output_count) {
  return guard([&] {
    object<CachedOp>(op, "op").run(options, list(inputs, input_count, "inputs"),
                                   list(outputs, output_count, "outputs"));
  });
}

frl_error* frl_cached_op_set_parameters(frl_cached_op* op, const char* const* names, frl_array* const* arrays,
                                        int64_t count) {
  return guard([&] {
    object<CachedOp>(op, "op").require_parameters().replace(list(names, count, "names"), list(arrays, count, "arrays"));
  });
}

frl_error* frl_cached_op_get_parameter(const frl_cached_op* op, const char* name, frl_array** out_array) {
  return create(out_array, [&] {
    const ParameterSet& parameters = object<CachedOp>(op, "op").require_parameters();
    return parameters.snapshot()->values[parameters.index_of(required_text(name, "name"))];
  });
}

frl_error* frl_cached_op_export_graph(const frl_cached_op* op, frl_state* state, const frl_graph* model,
                                      frl_graph** out_graph) {
  return create(out_graph, [&] {
    return object<CachedOp>(op, "op").export_to(finished_graph(model), optional_object<State>(state, "state"));
  });
}

frl_error* frl_op_run(frl_context* context, const frl_node_desc* desc, const frl_run_options* options,
                      frl_array* const* inputs, int64_t input_count, frl_array** outputs, int64_t output_count) {
  return guard([&] {
    run_op(context_of(context), read_struct(desc, "the node's descriptor"), options,
           list(inputs, input_count, "inputs"), list(outputs, output_count, "outputs"));
  });
}

frl_error* frl_state_create(frl_cached_op* op, frl_state** out_state) {
  return create(out_state, [&] { return make_ref<State>(object<CachedOp>(op, "op")); });
}

void frl_state_retain(frl_state* state) { retain<State>(state); }

void frl_state_release(frl_state* state) { release<State>(state); }

frl_error* frl_state_tie(frl_state* state, const char* output, const char* input, const frl_array* initial) {
  return guard([&] {
    object<State>(state, "state")
        .tie(required_text(output, "output"), required_text(input, "input"), object<Array>(initial, "initial"));
  });
}

frl_error* frl_state_reserve(frl_state* state, const char* input, int64_t axis, int64_t capacity) {
  return guard([&] { object<State>(state, "state").reserve(required_text(input, "input"), axis, capacity); });
}

frl_error* frl_state_get_value(frl_state* state, const char* name, frl_array** out_array) {
  return create(out_array, [&] { return object<State>(state, "state").get(required_text(name, "name")); });
}

frl_error* frl_state_set_value(frl_state* state, const char* name, const frl_array* array) {
  return guard([&] { object<State>(state, "state").set(required_text(name, "name"), object<Array>(array, "array")); });
}

frl_error* frl_state_reset(frl_state* state) {
  return guard([&] { object<State>(state, "state").reset(); });
}

frl_error* frl_state_clone(frl_state* state, frl_state** out_state) {
  return create(out_state, [&] { return object<State>(state, "state").clone(); });
}
