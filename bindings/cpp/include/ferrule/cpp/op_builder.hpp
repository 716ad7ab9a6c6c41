/// Declaring an operator.
#pragma once

#include <ferrule/cpp/builder.hpp>
#include <ferrule/cpp/elementwise.hpp>
#include <ferrule/cpp/quantized.hpp>
#include <ferrule/cpp/sample.hpp>

namespace ferrule {

/// What a port accepts. By default that is a dense array of any of `kNumbersAndBool`.
struct Accepts {
  constexpr Accepts(DTypes dtypes = {}, Kinds kinds = {}, int32_t group = 0)
      : dtypes(dtypes), kinds(kinds), group(group) {}
  constexpr Accepts(DType dtype, Kinds kinds = {}) : Accepts(DTypes(dtype), kinds) {}

  /// The same dtypes and group, in other kinds.
  constexpr Accepts as(Kinds other) const { return {dtypes, other, group}; }

  DTypes dtypes;
  Kinds kinds;
  int32_t group;
};

/// For ports that all have the same one of `dtypes`, like ONNX's T. A second such set takes another `group`.
constexpr Accepts same(DTypes dtypes, int32_t group = 1) { return {dtypes, {}, group}; }

/// See `frl_kernel_desc`.
struct KernelOptions {
  DTypes dtypes;
  Kinds kinds;
  uint64_t in_place = 0;
  int32_t priority = 0;
  std::string device;
  uint64_t host_inputs = 0;
  uint64_t flags = 0;
  std::function<bool(Node)> accepts;
  uint64_t growing_inputs = 0;
};

class OpBuilder final : public detail::Fluent<OpBuilder> {
 public:
  OpBuilder(std::string domain, std::string name) : Fluent(std::move(name)), domain_(std::move(domain)) {}

  OpBuilder& version(int64_t since) {
    version_ = since;
    return *this;
  }

  // Traits: see FRL_OP_*.
  OpBuilder& pure() { return flags(FRL_OP_PURE); }
  OpBuilder& view() { return flags(FRL_OP_PURE | FRL_OP_VIEW); }
  OpBuilder& random() { return flags(FRL_OP_RANDOM); }
  OpBuilder& commutative() { return flags(FRL_OP_COMMUTATIVE); }
  OpBuilder& partial_types() { return flags(FRL_OP_PARTIAL_TYPES); }

  /// `flags` are FRL_PORT_*.
  OpBuilder& input(std::string name, Accepts accepts = {}, uint64_t flags = 0) {
    inputs_.push_back({std::move(name), accepts, flags});
    return *this;
  }
  OpBuilder& output(std::string name, Accepts accepts = {}, uint64_t flags = 0) {
    outputs_.push_back({std::move(name), accepts, flags});
    return *this;
  }
  OpBuilder& optional_input(std::string name, Accepts accepts = {}) {
    return input(std::move(name), accepts, FRL_PORT_OPTIONAL);
  }
  OpBuilder& variadic_input(std::string name, Accepts accepts = {}) {
    return input(std::move(name), accepts, FRL_PORT_VARIADIC);
  }
  OpBuilder& optional_output(std::string name, Accepts accepts = {}) {
    return output(std::move(name), accepts, FRL_PORT_OPTIONAL);
  }
  OpBuilder& variadic_output(std::string name, Accepts accepts = {}) {
    return output(std::move(name), accepts, FRL_PORT_VARIADIC);
  }
  /// An output that is the declared input `input` after the kernel has changed it, and has that input's type.
  OpBuilder& mutated_output(std::string name, int64_t input) {
    const Port& source = inputs_.at(input);
    outputs_.push_back({std::move(name), source.accepts, source.flags | FRL_PORT_MUTATES, input});
    return *this;
  }

  /// An attribute with a default, whose C++ type gives its type.
  template <class T>
  OpBuilder& attr(std::string_view name, T fallback, std::string_view doc = {}) {
    return declare({name, std::move(fallback)}, doc);
  }
  template <class T>
  OpBuilder& required_attr(std::string_view name, std::string_view doc = {}) {
    return declare({name, attr_type_of<T>, FRL_ATTR_REQUIRED}, doc);
  }
  template <class T>
  OpBuilder& optional_attr(std::string_view name, std::string_view doc = {}) {
    return declare({name, attr_type_of<T>, FRL_ATTR_OPTIONAL}, doc);
  }

