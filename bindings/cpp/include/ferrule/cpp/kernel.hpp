/// The arguments of a kernel's two phases.
#pragma once

#include <atomic>
#include <ferrule/cpp/graph.hpp>

namespace ferrule {

/// The argument of a kernel when it runs. It has the inputs and outputs of one node.
class Call {
 public:
  explicit Call(const frl_call* raw) : raw_(raw) {}

  /// The C struct.
  const frl_call* get() const { return raw_; }
  /// The context that the kernel runs in.
  Context context() const { return Context::share(raw_->context); }
  /// The most workers that `parallel_for` uses.
  int64_t threads() const { return raw_->threads; }
  /// The device's stream, on which the kernel queues its work. It is null on the CPU.
  void* stream() const { return raw_->stream; }

  /// How many inputs and outputs the node has.
  int64_t input_count() const { return raw_->input_count; }
  int64_t output_count() const { return raw_->output_count; }
  /// One input or output. The result is false if it is left out.
  View input(int64_t index = 0) const { return index < input_count() ? raw_->inputs[index] : nullptr; }
  View output(int64_t index = 0) const { return index < output_count() ? raw_->outputs[index] : nullptr; }

  /// The elements of an input, or an empty span if it is left out. It throws unless `T` is their type. An unsigned
  /// integer may also stand for the bits of any type of its width, and `std::byte` for any type at all.
  template <class T>
  std::span<const T> in(int64_t index = 0) const {
    return elements<const T>(input(index));
  }
  /// The elements of an output, under the same rules as `in`.
  template <class T>
  std::span<T> out(int64_t index = 0) const {
    return elements<T>(output(index));
  }

  /// The memory that `Prepare::scratch` asked for, aligned to 64 bytes.
  template <class T = std::byte>
  T* scratch() const {
    return static_cast<T*>(raw_->scratch);
  }
  /// The object that the function given to `OpBuilder::state` made for this node.
  template <class T>
  T& state() const {
    return *static_cast<T*>(raw_->state);
  }

  /// Allocates a dense output whose size depends on data.
  View allocate(int64_t index, DType dtype, const Ints& dims) const {
    check(api().call_allocate(raw_, index, static_cast<int32_t>(dtype), dims.data(), std::ssize(dims)));
    return output(index);
  }
  /// The same with the dtype of `T`. It returns the elements.
  template <class T>
  std::span<T> allocate(int64_t index, const Ints& dims) const {
    return elements<T>(allocate(index, dtype_of<T>, dims));
  }
  /// Allocates an output that is the input `input` made `length` long along `axis`. The kernel writes only the new
  /// elements. See `frl_call_extend`.
  View extend(int64_t index, int64_t input, int64_t axis, int64_t length) const {
    check(api().call_extend(raw_, index, input, axis, length));
    return output(index);
  }
  /// Gives an output as an array, which must not change later. An output that is made of parts is always given this
  /// way.
  void set_output(int64_t index, const Array& array) const { check(api().call_set_output(raw_, index, array.get())); }

  /// Calls `body(begin, end)` or `body(begin, end, worker)` over ranges that cover `count` items, at least `grain` to a
  /// thread. An exception from `body` is thrown again here.
  template <class Body>
  void parallel_for(int64_t count, int64_t grain, Body body) const {
    auto run = [&](int64_t begin, int64_t end, [[maybe_unused]] int32_t worker) {
      if constexpr (std::invocable<Body&, int64_t, int64_t>) {
        body(begin, end);
      } else {
        body(begin, end, worker);
      }
    };
    if (count <= 0) return;
    if (count <= grain || threads() == 1) return run(0, count, 0);

    struct Job {
      decltype(run)& body;
      std::atomic<frl_error*> error{nullptr};
    } job{run};
    const frl_task_fn task = [](void* data, int64_t begin, int64_t end, int32_t worker) {
      Job& job = *static_cast<Job*>(data);
      if (frl_error* error = guard([&] { job.body(begin, end, worker); }))
        api().error_release(job.error.exchange(error));
    };
    // A cancelled run may fail both here and in a task. Only one error is thrown, so the other is released.
    if (frl_error* error = api().call_parallel_for(raw_, count, grain, task, &job))
      api().error_release(job.error.exchange(error));
    check(job.error);
  }

