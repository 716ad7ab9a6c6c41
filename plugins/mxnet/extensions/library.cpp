#include "extensions/library.hpp"

#include <dlfcn.h>

#include <cstring>
#include <utility>

#include "catcher.hpp"

namespace ferrule::mxnet {
namespace {

/// Each ABI, with the MXNet releases that have it, as `initialize` takes them.
constexpr std::pair<int, int> kReleases[] = {{7, 10700}, {10, 10800}, {11, 10901}, {11, 20000}};
constexpr size_t kGeneratorCount = 1024;

using Texts = const char* const*;
using InferCodes = int(Callback, Texts, Texts, int, int*, int, int*, int);

/// The functions of one kind that an op has, by device.
struct PerDevice {
  Callback for_cpu() const {
    const auto place = std::find(devices, devices + count, std::string_view("cpu")) - devices;
    return place < count ? functions[place] : nullptr;
  }

  const char** devices = nullptr;
  Callback* functions = nullptr;
  int count = 0;
};

/// Shapes as inference takes them.
struct NarrowShapes {
  void add(std::span<const int64_t> shape) {
    require(std::ranges::all_of(shape, [](int64_t dim) { return std::in_range<unsigned>(dim); }), "the shape ", shape,
            " is too large for an MXNet extension");
    dims.push_back(storage.emplace_back(shape.begin(), shape.end()).data());
    ranks.push_back(std::ssize(shape));
  }

  std::vector<std::vector<unsigned>> storage;
  std::vector<unsigned*> dims;
  std::vector<int> ranks;
};

/// The state of the allocation callbacks. They cannot return a failure, so they store it here and unwind by throwing.
struct Allocator {
  template <class Body>
  static void serve(void* self, Body body) {
    auto& allocator = *static_cast<Allocator*>(self);
    allocator.error = guard([&] { body(allocator.workspace); });
    if (allocator.error != nullptr) ferrule_throw();
  }

  static void* scratch(void* self, int size) {
    void* memory = nullptr;
    serve(self, [&](Workspace& workspace) {
      memory = workspace.scratch.emplace_back(Array::create(workspace.context, DType::uint8, {size})).data();
    });
    return memory;
  }

  static void* gpu_scratch(void* self, int /*size*/) {
    serve(self, [](Workspace&) { fail("its CPU kernel asks for GPU memory"); });
    return nullptr;
  }

  static void sparse(void* self, int output, int count, int offset_count, void** data, void** indices, void** offsets) {
    serve(self, [&](Workspace& workspace) {
      const Tensors& outputs = workspace.outputs;
      require(0 <= output && output < std::ssize(outputs.kinds) && outputs.kinds[output] != code_of(Kind::dense),
              "it allocates output ", output, ", which is not a sparse one");
      const bool csr = outputs.kinds[output] == code_of(Kind::csr);
      Ints dims{count};
      if (!csr) dims.insert(dims.end(), outputs.dims[output] + 1, outputs.dims[output] + outputs.ranks[output]);
      std::vector<Array>& parts = workspace.sparse_parts[output] = {};
      const auto add = [&](DType dtype, const Ints& shape) {
        const Array& part = parts.emplace_back(Array::create(workspace.context, dtype, shape));
        return part.size() > 0 ? std::memset(part.data(), 0, part.byte_size()) : part.data();
      };
      *data = add(dtype_from_code(outputs.dtypes[output]), dims);
      if (csr) *offsets = add(DType::int64, {offset_count});
      *indices = add(DType::int64, {count});
    });
  }

  Workspace& workspace;
  frl_error* error = nullptr;
};

/// Calls a C function whose parameters have exactly the types of these arguments.
template <class... Args>
int call_with(void* function, Args... args) {
  return reinterpret_cast<int (*)(Args...)>(function)(args...);
}

}  // namespace

AttrArrays::AttrArrays(const Settings& settings) : count(std::ssize(settings.values)) {
  for (const auto& [key, value] : settings.values) keys.push_back(key.c_str()), values.push_back(value.c_str());
}

void Tensors::add(const Type& type, const int64_t* shape, void* elements, size_t version) {
  dims.push_back(shape), ranks.push_back(std::ssize(type.shape));
  dtypes.push_back(code_of(type.dtype)), kinds.push_back(code_of(type.kind));
  data.push_back(elements), versions.push_back(version);
  devices.push_back("cpu"), device_ids.push_back(0);
  indices.push_back(nullptr), index_counts.push_back(0);
  offsets.push_back(nullptr), offset_counts.push_back(0);
}

void Tensors::add(View view, size_t version) {
  add({view.dtype(), to_shape(view.dims()), view.kind()}, view.dims().data(), view.data(), version);
  if (view.kind() == Kind::dense) return;
  const std::vector<Array> parts = view.parts();
  data.back() = parts.front().data();
  indices.back() = parts.back().data(), index_counts.back() = parts.back().size();
  if (view.kind() == Kind::csr) offsets.back() = parts[1].data(), offset_counts.back() = parts[1].size();
}

template <class Function>
Function* Library::find(const char* symbol, bool required) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr && required) throw Error(FRL_ERROR_PLUGIN, concat("it does not export ", symbol));
  return reinterpret_cast<Function*>(address);
}

