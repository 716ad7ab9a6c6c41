#include "runtime/plan/preparation.hpp"

#include "runtime/plan/execution.hpp"
#include "runtime/plan/inner_graphs.hpp"
#include "runtime/plan/selection.hpp"

namespace frl {

Preparation::Preparation(Program& program, Plan& plan, const Node& node, const frl_kernel_desc& kernel, bool on_device)
    : frl_prepare{.struct_size = sizeof(frl_prepare),
                  .node = to_handle<frl_node>(&node),
                  .context = program.context->handle(),
                  .threads = program.threads,
                  .device = on_device ? program.device->handle() : nullptr,
                  .run = kernel.run,
                  .data = kernel.user_data},
      program_(program),
      plan_(plan),
      node_(node),
      kernel_(kernel),
      on_device_(on_device) {}

void Preparation::fill(Step& step) {
  frl_error* error = kernel_.prepare != nullptr ? kernel_.prepare(kernel_.user_data, this) : nullptr;
  step.prepared = {data, destroy_data};
  check(error);
  if (run == nullptr) fail(FRL_ERROR_PLUGIN, "its kernel prepared nothing to run");
  if (scratch_size < 0) fail(FRL_ERROR_PLUGIN, "its kernel asks for ", scratch_size, " bytes of scratch");
  if (absorbs_follower != 0 && follower == nullptr)
    fail(FRL_ERROR_PLUGIN, "its kernel absorbs a follower, and it has none");
  step.run = run;
  step.operations = operations;
}

const void* Preparation::pack(const frl_pack_desc& desc) {
  if (desc.fill == nullptr) invalid("fill is NULL");
  check_flags(desc.flags, FRL_PACK_ANY_NODE, "the pack");
  Derived packed{node_.spec};
  Derived::Key key{desc.flags == FRL_PACK_ANY_NODE ? nullptr : node_.spec.get(), &kernel_, desc.variant, desc.size};
  for (size_t i = 0; i < std::min(node_.inputs.size(), kInputMaskBits); ++i) {
    const Value* input = node_.inputs[i];
    const bool wanted = input != nullptr && contains(desc.inputs, i);
    if (wanted && !input->constant) fail(FRL_ERROR_PLUGIN, "its kernel packs input ", i, ", which is not a constant");
    packed.sources.push_back(wanted ? input->constant : Ref<Array>());
    key.sources.push_back(packed.sources.back().get());
  }
  const auto shared = program_.derived.get(key, [&] {
    packed.bytes = Array::allocate(program_.memory(false), FRL_DTYPE_UINT8, {&desc.size, 1});
    check(desc.fill(desc.user_data, packed.bytes->view().data));
    if (on_device_) packed.bytes = program_.context->copy(packed.bytes->view(), program_.device);
    return std::make_shared<Derived>(std::move(packed));
  });
  plan_.dependencies.push_back(shared);
  return shared->bytes->view().data;
}

Executable& Preparation::subgraph(const Graph& graph) {
  if (graph.environment.get() != program_.context.get()) invalid("the subgraph belongs to another context");
  const GraphPtr own = reuse_node_specs(program_, *node_.spec, &graph);
  const auto shared = program_.subgraphs.get(own.get(), [&] { return make_executable(program_, Segment(own)); });
  plan_.dependencies.push_back(shared);
  return *shared;
}

}  // namespace frl
