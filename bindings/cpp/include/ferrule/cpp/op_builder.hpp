/// Declaring an operator.
#pragma once

#include <ferrule/cpp/builder.hpp>
#include <ferrule/cpp/elementwise.hpp>
#include <ferrule/cpp/formula.hpp>
#include <ferrule/cpp/host_kernels.hpp>
#include <ferrule/cpp/layout.hpp>
#include <ferrule/cpp/quantized.hpp>
#include <ferrule/cpp/sample.hpp>
#include <ferrule/cpp/traits.hpp>

namespace ferrule {

/// What an input or output of an op accepts. By default that is a dense array of any of `kNumbersAndBool`.
struct Accepts {
  constexpr Accepts(DTypes dtypes = {}, Kinds kinds = {}, int32_t group = 0)
      : dtypes(dtypes), kinds(kinds), group(group) {}
  constexpr Accepts(DType dtype, Kinds kinds = {}) : Accepts(DTypes(dtype), kinds) {}

  /// The same dtypes and group, in other kinds.
  constexpr Accepts as(Kinds other) const { return {dtypes, other, group}; }

  /// The allowed dtypes and kinds. An empty set means the default.
  DTypes dtypes;
  Kinds kinds;
  /// Inputs and outputs that have the same group, unless it is 0, must have the same dtype.
  int32_t group;
};

/// For inputs and outputs that must all have the same one of `dtypes`, like ONNX's T. A second such set takes another
/// `group`.
constexpr Accepts same(DTypes dtypes, int32_t group = 1) { return {dtypes, {}, group}; }

/// Which nodes a kernel takes, and how it is called. See `frl_kernel_desc`.
struct KernelOptions {
  /// The dtypes that it takes as its first input. An empty set means all that the schema allows.
  DTypes dtypes;
  /// The kinds that it takes in any input. An empty set means dense.
  Kinds kinds;
  /// Bit `i` is set if output 0 may share the memory of input `i`.
  uint64_t in_place = 0;
  /// The kernel with the highest priority is tried first.
  int32_t priority = 0;
  /// The device that it runs on. An empty name means "cpu".
  std::string device;
  /// Bit `i` is set if a device's kernel wants input `i` in host memory.
  uint64_t host_inputs = 0;
  /// Any of FRL_KERNEL_*.
  uint64_t flags = 0;
  /// A further test of the node, whose dims may still be symbolic.
  std::function<bool(Node)> accepts;
  /// Bit `i` is set if one plan can serve every size of input `i`, as a KV cache needs.
  uint64_t growing_inputs = 0;
};

/// Declares an op. `Plugin::op` returns one, and its methods can be chained.
class OpBuilder final : public detail::Fluent<OpBuilder> {
 public:
  OpBuilder(std::string domain, std::string name) : Fluent(std::move(name)), domain_(std::move(domain)) {}

  /// Sets the first version of the op's domain that has this form of the op.
  OpBuilder& version(int64_t since) {
    version_ = since;
    return *this;
  }

  /// Says that equal inputs give equal outputs and nothing else happens, so nodes may be merged, folded or removed.
  OpBuilder& pure() { return flags(FRL_OP_PURE); }
  /// Says that the op is pure, and that output 0 is the bytes of input 0 under another shape. For dense arrays of
  /// numbers it then needs no kernel.
  OpBuilder& view() { return flags(FRL_OP_PURE | FRL_OP_VIEW); }
  /// Says that the kernel draws random numbers with `Call::random`.
  OpBuilder& random() { return flags(FRL_OP_RANDOM); }
  /// Says that swapping the two inputs changes nothing, so patterns match them in either order.
  OpBuilder& commutative() { return flags(FRL_OP_COMMUTATIVE); }
  /// Asks for `infer` and `decompose` to be called even while the dtype or rank of an input is unknown.
  OpBuilder& partial_types() { return flags(FRL_OP_PARTIAL_TYPES); }

