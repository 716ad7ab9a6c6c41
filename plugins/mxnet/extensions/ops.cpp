#include "extensions/ops.hpp"

#include <ferrule/loader.h>

#include <cstring>

namespace ferrule::mxnet {
namespace {

/// An internal interface whose `table` points to the ExtensionOp.
constexpr const char* kExtensionInterface = "ferrule.internal.mxnet_extension/1";

/// The SDK throws on any other dtype.
constexpr Accepts kTensor(dtypes_of<float, double, uint8_t, int8_t, int32_t, int64_t> | DType::float16,
                          Kind::dense | Kind::csr | Kind::row_sparse);

std::unique_ptr<OpBuilder> extension_schema(const std::string& name) {
  auto op = std::make_unique<OpBuilder>("mxnet", name);
  op->input("inputs", kTensor, FRL_PORT_VARIADIC | FRL_PORT_OPTIONAL)
      .variadic_output("outputs", kTensor)
      .attr("attrs", Strings(), "MXNet's attributes, each as KEY=VALUE.")
      .attr("seed", -1, "If not negative, it draws what it would after mx.random.seed(seed).")
      .random()
      .partial_types();
  return op;
}

Array sparse_zeros(const Context& context, const Type& type) {
  Ints dims = type.kind == Kind::csr ? Ints{0} : to_ints(type.shape);
  dims.at(0) = 0;
  std::vector<Array> parts{Array::create(context, type.dtype, dims), Array::create(context, DType::int64, {0})};
  const int64_t offsets = type.shape[0].value() + 1;
  if (type.kind == Kind::csr) parts.insert(parts.begin() + 1, Array::from(context, {offsets}, Ints(offsets)));
  return Array::compose(context, type, parts);
}

void register_library(frl_registrar* registrar, void* handle, const char* path) {
  const auto library = std::make_shared<Library>(handle);
  for (const OpCallbacks& callbacks : library->ops())
    std::make_shared<ExtensionOp>(library, callbacks)->declare(registrar);
  if (library->left_out().empty()) return;
  Context::share(detail::get<frl_context*>(api().registrar_get_context, registrar))
      .log(FRL_LOG_WARNING, concat("not loaded from the MXNet extension ", path, ": ", join(library->left_out())));
}

}  // namespace

/// The library's object for one stateful node, which was made for inputs of one signature.
struct ExtensionOp::Instance {
  ~Instance() {
    if (state != nullptr) library->destroy_state(state);
  }

  std::shared_ptr<Library> library;
  Ints signature;
  void* state = nullptr;
  int64_t ticket = 0;
};

/// What a state handle holds for a stateful node.
struct ExtensionOp::Slot {
  Slot() = default;
  Slot(const Slot& other) {
    if (other.instance) throw Error(FRL_ERROR_UNSUPPORTED, "the state of an MXNet extension's op cannot be cloned");
  }

  std::shared_ptr<Instance> instance;
};

/// What a plan knows of a node.
struct ExtensionOp::Step {
  Step(Prepare& prepare, size_t constant_version)
      : settings(prepare.attr<Strings>("attrs")), attrs(settings), seed(prepare.attr<int64_t>("seed")) {
    for (int64_t i = 0; i < prepare.input_count(); ++i) versions.push_back(prepare.constant(i) ? constant_version : 0);
    for (int64_t i = 0; i < prepare.output_count(); ++i) {
      require(prepare.has_output(i), "output ", i, " is left out");
      output_types.push_back(prepare.node().output(i).type());
      output_dims.push_back(prepare.output_dims(i));
    }
  }

  /// A kernel may keep what it derives from an input for as long as the input's address and version stay the same.
  Tensors inputs(const Call& call, int64_t count, size_t call_version) const {
    Tensors tensors;
    for (int64_t i = 0; i < count; ++i) tensors.add(call.input(i), versions[i] != 0 ? versions[i] : call_version);
    return tensors;
  }