/// `body` returns the trampoline's status. The caller holds the mutex, or has the library to itself.
template <class Body>
void Library::invoke(const char* what, Body body) {
  int status = 0;
  auto run = [&] { status = body(); };
  char thrown[512];
  const bool returned =
      ferrule_try([](void* data) { (*static_cast<decltype(run)*>(data))(); }, &run, thrown, sizeof thrown);
  if (returned && status != 0) return;
  throw Error(FRL_ERROR_FAILED,
              concat("the extension's ", what, returned ? " failed" : concat(" threw: ", thrown), new_messages()));
}

std::string Library::new_messages() {
  const auto count = find<int()>("_msgSize", false);
  const auto get = find<void(int, const char**)>("_msgGet", false);
  Strings lines;
  while (count != nullptr && get != nullptr && messages_read_ < count()) {
    const char* message = "";
    get(messages_read_++, &message);
    lines.push_back(join(split(message, "\n"), " "));
  }
  return lines.empty() ? "" : ": " + join(lines, "; ");
}

Library::Library(void* handle) : handle_(handle), version_(find<int()>("_opVersion")()) {
  std::vector<int> releases;
  for (const auto& [abi, release] : kReleases) {
    if (abi == version_) releases.push_back(release);
  }
  if (releases.empty()) {
    throw Error(FRL_ERROR_UNSUPPORTED,
                concat("it is an MXNet extension of ABI ", version_, ", and Ferrule loads ABI 7 ",
                       "(MXNet 1.7), 10 (MXNet 1.8) and 11 (MXNet 1.9 and 2.0)"));
  }
  stateless_ = find<void>("_opCallFCompute");
  stateful_ = find<void>("_opCallFStatefulCompute");
  const auto initialize = find<int(int)>("initialize");
  invoke("initialize", [&] { return std::ranges::any_of(releases, initialize); });
  list_ops();
  list_graph_rewriters();
}

void Library::list_ops() {
  void* get = find<void>("_opRegGet");
  for (int index = 0, count = find<int()>("_opRegSize")(); index < count; ++index) {
    OpCallbacks op;
    const char* name = "";
    int holds_subgraph = 0;
    PerDevice forward, backward, state;
    invoke("list of ops", [&] {
      call_with(get, index, &name, &holds_subgraph, &forward.devices, &forward.functions, &forward.count,
                &backward.devices, &backward.functions, &backward.count, &state.devices, &state.functions, &state.count,
                &op.parse_attrs, &op.infer_type, &op.infer_storage, &op.infer_shape, &op.mutate_inputs);
      return true;
    });
    op.name = name;
    op.forward = forward.for_cpu(), op.backward = backward.for_cpu(), op.create_state = state.for_cpu();
    const int cpu_functions = (op.forward != nullptr) + (op.backward != nullptr) + (op.create_state != nullptr);
    if (holds_subgraph != 0) {
      left_out_.push_back("the subgraph op " + op.name);
    } else if (op.forward == nullptr && op.create_state == nullptr) {
      left_out_.push_back(concat("the op ", op.name, " (it has no CPU kernel)"));
    } else if (op.parse_attrs == nullptr || op.infer_type == nullptr || op.infer_shape == nullptr) {
      throw Error(FRL_ERROR_PLUGIN, concat("its op ", op.name, " lacks parseAttrs, inferType or inferShape"));
    } else {
      if (forward.count + backward.count + state.count > cpu_functions)
        left_out_.push_back("the GPU kernels of " + op.name);
      ops_.push_back(std::move(op));
    }
  }
}

void Library::list_graph_rewriters() {
  const char* name = "";
  Callback body = nullptr;
  for (int index = 0, count = find<int()>("_passRegSize")(); index < count; ++index) {
    find<void(int, Callback*, const char**)>("_passRegGet")(index, &body, &name);
    left_out_.push_back(concat("the pass ", name));
  }
  for (int index = 0, count = find<int()>("_partRegSize")(); index < count; ++index) {
    find<int(int, const char**)>("_partRegGetCount")(index, &name);
    left_out_.push_back(concat("the partitioner ", name));
  }
}