  /// Declares the next input or output. `flags` are FRL_PORT_*.
  OpBuilder& input(std::string name, Accepts accepts = {}, uint64_t flags = 0) {
    inputs_.push_back({std::move(name), accepts, flags});
    return *this;
  }
  OpBuilder& output(std::string name, Accepts accepts = {}, uint64_t flags = 0) {
    outputs_.push_back({std::move(name), accepts, flags});
    return *this;
  }
  /// Declares an input that a node may leave out.
  OpBuilder& optional_input(std::string name, Accepts accepts = {}) {
    return input(std::move(name), accepts, FRL_PORT_OPTIONAL);
  }
  /// Declares a last input that stands for one or more values.
  OpBuilder& variadic_input(std::string name, Accepts accepts = {}) {
    return input(std::move(name), accepts, FRL_PORT_VARIADIC);
  }
  /// Declares an output that a node may leave out.
  OpBuilder& optional_output(std::string name, Accepts accepts = {}) {
    return output(std::move(name), accepts, FRL_PORT_OPTIONAL);
  }
  /// Declares a last output that stands for one or more values.
  OpBuilder& variadic_output(std::string name, Accepts accepts = {}) {
    return output(std::move(name), accepts, FRL_PORT_VARIADIC);
  }
  /// An output that is the declared input `input` after the kernel has changed it, and has that input's type.
  OpBuilder& mutated_output(std::string name, int64_t input) {
    const Port& source = inputs_.at(input);
    outputs_.push_back({std::move(name), source.accepts, source.flags | FRL_PORT_MUTATES, input});
    return *this;
  }

  /// Declares an attribute with a default, whose C++ type gives the attribute's type.
  template <class T>
  OpBuilder& attr(std::string_view name, T fallback, std::string_view doc = {}) {
    return declare_attr({name, std::move(fallback)}, doc);
  }
  /// Declares an attribute of type `T` that every node must have.
  template <class T>
  OpBuilder& required_attr(std::string_view name, std::string_view doc = {}) {
    return declare_attr({name, attr_type_of<T>, FRL_ATTR_REQUIRED}, doc);
  }
  /// Declares an attribute of type `T` that has no default, and that a node may leave out.
  template <class T>
  OpBuilder& optional_attr(std::string_view name, std::string_view doc = {}) {
    return declare_attr({name, attr_type_of<T>, FRL_ATTR_OPTIONAL}, doc);
  }

  /// Sets the shape inference. Without it, the decomposition is inferred, or else the kernel must allocate the outputs.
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

  /// Makes this a whole op of floats from a generic function, whose arguments are the inputs, broadcast, and then the
  /// attributes. It gets vector kernels, a tile, a CUDA expression, and a decomposition that gives it gradients. It
  /// declares the ports, so attributes come before it.
  template <class Formula>
  OpBuilder& formula(Formula function) {
    constexpr size_t kArguments = detail::arity<Formula, tracing::Term>();
    const tracing::Trace trace = tracing::Term::trace(function, std::make_index_sequence<kArguments>());
    map_elements(kFloats, kArguments, [function](Node node) {
      return detail::bind_for_dtype<float, double>(
          node, [&]<class T> { return detail::bind_loop<simd::FormulaLoop, T, kArguments>(function, node); });
    });
    Strings names;
    for (size_t i = 0; i < inputs_.size(); ++i) names.push_back(concat("x", i));
    for (const Attr& attr : attrs_) names.emplace_back(attr.name());
    return cuda(trace.cuda_expression(names)).decompose([trace](Decomposition& d) { return trace.decompose(d); });
  }

  /// The same from a function of numbers of the types `Ts`, for what a formula cannot say. It gets a kernel and a tile.
  /// With float it takes float16 and bfloat16 too.
  template <class... Ts, class Function>
  OpBuilder& elementwise(Function function) {
    constexpr DTypes kListed = dtypes_of<Ts...>;
    const DTypes dtypes = kListed.contains(DType::float32) ? kListed | detail::kHalfFloats : kListed;
    return map_elements(dtypes, std::max({detail::arity<Function, Ts>()...}), [function](Node node) {
      return detail::bind_for_dtype<Ts...>(node, [&]<class T> {
        return detail::bind_loop<simd::ScalarLoop, T, detail::arity<Function, T>()>(function, node);
      });
    });
  }

  /// Lets a pure op that has a kernel join fused elementwise loops. `bind(Node)` returns a Tile, false to decline.
  OpBuilder& tile(std::function<Tile(Node)> bind) {
    const auto call_bind = [](void* function, const frl_node* node, frl_tile* tile) {
      return guard([&] { (*static_cast<const decltype(bind)*>(function))(Node(node)).hand_over(*tile); });
    };
    return offer(detail::Offered::of(FRL_ELEMENTWISE_V1, frl_elementwise_v1{sizeof(frl_elementwise_v1), call_bind},
                                     std::move(bind)));
  }