  Settings settings;
  AttrArrays attrs;
  int64_t seed;
  Arity arity;
  std::vector<size_t> versions;
  std::vector<Type> output_types;
  std::vector<Ints> output_dims;
};

void ExtensionOp::declare(frl_registrar* registrar) {
  const auto self = shared_from_this();
  const auto kernel = [self](bool forward) {
    return [self, forward](Prepare& prepare) {
      const auto step = std::make_shared<Step>(prepare, ++self->last_version_);
      if (forward) step->arity = self->arity(step->settings, prepare.input_count());
      return [self, step, forward](Call& call) {
        forward ? self->run_forward(*step, call) : self->run_backward(*step, call);
      };
    };
  };
  auto forward = extension_schema(callbacks_.name);
  forward->doc("An op of an MXNet extension library.")
      .infer([self](Infer& infer) { self->infer_forward(infer); })
      .kernel(kernel(true), {.kinds = kTensor.kinds})
      .offer(kExtensionInterface, this);
  if (is_stateful()) forward->state([](Node) { return Slot(); });
  const bool has_backward = is_stateful() || callbacks_.backward != nullptr;
  if (has_backward) forward->gradient([this](Gradient& gradient) { return differentiate(gradient); });
  forward.release()->hand_over(registrar);
  if (!has_backward) return;

  auto backward = extension_schema(backward_name());
  backward->doc("Gives the gradient of each input, from those of the outputs, the inputs, the outputs and any ticket.")
      .infer([self](Infer& infer) {
        const int64_t inputs = infer.output_count(), rest = infer.input_count() - self->is_stateful() - inputs;
        const int64_t outputs = self->arity(Settings(infer.attr<Strings>("attrs")), inputs).outputs;
        require(rest == 2 * outputs, "it takes ", infer.input_count() - rest + 2 * outputs, " inputs");
        for (int64_t i = 0; i < inputs; ++i) infer.set_type(i, infer.type(outputs + i));
      })
      .kernel(kernel(false), {.kinds = kTensor.kinds});
  backward.release()->hand_over(registrar);
}

Values ExtensionOp::add_to(const Editor& editor, const SymbolNode& node, Values& inputs, int64_t seed) const {
  const auto [count, mutated] = arity(node.settings, inputs.size());
  if (seed >= 0) library_->restart_fixed_seed();
  const NodeDesc desc{.op = "mxnet::" + callbacks_.name,
                      .attrs = {{"attrs", node.settings.pairs()}, {"seed", seed}},
                      .output_count = count + std::ssize(mutated) + is_stateful(),
                      .name = node.name};
  Values outputs = editor.add_node(desc, inputs).outputs();
  for (size_t i = 0; i < mutated.size(); ++i) inputs[mutated[i]] = outputs[count + i];
  outputs.resize(count);
  return outputs;
}

/// The library can infer only concrete shapes, so those of a symbolic graph stay unknown until planning.
void ExtensionOp::infer_forward(Infer& infer) const {
  const Settings settings(infer.attr<Strings>("attrs"));
  const AttrArrays attrs(settings);
  const auto [count, mutated] = library_->arity(callbacks_, attrs, infer.input_count());
  const int64_t all = count + std::ssize(mutated);
  require(infer.output_count() == count || infer.output_count() == all || infer.output_count() == all + is_stateful(),
          "it has ", count, " outputs, not ", infer.output_count());

  std::vector<int> dtypes, kinds;
  std::vector<Ints> shapes;
  for (int64_t i = 0; i < infer.input_count(); ++i) {
    const Type type = infer.type(i);
    if (type.dtype == DType::unknown) return;
    dtypes.push_back(code_of(type.dtype)), kinds.push_back(code_of(type.kind));
    if (type.ranked && known(type.shape)) shapes.push_back(to_ints(type.shape));
  }
  const bool sized = shapes.size() == dtypes.size();
  dtypes = library_->infer_dtypes(callbacks_, attrs, dtypes, count);
  kinds = library_->infer_kinds(callbacks_, attrs, kinds, count);
  if (sized) shapes = library_->infer_shapes(callbacks_, attrs, shapes, count);
  for (int64_t i = 0; i < count; ++i) {
    const DType dtype = dtype_from_code(dtypes[i]);
    const Kind kind = kind_from_code(std::max(kinds[i], 0));
    infer.set_type(i, sized ? Type(dtype, to_shape(shapes[i]), kind) : Type(dtype, kind));
  }
  for (size_t i = 0; i < mutated.size(); ++i) {
    require(infer.type(mutated[i]).kind == Kind::dense, "it mutates input ", mutated[i], ", which is sparse");
    infer.set_type(count + i, infer.type(mutated[i]));
  }
  infer.set_type(all, {DType::int64, Shape()});
}

Values ExtensionOp::differentiate(Gradient& gradient) const {
  const auto [count, mutated] = arity(Settings(gradient.attr<Strings>("attrs")), gradient.input_count());
  const Values outputs = gradient.outputs();
  const bool complete = std::ssize(outputs) == count + std::ssize(mutated) + is_stateful();
  require(complete, "it needs the outputs for its mutated inputs and its state");
  Values arguments;
  for (int64_t i = 0; i < count; ++i) {
    const Value grad = gradient.output_grad(i);
    arguments.push_back(grad ? grad : apply("Expand", {gradient.scalar(0, outputs[i]), apply("Shape", {outputs[i]})}));
  }
  for (const Value input : gradient.inputs()) arguments.push_back(input);
  for (size_t i = 0; i < mutated.size(); ++i) arguments[count + mutated[i]] = outputs[count + i];
  arguments.insert(arguments.end(), outputs.begin(), outputs.begin() + count);
  if (is_stateful()) arguments.push_back(outputs.back());
  Values grads = gradient.op("mxnet::" + backward_name(), arguments, gradient.attrs().given(), gradient.input_count());
  for (const int input : mutated) grads[input] = {};  // As for MXNet's auxiliary states.
  return grads;
}

std::shared_ptr<ExtensionOp::Instance> ExtensionOp::instance_for(const Step& step, Tensors& inputs, Slot& slot) {
  Ints signature;
  for (size_t i = 0; i < inputs.dims.size(); ++i) {
    signature.insert(signature.end(), {inputs.dtypes[i], inputs.ranks[i]});
    signature.insert(signature.end(), inputs.dims[i], inputs.dims[i] + inputs.ranks[i]);
  }
  if (slot.instance && slot.instance->signature == signature) return slot.instance;
  const auto instance = std::make_shared<Instance>(library_, std::move(signature));
  instance->state = library_->create_state(callbacks_, step.attrs, inputs);
  instance->ticket = ++last_version_;
  const std::scoped_lock lock(mutex_);
  std::erase_if(instances_, [](const auto& entry) { return entry.second.expired(); });
  instances_[instance->ticket] = instance;
  return slot.instance = instance;
}

void ExtensionOp::run_forward(const Step& step, Call& call) {
  const auto& [count, mutated] = step.arity;
  const size_t version = ++last_version_;
  Tensors inputs = step.inputs(call, call.input_count(), version);
  std::vector<Array> unwanted;
  for (size_t i = 0; i < mutated.size(); ++i) {
    const View old = call.input(mutated[i]), next = call.output(count + i);
    if (next && old.size() > 0) std::memcpy(next.data(), old.data(), old.byte_size());
    inputs.data[mutated[i]] = next ? next.data() : unwanted.emplace_back(Array::from_view(call.context(), old)).data();
    inputs.versions[mutated[i]] = version;
  }
  const auto instance = is_stateful() ? instance_for(step, inputs, call.state<Slot>()) : nullptr;
  for (int64_t& ticket : call.out<int64_t>(count + std::ssize(mutated))) ticket = instance->ticket;
  run(step, true, instance ? instance->state : nullptr, inputs, count, call);
}

void ExtensionOp::run_backward(const Step& step, Call& call) {
  const int64_t count = call.input_count() - is_stateful();
  std::shared_ptr<Instance> instance;
  if (is_stateful()) {
    const auto ticket = call.input(count).span<const int64_t>();
    const std::scoped_lock lock(mutex_);
    if (ticket.size() == 1 && instances_.contains(ticket[0])) instance = instances_[ticket[0]].lock();
    require(instance != nullptr, "its last input is not the ticket of a forward node that has run");
  }
  // Gradients are zeroed first, because many kernels accumulate into them or never write that of a label.
  for (int64_t i = 0; i < call.output_count(); ++i) {
    const View grad = call.output(i);
    if (step.output_types[i].kind == Kind::dense && grad.size() > 0) std::memset(grad.data(), 0, grad.byte_size());
  }
  Tensors inputs = step.inputs(call, count, ++last_version_);
  run(step, false, instance ? instance->state : nullptr, inputs, call.output_count(), call);
}

void ExtensionOp::run(const Step& step, bool forward, void* state, Tensors& inputs, int64_t output_count, Call& call) {
  Tensors outputs;
  for (int64_t i = 0; i < output_count; ++i) {
    const Type& type = step.output_types[i];
    outputs.add(type, step.output_dims[i].data(), type.kind == Kind::dense ? call.output(i).data() : nullptr,
                ++last_version_);
  }
  Workspace workspace{call.context(), outputs};
  library_->compute(callbacks_, forward, step.attrs, state, inputs, outputs, workspace, call, step.seed);
  for (int64_t i = 0; i < output_count; ++i) {
    const Type& type = step.output_types[i];
    if (type.kind == Kind::dense) continue;
    const std::vector<Array>& parts = workspace.sparse_parts[i];
    call.set_output(
        i, parts.empty() ? sparse_zeros(workspace.context, type) : Array::compose(workspace.context, type, parts));
  }
}

std::map<std::string, const ExtensionOp*> extension_ops(const Catalog& catalog) {
  std::map<std::string, const ExtensionOp*> found;
  for (const frl_op_desc* op : catalog.ops()) {
    for (const frl_interface* offered : std::span(op->interfaces, op->interface_count)) {
      if (std::string_view(offered->name) == kExtensionInterface)
        found[op->name] = static_cast<const ExtensionOp*>(offered->table);
    }
  }
  return found;
}

void offer_extension_loader(Plugin& plugin) {
  static constexpr frl_loader_v1 kLoader{sizeof kLoader, "_opVersion",
                                         [](void*, void* library, const char* path, frl_registrar* registrar) {
                                           return guard([&] { register_library(registrar, library, path); });
                                         }};
  plugin.offer(FRL_LOADER_V1, &kLoader);
}

}  // namespace ferrule::mxnet