  OpBuilder& infer(std::function<void(Infer&)> function) {
    infer_ = std::move(function);
    return *this;
  }

  /// Adds a kernel. `function` takes a `Call&`, or else a `Prepare&` and returns or sets what takes the `Call&`. With
  /// element types listed, the kernel is for those dtypes, and `function` may be a template of the element type.
  template <class... Ts, class Function>
  OpBuilder& kernel(Function function, KernelOptions options = {}) {
    if constexpr (sizeof...(Ts) > 0) options.dtypes = dtypes_of<Ts...>;
    return add_kernel(std::move(options), [function](Prepare& prepare) {
      if constexpr (std::invocable<const Function&, Call&>) {
        prepare.run(function);
      } else if constexpr (std::invocable<const Function&, Prepare&>) {
        take_runner(prepare, [&] { return function(prepare); });
      } else {
        dispatch<Ts...>(kernel_dtype(prepare.node()), [&]<class T> { prepare_typed<T>(function, prepare); });
      }
    });
  }

  /// Makes this a pure op that maps each element by `function`, whose arguments are the inputs, broadcast, and then the
  /// attributes. It declares the ports, so attributes come before it.
  template <class... Ts, class Function>
  OpBuilder& elementwise(Function function) {
    const int64_t arguments = std::max({detail::arity<Function, Ts>()...});
    const int64_t count = arguments - std::ssize(attrs_);
    require(count > 0, name_, " has ", attrs_.size(), " attributes, but its function takes only ", arguments,
            " arguments");
    for (int64_t i = 0; i < count; ++i) input(count == 1 ? "X" : concat("X", i), same(dtypes_of<Ts...>));
    output("Y", same(dtypes_of<Ts...>)).pure().infer(detail::infer_elementwise);
    const auto bind = [function](Node node) {
      return dispatch<Ts...>(node.input().dtype(), [&]<class T> { return detail::map_tile<T>(function, node); });
    };
    const auto prepare = [bind](Prepare& prepare) { detail::prepare_tiled(prepare, bind(prepare.node())); };
    return tile(bind).template kernel<Ts...>(prepare, {.in_place = FRL_BIT(count) - 1});
  }

  /// Lets a pure op that has a kernel join fused elementwise loops. `bind(Node)` returns a Tile, false to decline.
  [[gnu::visibility("hidden")]] OpBuilder& tile(std::function<Tile(Node)> bind) {
    static constexpr frl_elementwise_v1 kTable{sizeof kTable, call_bind};
    if (!bind_)
      interfaces_.push_back({sizeof(frl_interface), FRL_ELEMENTWISE_V1, &kTable, static_cast<Builder*>(this)});
    bind_ = std::move(bind);
    return *this;
  }

  /// Lets a pure elementwise op run on CUDA, fused with its neighbours. See `frl_cuda_expression_v1`.
  OpBuilder& cuda(std::string expression) {
    if (cuda_.expression == nullptr) offer(FRL_CUDA_EXPRESSION_V1, &cuda_);
    cuda_.expression = (cuda_text_ = std::move(expression)).c_str();
    return *this;
  }

#if FRL_TARGET_ABI >= 2
  /// Lets a pure op work on quantised inputs. `form(QuantizedForm&)` returns a Value or Values, as `on_bytes` does.
  template <class Function>
  [[gnu::visibility("hidden")]] OpBuilder& quantized(Function form) {
    const auto expand = [](void* function, const frl_quantized_form* raw) {
      return guard([&] {
        QuantizedForm request(raw);
        deliver(Values{(*static_cast<const Function*>(function))(request)}, raw->outputs, request.output_count());
      });
    };
    static constexpr frl_quantized_v1 kTable{sizeof kTable, expand};
    quantized_ = std::make_shared<Function>(std::move(form));
    std::erase_if(interfaces_, [](const frl_interface& old) { return old.name == std::string_view(FRL_QUANTIZED_V1); });
    interfaces_.push_back({sizeof(frl_interface), FRL_QUANTIZED_V1, &kTable, quantized_.get()});
    return *this;
  }
#endif

