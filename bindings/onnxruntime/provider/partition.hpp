/// A group of nodes that ONNX Runtime has fused for the provider.
#pragma once

#include <atomic>

#include "kernel.hpp"

namespace ferrule::ort {

/// What a session has asked of the provider.
struct Settings {
  Context context;
  std::vector<PassRequest> passes;
  int64_t threads = 0;  // 0: as many as the session has.
};

class Partition : public OrtNodeComputeInfo {
 public:
  Partition(const Settings& settings, Ort::ConstGraph part, Ort::ConstNode fused);

  /// Names the options of the session's run that this thread is in, whose terminate flag partitions then obey.
  static void follow(const OrtRunOptions* options);

 private:
  /// It is compiled in its first run, because only a run shows how many threads the session has.
  class Variant {
   public:
    Variant(const Settings& settings, const Graph& graph, Ort::ConstNode fused);
    void run(Ort::KernelContext call);

   private:
    Graph graph_;
    Slots slots_;
    int64_t threads_;
    std::unique_ptr<Kernel> kernel_;
    std::atomic<bool> is_compiled_ = false;
    std::mutex mutex_;
  };

  /// An initializer that callers may override. ONNX Runtime passes it as an input, whether or not they do.
  struct Default {
    size_t slot;
    Array array;
  };

  bool has_its_defaults(Ort::KernelContext call) const;

  Context context_;
  std::vector<Default> defaults_;
  std::unique_ptr<Variant> usual_;       // With the defaults as constants.
  std::unique_ptr<Variant> overridden_;  // With them as inputs, if there are any.
};

}  // namespace ferrule::ort