Arity Library::arity(const OpCallbacks& op, const AttrArrays& attrs, size_t input_count) {
  const std::scoped_lock lock(mutex_);
  Arity arity;
  int inputs = 0;
  const auto parse = find<int(Callback, Texts, Texts, int, int*, int*)>("_opCallParseAttrs");
  invoke("parseAttrs", [&] {
    return parse(op.parse_attrs, attrs.keys.data(), attrs.values.data(), attrs.count, &inputs, &arity.outputs);
  });
  require(std::cmp_equal(inputs, input_count), "it takes ", inputs, " inputs, not ", input_count);
  require(arity.outputs > 0, "it has ", arity.outputs, " outputs");
  if (op.mutate_inputs == nullptr) return arity;

  int* mutated = nullptr;
  int count = 0;
  const auto list = find<int(Callback, Texts, Texts, int, int**, int*)>("_opCallMutateInputs");
  invoke("mutateInputs",
         [&] { return list(op.mutate_inputs, attrs.keys.data(), attrs.values.data(), attrs.count, &mutated, &count); });
  arity.mutated.assign(mutated, mutated + count);
  find<void(void*)>("_opCallFree")(mutated);
  for (const int input : arity.mutated)
    require(0 <= input && input < inputs, "it mutates input ", input, " of ", inputs);
  return arity;
}

std::vector<int> Library::infer_dtypes(const OpCallbacks& op, const AttrArrays& attrs, const std::vector<int>& inputs,
                                       int count) {
  const std::scoped_lock lock(mutex_);
  std::vector<int> wanted = inputs, outputs(count, -1);
  const auto infer = find<InferCodes>("_opCallInferType");
  invoke("inferType", [&] {
    return infer(op.infer_type, attrs.keys.data(), attrs.values.data(), attrs.count, wanted.data(), std::ssize(wanted),
                 outputs.data(), count);
  });
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(wanted[i] == inputs[i], "input ", i, " is ", dtype_from_code(inputs[i]), ", but it needs ",
            dtype_from_code(wanted[i]));
  }
  return outputs;
}

std::vector<int> Library::infer_kinds(const OpCallbacks& op, const AttrArrays& attrs, std::vector<int> inputs,
                                      int count) {
  std::vector<int> outputs(count, code_of(Kind::dense));
  if (op.infer_storage == nullptr) {
    require(std::ranges::count(inputs, code_of(Kind::dense)) == inputs.size(), "it takes no sparse arrays");
    return outputs;
  }
  const std::scoped_lock lock(mutex_);
  const auto infer = find<InferCodes>("_opCallInferSType");
  invoke("inferSType", [&] {
    return infer(op.infer_storage, attrs.keys.data(), attrs.values.data(), attrs.count, inputs.data(),
                 std::ssize(inputs), outputs.data(), count);
  });
  return outputs;
}

std::vector<Ints> Library::infer_shapes(const OpCallbacks& op, const AttrArrays& attrs, const std::vector<Ints>& inputs,
                                        int count) {
  const std::scoped_lock lock(mutex_);
  NarrowShapes given;
  for (const Ints& shape : inputs) given.add(shape);
  unsigned **wanted_dims = nullptr, **output_dims = nullptr;
  int *wanted_ranks = nullptr, *output_ranks = nullptr;
  void* infer = find<void>("_opCallInferShape");
  invoke("inferShape", [&] {
    return call_with(infer, op.infer_shape, attrs.keys.data(), attrs.values.data(), attrs.count, given.dims.data(),
                     given.ranks.data(), static_cast<int>(inputs.size()), &wanted_dims, &wanted_ranks, &output_dims,
                     &output_ranks, count);
  });
  const auto take = [release = find<void(void*)>("_opCallFree")](unsigned** dims, int* ranks, size_t size) {
    std::vector<Ints> shapes(size);
    for (size_t i = 0; i < size; ++i) shapes[i].assign(dims[i], dims[i] + ranks[i]), release(dims[i]);
    release(dims), release(ranks);
    return shapes;
  };
  const std::vector<Ints> wanted = take(wanted_dims, wanted_ranks, inputs.size());
  std::vector<Ints> outputs = take(output_dims, output_ranks, count);
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(wanted[i] == inputs[i], "input ", i, " has the shape ", inputs[i], ", but it needs ", wanted[i]);
  }
  return outputs;
}

