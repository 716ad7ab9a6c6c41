#include "kernel.hpp"

namespace ferrule::ort {
namespace {

/// How many signatures of inputs a kernel remembers.
constexpr int64_t kMaxSignatures = 32;

}  // namespace

Kernel::Kernel(const Op& op, Ort::ConstKernelInfo node) : context_(op.context) {
  const GraphBuilder graph(context_);
  Values inputs(node.GetInputCount());
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (node.GetInputName(slot).empty()) continue;
    int is_constant = 0;
    const Ort::ConstValue constant = node.GetTensorConstantInput(slot, &is_constant);
    if (is_constant != 0) {
      // So that the op can pack its weights. The session keeps the tensor for as long as it can run.
      inputs[slot] = graph.constant(borrow(context_, constant));
    } else {
      // Without its shape, which a model may declare wrongly and still run.
      const auto dtype = static_cast<DType>(node.GetInputTypeInfo(slot).GetTensorTypeAndShapeInfo().GetElementType());
      inputs[slot] = graph.add_input(concat("input ", slot), Type(dtype));
      input_slots_.push_back(slot);
    }
  }

  NodeDesc desc = op.node(read_attrs(op, node), {});
  desc.name = node.GetNodeName();
  for (size_t slot = 0; slot < node.GetOutputCount(); ++slot) {
    desc.output_names.push_back(node.GetOutputName(slot));
    if (!desc.output_names.back().empty()) output_slots_.push_back(slot);
  }
  const Node added = graph.add_node(desc, inputs);
  for (const size_t slot : output_slots_) graph.add_output(added.output(static_cast<int64_t>(slot)));

  graph_ = graph.finish();
  op_ = compile(graph_, {.max_plans = kMaxSignatures});
  const bool may_hide_state = !added.is_pure() && op.schema->decompose != nullptr;
  if (op.schema->create_state != nullptr || may_hide_state) state_ = op_.create_state();
}

std::shared_ptr<const Kernel::OutputDims> Kernel::output_dims(const std::vector<Array>& inputs) {
  Ints signature;
  for (const Array& input : inputs) {
    const auto dims = input.dims();
    signature.push_back(std::ssize(dims));
    signature.insert(signature.end(), dims.begin(), dims.end());
  }
  const std::scoped_lock lock(output_dims_mutex_);
  if (const auto found = output_dims_.find(signature); found != output_dims_.end()) return found->second;

  std::vector<Type> types;
  types.reserve(inputs.size());
  for (const Array& input : inputs) types.push_back(input.type());
  const Graph inferred = graph_.infer(types);
  auto dims = std::make_shared<OutputDims>();
  for (const Value output : inferred.outputs()) {
    const Type type = output.type();
    const bool plain = type.kind == Kind::dense && bits_of(type.dtype) > 0;
    dims->push_back(plain && type.ranked && known(type.shape) ? std::optional(to_ints(type.shape)) : std::nullopt);
  }
  if (std::ssize(output_dims_) == kMaxSignatures) output_dims_.clear();
  return output_dims_[signature] = dims;
}

void Kernel::run(Ort::KernelContext call) {
  std::vector<Array> inputs;
  inputs.reserve(input_slots_.size());
  for (const size_t slot : input_slots_) inputs.push_back(borrow(context_, call.GetInput(slot)));

  const std::shared_ptr<const OutputDims> planned = output_dims(inputs);
  std::vector<Array> outputs(output_slots_.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const std::optional<Ints>& dims = (*planned)[i]) {
      outputs[i] = borrow(context_, Ort::ConstValue(call.GetOutput(output_slots_[i], *dims)), 0);
    }
  }

  {
    const auto lock = state_ ? std::unique_lock(state_mutex_) : std::unique_lock<std::mutex>();
    op_.run_into(inputs, outputs, {.state = state_.get()});
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    if ((*planned)[i]) continue;
    const Array& output = outputs[i];
    require(output.kind() == Kind::dense, "an output is ", output.type(), ", but ONNX Runtime takes only dense arrays");
    copy_into(call.GetOutput(output_slots_[i], output.dims().data(), output.rank()), output);
  }
}

}  // namespace ferrule::ort