  /// Fills `words` from position `first` of this call's random stream.
  void random(int64_t first, std::span<uint32_t> words) const {
    check(api().call_random(raw_, first, std::ssize(words), words.data()));
  }
  /// The seed and the sequence of that stream, for a device's kernel. See `frl_call_random_key`.
  std::pair<uint64_t, uint64_t> random_key() const {
    std::pair<uint64_t, uint64_t> key;
    check(api().call_random_key(raw_, &key.first, &key.second));
    return key;
  }
  /// Throws if the run has been cancelled or has timed out. A long kernel should call it now and then.
  void check_cancelled() const { check(api().call_check_cancelled(raw_)); }

  /// Runs a subgraph on this call's last `count` inputs, so that its outputs become the call's.
  void forward(frl_subgraph* subgraph, int64_t count) const {
    check(api().call_subgraph(raw_, subgraph, raw_->inputs + input_count() - count, count, nullptr, output_count()));
  }
  /// Runs a subgraph. An entry of `outputs` that holds an array is written in place, and an empty entry gets a new
  /// array.
  void run(frl_subgraph* subgraph, const std::vector<View>& inputs, std::vector<Array>& outputs) const {
    auto raw = detail::unwrap(outputs);
    check(api().call_subgraph(raw_, subgraph, detail::unwrap(inputs).data(), std::ssize(inputs), raw.data(),
                              std::ssize(raw)));
    for (size_t i = 0; i < raw.size(); ++i) {
      if (!outputs[i]) outputs[i] = Array::adopt(raw[i]);
    }
  }

 private:
  template <class T>
  static std::span<T> elements(View view) {
    if (!view) return {};
    if (!can_hold<std::remove_const_t<T>>(view.dtype()) || view.rank() < 0) [[unlikely]]
      refuse(view, sizeof(T));
    return {view.data<T>(), static_cast<size_t>(view.size())};
  }

  template <class T>
  static bool can_hold(DType dtype) {
    if constexpr (std::is_same_v<T, std::byte> || std::is_same_v<T, char>) return true;
    if constexpr (std::is_arithmetic_v<T>) {
      if (dtype == dtype_of<T>) return true;
      if (!std::is_unsigned_v<T> || std::is_same_v<T, bool>) return false;
    }
    return bytes_of(dtype, 1) == sizeof(T);
  }

  [[noreturn, gnu::cold, gnu::noinline]] static void refuse(View view, size_t width) {
    if (view.rank() < 0)
      throw Error(FRL_ERROR_PLUGIN,
                  "no inference has given the output a shape; give the op `infer`, or allocate the output");
    throw Error(FRL_ERROR_PLUGIN, concat("the kernel takes ", view.dtype(), " elements for another type, of ",
                                         width * 8, " bits; declare the dtypes that it has, as in kernel<float>"));
  }

  const frl_call* raw_;
};

/// The argument of a kernel when it is prepared, which happens once for each plan. Shapes are numbers by then, so the
/// kernel can choose a method, pack weights and ask for scratch memory.
class Prepare : public HasAttrs<Prepare> {
 public:
  explicit Prepare(frl_prepare* raw) : raw_(raw) {}

  /// The C struct.
  frl_prepare* get() const { return raw_; }
  /// The node that the kernel is for, and its attributes. They are valid only while the kernel is being prepared.
  Node node() const { return Node(raw_->node); }
  AttrList attrs() const { return node().attrs(); }
  /// The context that the kernel will run in.
  Context context() const { return Context::share(raw_->context); }
  /// The most workers that a call will have.
  int64_t threads() const { return raw_->threads; }

  /// How many inputs and outputs the node has.
  int64_t input_count() const { return node().input_count(); }
  int64_t output_count() const { return node().output_count(); }
  /// False for an optional input or output that is left out.
  bool has_input(int64_t index) const { return node().input(index) != Value(); }
  bool has_output(int64_t index) const { return node().output(index) != Value(); }

