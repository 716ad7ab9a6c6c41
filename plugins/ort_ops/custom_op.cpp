#include "custom_op.hpp"

#include <map>
#include <mutex>

namespace ferrule::ort_ops {
namespace {

constexpr DTypes kTensorDTypes = kNumbersAndBool | DType::string | DType::float8_e4m3fn | DType::float8_e4m3fnuz |
                                 DType::float8_e5m2 | DType::float8_e5m2fnuz | DType::int4 | DType::uint4;

/// The library's kernel for one node. Making it can take long, as for a tokenizer, so all of the node's plans share it.
class Instance {
 public:
  Instance(const Overload& overload, const Prepare& prepare)
      : op_(overload.op), info_(describe_node(overload, prepare)) {
    call_library([&]() -> OrtStatus* {
      if (op_->version >= kWithStatuses && op_->CreateKernelV2 != nullptr)
        return op_->CreateKernelV2(op_, &ort_api(), &info_, &kernel_);
      kernel_ = op_->CreateKernel(op_, &ort_api(), &info_);
      return nullptr;
    });
  }
  Instance(const Instance&) = delete;
  ~Instance() { op_->KernelDestroy(kernel_); }

  void run(const Call& call, std::span<const DType> output_dtypes) const {
    OrtKernelContext context{call, output_dtypes, info_.logger};
    context.inputs.resize(call.input_count());
    context.outputs.resize(call.output_count());
    for (int64_t i = 0; i < call.input_count(); ++i) {
      if (call.input(i)) context.inputs[i] = OrtValue::over(call.input(i));
    }
    call_library([&]() -> OrtStatus* {
      if (op_->version >= kWithStatuses && op_->KernelComputeV2 != nullptr)
        return op_->KernelComputeV2(kernel_, &context);
      op_->KernelCompute(kernel_, &context);
      return nullptr;
    });
    for (int64_t i = 0; i < call.output_count(); ++i) {
      const std::optional<OrtValue>& output = context.outputs[i];
      if (call.output(i) && !output) throw Error(FRL_ERROR_PLUGIN, concat("the kernel did not make output ", i));
      if (output && output->has_strings())
        call.set_output(i, Array::from_strings(call.context(), output->dims, output->strings));
    }
  }

 private:
  /// The sizes are left open, since they are those of only one plan.
  static OrtKernelInfo::Port describe_port(Value value) {
    if (!value) return {};
    const Type type = value.type();
    OrtKernelInfo::Port port{value.name(), {{type.dtype, type.ranked, Ints(type.shape.size(), -1)}}};
    if (const Array constant = value.constant()) {
      port.constant = OrtValue::over(constant);
      port.constant->owner = std::make_shared<Array>(constant);
      port.type.tensor.dims = port.constant->dims;
    }
    return port;
  }

  static OrtKernelInfo describe_node(const Overload& overload, const Prepare& prepare) {
    const Node node = prepare.node();
    OrtKernelInfo info{.name = node.name(),
                       .domain = node.info().domain,
                       .op = overload.name,
                       .version = static_cast<int>(overload.first_version),
                       .attrs = node.attrs().given(),
                       .logger = {prepare.get()->context}};
    std::ranges::transform(node.inputs(), std::back_inserter(info.inputs), describe_port);
    std::ranges::transform(node.outputs(), std::back_inserter(info.outputs), describe_port);
    return info;
  }

  const OrtCustomOp* op_;
  OrtKernelInfo info_;
  void* kernel_ = nullptr;
};

class CustomOp {
 public:
  explicit CustomOp(std::vector<Overload> overloads) : overloads_(std::move(overloads)) {}

  void infer(const Infer& infer) const {
    const auto is_typed = [](Value input) { return !input || input.dtype() != DType::unknown; };
    if (std::ranges::all_of(infer.node().inputs(), is_typed)) overload_for(infer.node()).infer(infer);
  }

  void prepare(const Prepare& prepare) {
    std::vector<DType> dtypes;
    for (const Value output : prepare.node().outputs()) dtypes.push_back(output ? output.dtype() : DType::unknown);
    prepare.run([instance = instance_for(prepare), dtypes](Call& call) { instance->run(call, dtypes); });
  }

