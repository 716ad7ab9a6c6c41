#include "custom_op.hpp"

#include <bit>

#include "inference.hpp"
#include "kernel.hpp"

namespace ferrule::ort {
namespace {

/// What a custom op may declare: every dtype up to the 4-bit integers.
constexpr uint64_t kHostDTypes = FRL_BIT(FRL_DTYPE_INT4 + 1) - 1;

const CustomOp& self(const OrtCustomOp* op) { return *static_cast<const CustomOp*>(op); }

OrtCustomOpInputOutputCharacteristic presence(const frl_port& port) {
  if ((port.flags & FRL_PORT_VARIADIC) != 0) return INPUT_OUTPUT_VARIADIC;
  return (port.flags & FRL_PORT_OPTIONAL) != 0 ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
}

int fewest_values(const frl_port& variadic) { return (variadic.flags & FRL_PORT_OPTIONAL) != 0 ? 0 : 1; }

/// A variadic port whose values may differ in dtype gets none from ONNX Runtime's own inference.
int has_one_dtype(const frl_port& variadic) {
  return variadic.dtype_group != 0 || std::has_single_bit(variadic.dtypes);
}

}  // namespace

std::vector<CustomOp::GroupDTypes> CustomOp::variants(const frl_op_desc& schema) {
  const std::span inputs(schema.inputs, schema.input_count);
  std::map<int32_t, uint64_t> groups;
  for (const frl_port* output : std::span(schema.outputs, schema.output_count)) {
    const int32_t group = output->dtype_group;
    if (group == 0 || std::ranges::count(inputs, group, &frl_port::dtype_group) == 0) continue;
    if (const uint64_t dtypes = output->dtypes & kHostDTypes) groups[group] |= dtypes;
  }
  std::vector<GroupDTypes> choices(1);
  for (const auto& [group, dtypes] : groups) {
    for (const GroupDTypes& earlier : std::exchange(choices, {})) {
      for (uint64_t left = dtypes; left != 0; left &= left - 1) {
        choices.emplace_back(earlier)[group] = std::countr_zero(left);
      }
    }
  }
  return choices;
}

ONNXTensorElementDataType CustomOp::dtype_of(const frl_port& port) const {
  const auto chosen = dtypes_.find(port.dtype_group);
  const uint64_t dtypes = chosen != dtypes_.end() ? FRL_BIT(chosen->second) : port.dtypes & kHostDTypes;
  return static_cast<ONNXTensorElementDataType>(std::has_single_bit(dtypes) ? std::countr_zero(dtypes) : 0);
}

CustomOp::CustomOp(Op op, GroupDTypes dtypes) : OrtCustomOp{}, op_(std::move(op)), dtypes_(std::move(dtypes)) {
  using Raw = const OrtCustomOp*;
  static constexpr auto schema = [](Raw raw) -> const frl_op_desc& { return *self(raw).op_.schema; };
  static constexpr auto last_input = [](Raw raw) { return *schema(raw).inputs[schema(raw).input_count - 1]; };
  static constexpr auto last_output = [](Raw raw) { return *schema(raw).outputs[schema(raw).output_count - 1]; };

  version = ORT_API_VERSION;
  GetName = [](Raw raw) { return schema(raw).name; };
  GetStartVersion = [](Raw raw) { return static_cast<int>(schema(raw).version); };
  GetEndVersion = [](Raw) { return std::numeric_limits<int>::max(); };
  GetExecutionProviderType = [](Raw) -> const char* { return nullptr; };

  GetInputTypeCount = [](Raw raw) -> size_t { return schema(raw).input_count; };
  GetInputType = [](Raw raw, size_t i) { return self(raw).dtype_of(*schema(raw).inputs[i]); };
  GetInputCharacteristic = [](Raw raw, size_t i) { return presence(*schema(raw).inputs[i]); };
  GetInputMemoryType = [](Raw, size_t) { return OrtMemTypeDefault; };
  GetVariadicInputMinArity = [](Raw raw) { return fewest_values(last_input(raw)); };
  GetVariadicInputHomogeneity = [](Raw raw) { return has_one_dtype(last_input(raw)); };

  GetOutputTypeCount = [](Raw raw) -> size_t { return schema(raw).output_count; };
  GetOutputType = [](Raw raw, size_t i) { return self(raw).dtype_of(*schema(raw).outputs[i]); };
  // A required output with no dtype is refused unless just one input has none. Ferrule checks that it is there.
  GetOutputCharacteristic = [](Raw raw, size_t i) {
    return presence(*schema(raw).outputs[i]) == INPUT_OUTPUT_VARIADIC ? INPUT_OUTPUT_VARIADIC : INPUT_OUTPUT_OPTIONAL;
  };
  GetVariadicOutputMinArity = [](Raw raw) { return fewest_values(last_output(raw)); };
  GetVariadicOutputHomogeneity = [](Raw raw) { return has_one_dtype(last_output(raw)); };

  if (can_infer(op_)) {
    InferOutputShapeFn = [](Raw raw, OrtShapeInferContext* node) {
      return status_of([&] { infer(self(raw).op_, node); });
    };
  }
  CreateKernelV2 = [](Raw raw, const OrtApi*, const OrtKernelInfo* node, void** kernel) {
    return status_of([&] { *kernel = Kernel::create(self(raw).op_, Ort::ConstKernelInfo(node)).release(); });
  };
  KernelComputeV2 = [](void* kernel, OrtKernelContext* call) {
    return status_of([&] { static_cast<Kernel*>(kernel)->run(Ort::KernelContext(call)); });
  };
  KernelDestroy = detail::destroy<Kernel>;
}

}  // namespace ferrule::ort