  /// `rule(Gradient&)` returns a Value or Values.
  template <class Function>
  OpBuilder& gradient(Function rule) {
    gradient_ = [rule](Gradient& gradient) { return Values{rule(gradient)}; };
    return *this;
  }

  /// `expand(Decomposition&)` returns a Value or Values.
  template <class Function>
  OpBuilder& decompose(Function expand) {
    decompose_ = [expand](Decomposition& decomposition) { return Values{expand(decomposition)}; };
    return *this;
  }

  /// Keeps what `create(Node)` returns between calls, for `Call::state`. Cloning a state handle copies it.
  template <class Function>
  OpBuilder& state(Function create) {
    using State = std::invoke_result_t<Function&, Node>;
    create_state_ = [create](Node node, const void* source) -> void* {
      return source != nullptr ? new State(*static_cast<const State*>(source)) : new State(create(node));
    };
    destroy_state_ = [](void*, void* state) { detail::destroy<State>(state); };
    return *this;
  }

  /// Offers a named, versioned interface, whose `table` must be static.
  OpBuilder& offer(const char* name, const void* table) {
    interfaces_.push_back({.struct_size = sizeof(frl_interface), .name = name, .table = table});
    return *this;
  }

  /// Valid inputs and attributes, for the checker and the docs.
  OpBuilder& example(std::vector<Sample> inputs, Attrs attrs = {}, int64_t output_count = 0) {
    return example(
        [this, inputs = std::move(inputs), attrs = std::move(attrs), output_count](Editor& editor, uint64_t seed) {
          Values values;
          for (const Sample& sample : inputs) values.push_back(sample.add_to(editor, seed));
          const std::string op = domain_.empty() ? name_ : concat(domain_, "::", name_);
          editor.add_node({.op = op, .attrs = attrs, .output_count = output_count, .version = version_}, values);
        });
  }
  /// The same from `generate(Editor&, uint64_t seed)`, which adds one node of the op on constants.
  template <std::invocable<Editor&, uint64_t> Function>
  OpBuilder& example(Function generate) {
    examples_.emplace_back(std::move(generate));
    return *this;
  }

  void hand_over(frl_registrar* registrar) override {
    std::unique_ptr<Builder> owner(this);
    const std::vector<frl_port> inputs = describe_ports(inputs_);
    const std::vector<frl_port> outputs = describe_ports(outputs_);
    std::vector<frl_kernel_desc> kernels;
    kernels.reserve(kernels_.size());
    for (Kernel& kernel : kernels_) kernels.push_back(kernel.describe());
    const auto input_list = detail::addresses(inputs);
    const auto output_list = detail::addresses(outputs);
    const auto kernel_list = detail::addresses(kernels);
    const auto interface_list = detail::addresses(interfaces_);
    const auto attr_list = detail::unwrap(attrs_);

    auto desc = describe<frl_op_desc>();
    desc.domain = domain_.c_str();
    desc.version = version_;
    desc.inputs = input_list.data(), desc.input_count = std::ssize(input_list);
    desc.outputs = output_list.data(), desc.output_count = std::ssize(output_list);
    desc.attrs = attr_list.data(), desc.attr_count = std::ssize(attr_list);
    desc.kernels = kernel_list.data(), desc.kernel_count = std::ssize(kernel_list);
    desc.interfaces = interface_list.data(), desc.interface_count = std::ssize(interface_list);
    desc.example = make_example, desc.example_count = std::ssize(examples_);
    if (infer_) desc.infer = call_infer;
    if (gradient_) desc.gradient = call_gradient;
    if (decompose_) desc.decompose = call_decompose;
    if (create_state_) desc.create_state = call_create_state, desc.destroy_state = destroy_state_;
    desc.user_data = owner.release();
    check(api().registrar_add_op(registrar, &desc));
  }

 private:
  struct Port {
    std::string name;
    Accepts accepts;
    uint64_t flags = 0;
    int64_t mutated_input = 0;
  };

