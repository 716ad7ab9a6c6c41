/// The entry points that op.h and kernel.h declare, which an op's callbacks use.
#include "c_api/entry.hpp"
#include "graph/inference.hpp"
#include "runtime/execute/executable.hpp"
#include "runtime/plan/preparation.hpp"

using namespace frl;

namespace {

Inference& inference_of(frl_infer* infer) { return object_around<Inference>(infer, "infer"); }
Preparation& preparation_of(frl_prepare* prepare) { return object_around<Preparation>(prepare, "prepare"); }

}  // namespace

frl_error* frl_infer_require(frl_infer* infer, int64_t input, frl_array** out_contents) {
  return answer(out_contents, [&] { return to_handle<frl_array>(inference_of(infer).require(input)); });
}

frl_error* frl_infer_set_elements(frl_infer* infer, int64_t output, const frl_dim* elements, int64_t count) {
  return guard([&] { inference_of(infer).set_elements(output, list(elements, count, "elements")); });
}

frl_error* frl_infer_subgraph(frl_infer* infer, const frl_graph* graph, const frl_type* const* inputs,
                              int64_t input_count, frl_type* const* out_outputs, int64_t output_count) {
  return guard([&] {
    const Graph& subgraph = finished_graph(graph);
    if (inputs != nullptr && input_count != std::ssize(subgraph.inputs)) {
      invalid("the subgraph has ", counted(subgraph.inputs.size(), "input"), ", not ", input_count);
    }
    inference_of(infer).infer_subgraph(subgraph, inputs, list(out_outputs, output_count, "out_outputs"));
  });
}

frl_error* frl_node_find_interface(const frl_node* node, const char* name, const frl_interface** out_interface) {
  return answer(out_interface, [&]() -> const frl_interface* {
    const auto& op = object<Node>(node, "node").spec->op;
    const std::string_view wanted = &not_null(name, "name");
    return op ? op->find_interface(wanted) : nullptr;
  });
}

frl_error* frl_prepare_pack(frl_prepare* prepare, const frl_pack_desc* desc, const void** out_packed) {
  return answer(out_packed,
                [&] { return preparation_of(prepare).pack(read_struct(desc, "the packing's descriptor")); });
}

frl_error* frl_prepare_subgraph(frl_prepare* prepare, frl_graph* graph, frl_subgraph** out_subgraph) {
  return answer(out_subgraph,
                [&] { return to_handle<frl_subgraph>(&preparation_of(prepare).subgraph(finished_graph(graph))); });
}

frl_error* frl_call_allocate(const frl_call* call, int64_t output, int32_t dtype, const int64_t* dims, int64_t rank) {
  return guard([&] { Call::of(call).allocate(output, dtype, list(dims, rank, "dims")); });
}

frl_error* frl_call_extend(const frl_call* call, int64_t output, int64_t input, int64_t axis, int64_t length) {
  return guard([&] { Call::of(call).extend(output, input, axis, length); });
}

frl_error* frl_call_set_output(const frl_call* call, int64_t output, frl_array* array) {
  return guard([&] { Call::of(call).set_output(output, object<Array>(array, "array")); });
}

frl_error* frl_call_parallel_for(const frl_call* call, int64_t count, int64_t grain, frl_task_fn task,
                                 void* user_data) {
  return guard([&] {
    const Call& own = Call::of(call);
    if (task == nullptr) invalid("task is NULL");
    if (count < 0) invalid("the count of items is negative");
    own.parallel_for(count, grain, task, user_data);
  });
}

frl_error* frl_call_random(const frl_call* call, int64_t first, int64_t count, uint32_t* out_words) {
  return guard([&] { Call::of(call).random(first, list(out_words, count, "out_words")); });
}

frl_error* frl_call_random_key(const frl_call* call, uint64_t* out_seed, uint64_t* out_sequence) {
  return guard([&] {
    std::tie(not_null(out_seed, "out_seed"), not_null(out_sequence, "out_sequence")) = Call::of(call).random_key();
  });
}

frl_error* frl_call_check_cancelled(const frl_call* call) {
  return guard([&] { Call::of(call).frame->current().stopper.check(); });
}

frl_error* frl_call_subgraph(const frl_call* call, frl_subgraph* subgraph, const frl_view* const* inputs,
                             int64_t input_count, frl_array** outputs, int64_t output_count) {
  return guard([&] {
    Call::of(call).call_subgraph(object<Executable>(subgraph, "subgraph"), list(inputs, input_count, "inputs"), outputs,
                                 output_count);
  });
}
