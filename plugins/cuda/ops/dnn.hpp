/// cuDNN's graph API: describing a few operations, and finding an engine that runs them as one.
#pragma once

#include "ops/declaring.hpp"

namespace ferrule::cuda {

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return owned_.get(); }

  /// `items` have the C type that `type` stands for.
  template <class T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::span<const T> items) const {
    dnn().cudnnBackendSetAttribute(get(), name, type, std::ssize(items), items.data());
  }
  template <class T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& item) const {
    set(name, type, std::span(&item, 1));
  }
  void set(cudnnBackendAttributeName_t name, int64_t number) const { set(name, CUDNN_TYPE_INT64, number); }
  void set(cudnnBackendAttributeName_t name, const Ints& numbers) const {
    set(name, CUDNN_TYPE_INT64, std::span(numbers));
  }
  void set(cudnnBackendAttributeName_t name, const Descriptor& other) const {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }

  /// Fills as many of `items` as the attribute has, and returns those.
  template <class T>
  std::span<T> read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::span<T> items) const {
    int64_t count = 0;
    dnn().cudnnBackendGetAttribute(get(), name, type, std::ssize(items), &count, items.data());
    return items.first(std::min<size_t>(count, items.size()));
  }

  void finalize() const { dnn().cudnnBackendFinalize(get()); }

 private:
  Owned<cudnnBackendDescriptor_t, cudnnStatus_t> owned_;
};

/// Restricts which of cuDNN's engines may be chosen.
struct EngineRules {
  bool tensor_cores = true;  ///< False for float32, unless TF32 was asked for.
  bool compiled = false;     ///< Allows engines that cuDNN compiles at run time, which takes about a second.
  bool slow = true;          ///< Allows engines that cuDNN lists only as a fallback.
  size_t since = 0;          ///< The oldest cuDNN whose results are trusted, such as 91002 for 9.10.2.
};

class DnnGraph {
 public:
  using Tensor = const Descriptor&;

  /// Declares an array that each run supplies. `DnnPlan::run` takes the arguments in the order of these calls.
  Tensor argument(DType dtype, const Ints& dims, const Ints& strides);
  /// Declares an argument that is one float in host memory.
  Tensor scalar_argument(int64_t rank);
  /// A result that is never stored.
  Tensor temporary(DType dtype, const Ints& dims, const Ints& strides);

  /// `b` is null for a function of one argument.
  void pointwise(cudnnPointwiseMode_t mode, Tensor x, const Descriptor* b, Tensor y);
  void matmul(Tensor a, Tensor b, Tensor c);
  void reduce(cudnnReduceTensorOp_t mode, Tensor x, Tensor y);
  /// From `large` to `small`, or if `transposed`, the other way.
  void convolve(std::span<const WindowAxis> axes, bool transposed, bool in_double, Tensor large, Tensor w,
                Tensor small);

 private:
  friend class DnnPlan;

  Descriptor& add(cudnnBackendDescriptorType_t type) { return descriptors_.emplace_back(type); }
  Tensor tensor(DType dtype, const Ints& dims, const Ints& strides, bool is_virtual, bool by_value);
  void add_operation(const Descriptor& operation);

  std::deque<Descriptor> descriptors_;
  std::vector<cudnnBackendDescriptor_t> operations_;
  int64_t tensor_count_ = 0;
  Ints arguments_;  // Their ids.
};

class DnnPlan {
 public:
  /// Null if there is no engine for the graph that `describe` makes. Nodes whose `key` is equal share one plan.
  static std::shared_ptr<const DnnPlan> find(const Prepare& prepare, const std::string& key, const EngineRules& rules,
                                             const std::function<void(DnnGraph&)>& describe);
  explicit DnnPlan(Gpu& gpu) : gpu_(gpu) {}
  DnnPlan(const DnnPlan&) = delete;
  ~DnnPlan();

  /// `arguments` are as the graph listed them, with null for those that it left out.
  void run(const Call& call, std::initializer_list<const void*> arguments) const;

 private:
  bool choose(cudnnBackendHeurMode_t mode, const EngineRules& rules);
  bool adopt(Descriptor& config);

  Gpu& gpu_;
  // Each descriptor outlives those that were made from it.
  DnnGraph graph_;
  Descriptor operations_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  std::optional<Descriptor> config_, plan_;
  int64_t workspace_size_ = 0;
};

}  // namespace ferrule::cuda