  /// Lets a pure elementwise op run on CUDA, fused with its neighbours. See `frl_cuda_expression_v1`.
  OpBuilder& cuda(std::string expression) {
    const auto text = std::make_shared<std::string>(std::move(expression));
    return offer(detail::Offered::of(FRL_CUDA_EXPRESSION_V1,
                                     frl_cuda_expression_v1{sizeof(frl_cuda_expression_v1), text->c_str()}, text));
  }

#if FRL_TARGET_ABI >= 2
  /// Lets a pure op work on quantised inputs. `form(QuantizedForm&)` returns a Value or Values, as `on_bytes` does.
  template <class Function>
  OpBuilder& quantized(Function form) {
    return offer(detail::offer_quantized(std::move(form)));
  }

  /// Says that the kernel takes an `Epilogue`: for every float32 node, or for those that pass `accepts`.
  OpBuilder& hosts_epilogue(std::function<bool(Node)> accepts = {}) {
    return offer(detail::offer_epilogue(std::move(accepts)));
  }

  /// Asks for images as `[batch, spatial..., channels]`. Lowering then sets the attribute "channels_last", which this
  /// declares, and which the kernel must heed. `infer` and `decompose` go on seeing the usual order.
  OpBuilder& channels_last(ChannelsLastOptions options = {}) {
    const detail::ChannelsLastRules rules{std::move(options)};
    adapt_rules_ = [rules](OpBuilder& op) {
      op.declare({"channels_last", 0}, "Set by lowering: whether the images have their channels last.");
      if (op.infer_) op.infer_ = [rules, usual = op.infer_](Infer& infer) { rules.infer(infer, usual); };
      op.decompose_ = [rules, usual = op.decompose_](Decomposition& d) {
        return d.attr<bool>("channels_last") ? rules.decompose(d) : usual ? usual(d) : Values();
      };
      if (!op.gradient_) return;
      op.gradient_ = [usual = op.gradient_](Gradient& g) {
        require(!g.attr<bool>("channels_last"), "the gradient rule is for images whose channels come first");
        return usual(g);
      };
    };
    return offer(detail::offer_layout(rules.layout()));
  }

  /// The general form: `make_offer(const LayoutQuery&)` returns a LayoutOffer, and `rebuild(const LayoutChange&)` a
  /// Value or Values. See `frl_layout_v1`.
  template <class Function>
  OpBuilder& layout(std::function<LayoutOffer(const LayoutQuery&)> make_offer, Function rebuild) {
    return offer(detail::offer_layout(
        {std::move(make_offer), [rebuild](const LayoutChange& change) { return Values{rebuild(change)}; }}));
  }

  /// Lets the pass `mixed_precision` run the op in 16 bits.
  OpBuilder& precision(Precision precision) {
    return offer(detail::Offered::of(FRL_PRECISION_V1,
                                     frl_precision_v1{sizeof(frl_precision_v1), static_cast<int64_t>(precision)}));
  }

  /// Sets how the op behaves during training, as Dropout differs then. `form(TrainingForm&)` returns a Value or Values,
  /// and updates the inputs in the mask `statistics`.
  template <class Function>
  OpBuilder& training_form(Function form, uint64_t statistics = 0) {
    return offer(detail::offer_training([form](TrainingForm& request) { return Values{form(request)}; }, statistics));
  }

  /// Keeps constant folding away from the nodes that `keeps` accepts. See `frl_unfolded_v1`.
  OpBuilder& unfolded_inputs(std::function<bool(const Folding&)> keeps) {
    return offer(detail::offer_unfolded(std::move(keeps)));
  }
#endif

  /// Sets the gradient rule. `rule(Gradient&)` returns a Value or Values.
  template <class Function>
  OpBuilder& gradient(Function rule) {
    gradient_ = [rule](Gradient& gradient) { return Values{rule(gradient)}; };
    return *this;
  }

