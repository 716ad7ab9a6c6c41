/// A wrapper for the C functions that MXNet's SDK compiles into every extension library.
#pragma once

#include <mutex>
#include <random>

#include "settings.hpp"

namespace ferrule::mxnet {

/// A function of an op, which only the library's own trampolines can call.
using Callback = const void*;

struct OpCallbacks {
  std::string name;
  Callback parse_attrs = nullptr, infer_type = nullptr, infer_storage = nullptr, infer_shape = nullptr;
  Callback mutate_inputs = nullptr;
  Callback forward = nullptr, backward = nullptr, create_state = nullptr;  ///< For the CPU.
};

/// A node's attributes as the trampolines take them. It points into the settings.
struct AttrArrays {
  explicit AttrArrays(const Settings& settings);

  std::vector<const char*> keys, values;
  int count;
};

struct Arity {
  int outputs = 0;
  std::vector<int> mutated;  ///< The inputs that the op changes.
};

/// The inputs or the outputs of a kernel, as the trampolines take them: one array for each field.
struct Tensors {
  /// For a sparse output, the pointers stay null until the kernel allocates it.
  void add(const Type& type, const int64_t* shape, void* elements, size_t version);
  void add(View view, size_t version);

  std::vector<const int64_t*> dims;
  std::vector<int> ranks, dtypes, kinds, device_ids;
  std::vector<void*> data, indices, offsets;
  std::vector<int64_t> index_counts, offset_counts;
  std::vector<size_t> versions;
  std::vector<const char*> devices;
};

/// The memory that a kernel asks for while it runs.
struct Workspace {
  Context context;
  const Tensors& outputs;
  std::vector<Array> scratch;
  std::map<int64_t, std::vector<Array>> sparse_parts;  ///< By output, as `Array::compose` takes them.
};

/// MXNet runs a library's CPU kernels on one thread, so they may not be thread-safe, and all calls here are serialised.
/// A call that fails or throws becomes an error with the messages that the library left.
class Library {
 public:
  /// Checks the version, initialises the library and lists its ops.
  explicit Library(void* handle);

  const std::vector<OpCallbacks>& ops() const { return ops_; }
  /// Describes the parts of the library that Ferrule cannot use.
  const Strings& left_out() const { return left_out_; }

  Arity arity(const OpCallbacks& op, const AttrArrays& attrs, size_t input_count);
  /// These give the outputs' dtypes or kinds from those of the inputs, in MXNet's numbering.
  std::vector<int> infer_dtypes(const OpCallbacks& op, const AttrArrays& attrs, const std::vector<int>& inputs,
                                int count);
  std::vector<int> infer_kinds(const OpCallbacks& op, const AttrArrays& attrs, std::vector<int> inputs, int count);
  std::vector<Ints> infer_shapes(const OpCallbacks& op, const AttrArrays& attrs, const std::vector<Ints>& inputs,
                                 int count);

  void* create_state(const OpCallbacks& op, const AttrArrays& attrs, Tensors& inputs);
  /// Only ABI 11 can free a state. With older libraries it leaks, as it does in MXNet.
  void destroy_state(void* state) noexcept;

  /// Makes the next call that has a fixed seed start from it anew.
  void restart_fixed_seed();

  /// Runs a kernel, or a method of `state` if that is not null. See `seed_generators` for `seed`.
  void compute(const OpCallbacks& op, bool forward, const AttrArrays& attrs, void* state, Tensors& inputs,
               Tensors& outputs, Workspace& workspace, const Call& call, int64_t seed);

 private:
  template <class Function>
  Function* find(const char* symbol, bool required = true) const;
  template <class Body>
  void invoke(const char* what, Body body);
  std::string new_messages();
  void list_ops();
  void list_graph_rewriters();

  void seed_generators(const OpCallbacks& op, const Call& call, int64_t seed);
  uint64_t fingerprint_generators() const;

  void* handle_;
  int version_;
  std::vector<OpCallbacks> ops_;
  Strings left_out_;
  void *stateless_, *stateful_;

  std::mutex mutex_;
  int messages_read_ = 0;
  int64_t abandoned_states_ = 0;  // Those that are no longer used, and that the library has no function to free.
  std::vector<std::mt19937> generators_;
  uint64_t fingerprint_ = 0;
  int64_t fixed_seed_ = -1;
  std::map<const OpCallbacks*, bool> draws_;  // Whether each op that has run has ever drawn a number.
};

}  // namespace ferrule::mxnet