  /// The dtype and the dims of an input.
  DType dtype(int64_t input = 0) const { return node().input(input).dtype(); }
  Ints dims(int64_t input = 0) const { return dims_of(node().input(input)); }
  /// Whether an input's dims are numbers. That is false only for one of the kernel's `growing_inputs`.
  bool is_sized(int64_t input = 0) const { return known(node().input(input).shape()); }
  /// The number of elements of an input.
  int64_t size(int64_t input = 0) const { return product(dims(input)); }
  /// The dtype and the dims of an output. `output_dims` throws if the shape depends on data.
  DType output_dtype(int64_t output = 0) const { return node().output(output).dtype(); }
  Ints output_dims(int64_t output = 0) const { return dims_of(node().output(output)); }

  /// The contents of an input, or false if it is left out or may differ between the calls of this plan.
  Array constant(int64_t input) const { return has_input(input) ? node().input(input).constant() : Array(); }

  /// Asks for `count` elements of scratch memory.
  template <class T = std::byte>
  void scratch(int64_t count) const {
    raw_->scratch_size = product(Ints{count, sizeof(T)});
  }

  /// Tells the profiler how many multiply-adds one run does.
  void multiply_adds(double count) const { raw_->operations = 2 * count; }

  /// Packs weights: returns `count` elements that `fill(T*)` makes from the constant `inputs` alone. Plans share the
  /// result, so `variant` must tell apart whatever else the layout depends on.
  template <class T, class Fill>
  const T* pack(std::initializer_list<int> inputs, int64_t variant, int64_t count, Fill fill) const {
    return pack_as<T>({.variant = variant}, inputs, count, fill);
  }
#if FRL_TARGET_ABI >= 2
  /// The same, shared with other nodes that have these weights. `variant` must then cover the attributes too.
  template <class T, class Fill>
  const T* pack_for_any_node(std::initializer_list<int> inputs, int64_t variant, int64_t count, Fill fill) const {
    return pack_as<T>({.variant = variant, .flags = FRL_PACK_ANY_NODE}, inputs, count, fill);
  }
#endif

  /// Makes a subgraph ready for `Call::run` and `Call::forward`. The result lives as long as the plan.
  frl_subgraph* subgraph(const Graph& graph) const {
    return detail::get<frl_subgraph*>(api().prepare_subgraph, raw_, graph.get());
  }

  /// Sets what runs on each call: `runner(Call&)`, which threads share. Returning it from `prepare` does the same.
  template <class Runner>
  void run(Runner runner) const {
    auto owned = std::make_unique<Runner>(std::move(runner));
    if (raw_->destroy_data != nullptr) raw_->destroy_data(raw_->data);
    raw_->data = owned.release();
    raw_->destroy_data = detail::destroy<Runner>;
    raw_->run = [](void* runner, const frl_call* raw) {
      return guard([&] {
        Call call(raw);
        (*static_cast<const Runner*>(runner))(call);
      });
    };
  }

 private:
  template <class T, class Fill>
  const T* pack_as(frl_pack_desc desc, std::initializer_list<int> inputs, int64_t count, Fill& fill) const {
    desc.struct_size = sizeof desc;
    desc.size = product(Ints{count, sizeof(T)});
    for (const int input : inputs) desc.inputs |= FRL_BIT(input);
    desc.user_data = &fill;
    desc.fill = [](void* fill, void* memory) {
      return guard([&] { (*static_cast<Fill*>(fill))(static_cast<T*>(memory)); });
    };
    return static_cast<const T*>(detail::get<const void*>(api().prepare_pack, raw_, &desc));
  }

  static Ints dims_of(Value value) {
    const auto type = detail::get<frl_type>(api().value_get_type, value.get());
    const bool known =
        type.rank >= 0 && std::all_of(type.dims, type.dims + type.rank, [](auto dim) { return dim >= 0; });
    if (!known) fail("the shape of \"", value.name(), "\" depends on data");
    return {type.dims, type.dims + type.rank};
  }

  frl_prepare* raw_;
};

}  // namespace ferrule