  /// Defines the op by other ops. `expand(Decomposition&)` returns a Value or Values. It is used where no kernel
  /// accepts a node, and in the place of a missing `infer` or `gradient`.
  template <class Function>
  OpBuilder& decompose(Function expand) {
    decompose_ = [expand = std::move(expand)](Decomposition& decomposition) { return Values{expand(decomposition)}; };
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
    interfaces_.push_back({{.struct_size = sizeof(frl_interface), .name = name, .table = table}});
    return *this;
  }

  /// Adds an example of valid inputs and attributes, for the checker and the docs.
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

  /// Registers the op. `Plugin` calls this, so your code does not.
  void hand_over(frl_registrar* registrar) override {
    std::unique_ptr<Builder> owner(this);
    if (adapt_rules_) adapt_rules_(*this);
    const std::vector<frl_port> inputs = describe_ports(inputs_);
    const std::vector<frl_port> outputs = describe_ports(outputs_);
    std::vector<frl_kernel_desc> kernels;
    kernels.reserve(kernels_.size());
    for (Kernel& kernel : kernels_) kernels.push_back(kernel.describe());
    const auto input_list = detail::addresses(inputs);
    const auto output_list = detail::addresses(outputs);
    const auto kernel_list = detail::addresses(kernels);
    std::vector<const frl_interface*> interface_list;
    interface_list.reserve(interfaces_.size());
    for (const detail::Offered& offered : interfaces_) interface_list.push_back(&offered.raw);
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

  OpBuilder& declare_attr(Attr attr, std::string_view doc) {
    require(!has_element_function_, name_, " declares its attribute \"", attr.name(),
            "\" too late: attributes come before formula or elementwise, which would take it for an input");
    return declare(std::move(attr), doc);
  }

  OpBuilder& add_kernel(KernelOptions options, std::function<void(Prepare&)> prepare) {
    kernels_.push_back({std::move(options), std::move(prepare)});
    return *this;
  }

  /// It takes the place of an earlier one of its name.
  OpBuilder& offer(detail::Offered offered) {
    std::erase_if(interfaces_,
                  [&](const detail::Offered& old) { return old.raw.name == std::string_view(offered.raw.name); });
    interfaces_.push_back(std::move(offered));
    return *this;
  }

  OpBuilder& map_elements(DTypes dtypes, int64_t arguments, const std::function<Tile(Node)>& bind) {
    has_element_function_ = true;
    const int64_t count = arguments - std::ssize(attrs_);
    require(count > 0, name_, " has ", attrs_.size(), " attributes, but its function takes only ", arguments,
            " arguments");
    for (int64_t i = 0; i < count; ++i) input(count == 1 ? "X" : concat("X", i), same(dtypes));
    output("Y", same(dtypes)).pure().infer(detail::infer_elementwise);
    const auto prepare = [bind](Prepare& prepare) { return detail::TiledKernel(prepare, bind(prepare.node())); };
    return tile(bind).kernel(prepare, {.dtypes = dtypes, .in_place = FRL_BIT(count) - 1});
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

  static frl_error* call_infer(void* op, frl_infer* raw) {
    return guard([&] {
      Infer infer(raw);
      self<OpBuilder>(op).infer_(infer);
    });
  }

  static frl_error* call_gradient(void* op, const frl_gradient* raw) {
    return guard([&] {
      Gradient gradient(raw);
      detail::deliver(self<OpBuilder>(op).gradient_(gradient), raw->input_grads, gradient.input_count());
    });
  }

  static frl_error* call_decompose(void* op, const frl_decomposition* raw) {
    return guard([&] {
      Decomposition decomposition(raw->editor, raw->node);
      detail::deliver(self<OpBuilder>(op).decompose_(decomposition), raw->outputs, decomposition.output_count());
    });
  }

  static frl_error* call_create_state(void* op, const frl_node* node, const void* source, void** state) {
    return guard([&] { *state = self<OpBuilder>(op).create_state_(Node(node), source); });
  }

  std::string domain_;
  int64_t version_ = 0;
  bool has_element_function_ = false;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<Kernel> kernels_;
  std::vector<detail::Offered> interfaces_;
  std::function<void(Infer&)> infer_;
  std::function<Values(Gradient&)> gradient_;
  std::function<Values(Decomposition&)> decompose_;
  std::function<void(OpBuilder&)> adapt_rules_;  // Runs once all else has been declared.
  std::function<void*(Node, const void*)> create_state_;
  void (*destroy_state_)(void*, void*) = nullptr;
};

}  // namespace ferrule
