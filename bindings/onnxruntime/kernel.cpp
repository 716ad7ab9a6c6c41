#include "kernel.hpp"

namespace ferrule::ort {
namespace {

bool may_keep_state(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](Node node) {
    const frl_op_desc* schema = node.info().op;
    const bool may_hide_state = !node.is_pure() && schema->decompose != nullptr;
    return schema->create_state != nullptr || may_hide_state || std::ranges::any_of(node.attrs(), [](AttrView attr) {
             return attr.type() == FRL_ATTR_GRAPH && may_keep_state(attr.as<Graph>());
           });
  });
}

/// Lets a run write its outputs straight into ONNX Runtime's tensors.
struct OutputTensors {
  static frl_error* provide(void* self, int64_t index, const frl_type* type, frl_array** out_array) {
    return guard([&] {
      auto& [context, call, slots, provided] = *static_cast<OutputTensors*>(self);
      const Ort::ConstValue tensor(call.GetOutput(slots[index], type->dims, type->rank));
      Array array = borrow(context, tensor, 0);
      if (array.dtype() != DType{type->dtype}) return;  // Copying the output will report it.
      provided[index] = *out_array = array.release();
    });
  }

  const Context& context;
  Ort::KernelContext call;
  std::span<const size_t> slots;
  std::vector<frl_array*> provided;
};

}  // namespace

Kernel::Kernel(const Graph& graph, Slots slots, const CompileOptions& options)
    : context_(graph.context()), op_(compile(graph, options)), slots_(std::move(slots)) {
  if (may_keep_state(op_.graph())) state_ = op_.create_state();
}

std::unique_ptr<Kernel> Kernel::create(const Op& op, Ort::ConstKernelInfo node) {
  Slots slots;
  const GraphBuilder graph(op.context);
  Values inputs(node.GetInputCount());
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (node.GetInputName(slot).empty()) continue;
    int is_constant = 0;
    const Ort::ConstValue constant = node.GetTensorConstantInput(slot, &is_constant);
    if (is_constant != 0) {
      // So that the op can pack its weights. The session keeps the tensor for as long as it can run.
      inputs[slot] = graph.constant(borrow(op.context, constant));
    } else {
      // Without its shape, which a model may declare wrongly and still run.
      const auto dtype = static_cast<DType>(node.GetInputTypeInfo(slot).GetTensorTypeAndShapeInfo().GetElementType());
      inputs[slot] = graph.add_input(concat("input ", slot), Type(dtype));
      slots.inputs.push_back(slot);
    }
  }

  NodeDesc desc = op.node(read_attrs(op, node), {});
  desc.name = node.GetNodeName();
  for (size_t slot = 0; slot < node.GetOutputCount(); ++slot) {
    desc.output_names.push_back(node.GetOutputName(slot));
    if (!desc.output_names.back().empty()) slots.outputs.push_back(slot);
  }
  const Node added = graph.add_node(desc, inputs);
  for (const size_t slot : slots.outputs) graph.add_output(added.output(static_cast<int64_t>(slot)));
  return std::make_unique<Kernel>(graph.finish(), std::move(slots));
}

void Kernel::run(Ort::KernelContext call, frl_run_options options) {
  std::vector<Array> inputs, outputs(slots_.outputs.size());
  inputs.reserve(slots_.inputs.size());
  for (const size_t slot : slots_.inputs) inputs.push_back(borrow(context_, call.GetInput(slot)));

  OutputTensors tensors{context_, call, slots_.outputs, std::vector<frl_array*>(outputs.size())};
  options.provide_output = OutputTensors::provide;
  options.provide_data = &tensors;
  options.state = state_.get();
  {
    const auto lock = state_ ? std::unique_lock(state_mutex_) : std::unique_lock<std::mutex>();
    op_.run_into(inputs, outputs, options);
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    const Array& output = outputs[i];
    if (output.get() == tensors.provided[i]) continue;
    require(output.kind() == Kind::dense, "an output is ", output.type(), ", but ONNX Runtime takes only dense arrays");
    copy_into(call.GetOutput(slots_.outputs[i], output.dims().data(), output.rank()), output);
  }
}

}  // namespace ferrule::ort