void* Library::create_state(const OpCallbacks& op, const AttrArrays& attrs, Tensors& inputs) {
  constexpr int64_t kMaxAbandonedStates = 4096;
  const std::scoped_lock lock(mutex_);
  if (abandoned_states_ >= kMaxAbandonedStates) {
    throw Error(FRL_ERROR_UNSUPPORTED,
                concat("a library of ABI ", version_, " cannot free the state of an op, and ", abandoned_states_,
                       " are lost already; run with one state handle for each input shape, or rebuild the library "
                       "with MXNet 1.9"));
  }
  NarrowShapes shapes;
  for (size_t i = 0; i < inputs.dims.size(); ++i) shapes.add({inputs.dims[i], static_cast<size_t>(inputs.ranks[i])});
  void* state = nullptr;
  void* create = find<void>("_opCallCreateOpState");
  invoke("createOpState", [&] {
    const auto call = [&](auto... rest) {
      return call_with(create, op.create_state, attrs.keys.data(), attrs.values.data(), attrs.count, rest..., &state);
    };
    const int status = version_ == 7 ? call()
                                     : call("cpu", 0, shapes.dims.data(), shapes.ranks.data(),
                                            static_cast<int>(shapes.dims.size()), inputs.dtypes.data());
    return status != 0 && state != nullptr;
  });
  return state;
}

void Library::destroy_state(void* state) noexcept {
  const std::scoped_lock lock(mutex_);
  if (const auto destroy = find<void(void*)>("_opCallDestroyOpState", false)) {
    destroy(state);
  } else {
    ++abandoned_states_;
  }
}

void Library::restart_fixed_seed() {
  const std::scoped_lock lock(mutex_);
  fixed_seed_ = -1;
}

/// If `seed` is not negative, the generators start as after `mx.random.seed(seed)` and continue from call to call.
/// Otherwise they follow the run's seed. Seeding takes a millisecond, so it is skipped for ops that never draw.
void Library::seed_generators(const OpCallbacks& op, const Call& call, int64_t seed) {
  constexpr uint32_t kSeedFactor = 127;
  const auto [draws, is_first_call] = draws_.try_emplace(&op, false);
  if (seed >= 0 ? seed == fixed_seed_ : !is_first_call && !draws->second) return;
  uint32_t first = static_cast<uint32_t>(seed) * kSeedFactor;
  if (seed < 0) call.random(0, {&first, 1});
  fixed_seed_ = seed;
  generators_.resize(kGeneratorCount);
  for (std::mt19937& generator : generators_) generator.seed(first++);
  fingerprint_ = fingerprint_generators();
}

/// Returns a checksum that changes when any generator is used. A draw changes a generator's position, in its last word,
/// or regenerates its state, which starts at its first word.
uint64_t Library::fingerprint_generators() const {
  uint64_t sum = 0;
  for (const std::mt19937& generator : generators_) {
    for (const size_t offset : {size_t{0}, sizeof generator - sizeof sum}) {
      uint64_t word = 0;
      std::memcpy(&word, reinterpret_cast<const char*>(&generator) + offset, sizeof word);
      sum += word;
    }
  }
  return sum;
}

void Library::compute(const OpCallbacks& op, bool forward, const AttrArrays& attrs, void* state, Tensors& in,
                      Tensors& out, Workspace& workspace, const Call& call, int64_t seed) {
  const std::scoped_lock lock(mutex_);
  seed_generators(op, call, seed);
  Allocator allocator{workspace};
  const auto run = [&](void* trampoline, auto... leading) {
    void* const none = nullptr;
    return call_with(trampoline, leading...,  //
                     in.dims.data(), in.ranks.data(), in.data.data(), in.dtypes.data(), in.versions.data(),
                     in.devices.data(), in.device_ids.data(), static_cast<int>(in.data.size()),  //
                     out.dims.data(), out.ranks.data(), out.data.data(), out.dtypes.data(), out.versions.data(),
                     out.devices.data(), out.device_ids.data(), static_cast<int>(out.data.size()),  //
                     Allocator::scratch, &allocator, Allocator::gpu_scratch, &allocator, /*stream*/ none,
                     Allocator::sparse, &allocator,  //
                     in.kinds.data(), out.kinds.data(), in.indices.data(), out.indices.data(), in.offsets.data(),
                     out.offsets.data(), in.index_counts.data(), out.index_counts.data(), in.offset_counts.data(),
                     out.offset_counts.data(), generators_.data(), /*GPU generators*/ none);
  };
  try {
    invoke(forward ? "forward kernel" : "backward kernel", [&] {
      if (state != nullptr) return run(stateful_, static_cast<int>(forward), state);
      return run(stateless_, forward ? op.forward : op.backward, attrs.keys.data(), attrs.values.data(), attrs.count);
    });
  } catch (const Error&) {
    if (allocator.error == nullptr) throw;
  }
  check(allocator.error);
  const uint64_t fingerprint = fingerprint_generators();
  draws_[&op] |= std::exchange(fingerprint_, fingerprint) != fingerprint;
}

}  // namespace ferrule::mxnet