  struct Kernel {
    frl_kernel_desc describe() {
      const auto call_prepare = [](void* kernel, frl_prepare* raw) {
        return guard([&] {
          Prepare prepare(raw);
          static_cast<Kernel*>(kernel)->prepare(prepare);
        });
      };
      const auto call_accepts = [](void* kernel, const frl_node* node, int32_t* accepted) {
        return guard([&] { *accepted = static_cast<Kernel*>(kernel)->options.accepts(Node(node)); });
      };
      return {.struct_size = sizeof(frl_kernel_desc),
              .prepare = call_prepare,
              .accepts = options.accepts ? +call_accepts : nullptr,
              .device = detail::or_null(options.device),
              .dtypes = options.dtypes.mask,
              .kinds = options.kinds.mask,
              .in_place = options.in_place,
              .host_inputs = options.host_inputs,
              .growing_inputs = options.growing_inputs,
              .priority = options.priority,
              .flags = options.flags,
              .user_data = this};
    }

    KernelOptions options;
    std::function<void(Prepare&)> prepare;
  };

  OpBuilder& add_kernel(KernelOptions options, std::function<void(Prepare&)> prepare) {
    kernels_.push_back({std::move(options), std::move(prepare)});
    return *this;
  }

  static DType kernel_dtype(Node node) { return (node.input() ? node.input() : node.output()).dtype(); }

  template <class Make>
  static void take_runner(Prepare& prepare, Make make) {
    if constexpr (std::is_void_v<decltype(make())>) {
      make();
    } else {
      prepare.run(make());
    }
  }

  template <class T, class Function>
  static void prepare_typed(const Function& function, Prepare& prepare) {
    if constexpr (requires(Call& call) { function.template operator()<T>(call); }) {
      prepare.run([function](Call& call) { function.template operator()<T>(call); });
    } else {
      take_runner(prepare, [&] { return function.template operator()<T>(prepare); });
    }
  }

  static std::vector<frl_port> describe_ports(const std::vector<Port>& ports) {
    std::vector<frl_port> result;
    result.reserve(ports.size());
    for (const auto& [name, accepts, flags, mutated_input] : ports) {
      result.push_back({sizeof(frl_port), name.c_str(), accepts.dtypes.mask, accepts.kinds.mask, accepts.group, flags,
                        mutated_input});
    }
    return result;
  }

  static void deliver(const Values& values, const frl_value** slots, int64_t count) {
    for (int64_t i = 0; i < std::min(count, std::ssize(values)); ++i) slots[i] = values[i].get();
  }

  static frl_error* call_infer(void* op, frl_infer* raw) {
    return guard([&] {
      Infer infer(raw);
      self<OpBuilder>(op).infer_(infer);
    });
  }

  static frl_error* call_gradient(void* op, const frl_gradient* raw) {
    return guard([&] {
      Gradient gradient(raw);
      deliver(self<OpBuilder>(op).gradient_(gradient), raw->input_grads, gradient.input_count());
    });
  }

  static frl_error* call_decompose(void* op, const frl_decomposition* raw) {
    return guard([&] {
      Decomposition decomposition(raw->editor, raw->node);
      deliver(self<OpBuilder>(op).decompose_(decomposition), raw->outputs, decomposition.output_count());
    });
  }

  static frl_error* call_bind(void* op, const frl_node* node, frl_tile* tile) {
    return guard([&] { self<OpBuilder>(op).bind_(Node(node)).hand_over(*tile); });
  }

  static frl_error* call_create_state(void* op, const frl_node* node, const void* source, void** state) {
    return guard([&] { *state = self<OpBuilder>(op).create_state_(Node(node), source); });
  }

  std::string domain_;
  int64_t version_ = 0;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<Kernel> kernels_;
  std::vector<frl_interface> interfaces_;
  std::function<void(Infer&)> infer_;
  std::function<Values(Gradient&)> gradient_;
  std::function<Values(Decomposition&)> decompose_;
  std::function<Tile(Node)> bind_;
  std::shared_ptr<void> quantized_;
  std::string cuda_text_;
  frl_cuda_expression_v1 cuda_{sizeof cuda_};
  std::function<void*(Node, const void*)> create_state_;
  void (*destroy_state_)(void*, void*) = nullptr;
};

}  // namespace ferrule