 private:
  const Overload& overload_for(Node node) const {
    const auto found = std::ranges::find_if(overloads_, [&](const Overload& overload) { return overload.takes(node); });
    if (found != overloads_.end()) return *found;
    Strings dtypes;
    for (const Value input : node.inputs()) dtypes.push_back(input ? to_string(input.dtype()) : "none");
    fail("the library has no kernel for the inputs ", dtypes, " in version ", node.info().version, " of its domain");
  }

  /// Returns the kernel instance for this node. Plans of one node with the same constants share packed data, so a
  /// packed serial number identifies the plans that can share an instance.
  std::shared_ptr<const Instance> instance_for(const Prepare& prepare) {
    const Overload& overload = overload_for(prepare.node());
    frl_pack_desc pack{.struct_size = sizeof pack,
                       .variant = &overload - overloads_.data(),
                       .size = sizeof(uint64_t),
                       .user_data = &serials_};
    for (int64_t i = 0; i < std::min<int64_t>(prepare.input_count(), 64); ++i)
      pack.inputs |= prepare.constant(i) ? FRL_BIT(i) : 0;
    pack.fill = [](void* serials, void* memory) -> frl_error* {
      *static_cast<uint64_t*>(memory) = ++*static_cast<std::atomic<uint64_t>*>(serials);
      return nullptr;
    };
    const uint64_t serial =
        *static_cast<const uint64_t*>(detail::get<const void*>(api().prepare_pack, prepare.get(), &pack));

    std::unique_lock lock(mutex_);
    std::erase_if(instances_, [](const auto& entry) { return entry.second.expired(); });
    if (auto shared = instances_[serial].lock()) return shared;
    lock.unlock();
    auto made = std::make_shared<const Instance>(overload, prepare);
    lock.lock();
    instances_[serial] = made;
    return made;
  }

  std::vector<Overload> overloads_;
  std::atomic<uint64_t> serials_{0};
  std::mutex mutex_;
  std::map<uint64_t, std::weak_ptr<const Instance>> instances_;
};

/// Declares ports that allow what any overload does, through `declare(name, dtypes, flags)`.
template <class Declare>
void declare_ports(const std::vector<Overload>& overloads, std::vector<Overload::Port> Overload::* side,
                   const char* stem, Declare declare) {
  size_t count = 0;
  for (const Overload& overload : overloads) count = std::max(count, (overload.*side).size());
  for (size_t i = 0; i < count; ++i) {
    DTypes dtypes;
    uint64_t flags = 0;
    for (const Overload& overload : overloads) {
      const Overload::Port port =
          i < (overload.*side).size() ? (overload.*side)[i] : Overload::Port{DType::unknown, true, false};
      dtypes = dtypes | (api().dtype_name(static_cast<int32_t>(port.dtype)) != nullptr ? port.dtype : kTensorDTypes);
      if (port.is_optional || port.is_variadic) flags |= FRL_PORT_OPTIONAL;
      if (port.is_variadic && i + 1 == count) flags |= FRL_PORT_VARIADIC;
    }
    declare(concat(stem, i), dtypes, flags);
  }
}

}  // namespace

void register_op(frl_registrar* registrar, const std::string& domain, std::vector<Overload> overloads) {
  auto builder = std::make_unique<OpBuilder>(domain, overloads[0].name);
  declare_ports(overloads, &Overload::inputs, "input", [&](const auto&... port) { builder->input(port...); });
  declare_ports(overloads, &Overload::outputs, "output", [&](const auto&... port) { builder->output(port...); });
  // A library does not say what attributes an op has, or whether it is pure.
  const auto op = std::make_shared<CustomOp>(std::move(overloads));
  builder->doc("A custom op that was written for ONNX Runtime.")
      .version(1)
      .flags(FRL_OP_OPEN_ATTRS)
      .partial_types()
      .infer([op](Infer& infer) { op->infer(infer); })
      .kernel([op](Prepare& prepare) { op->prepare(prepare); });
  builder.release()->hand_over(registrar);
}

}  // namespace ferrule::ort_ops
