/// The settings and caches that all plans of one cached op share, including the plans of its subgraphs and segments.
#pragma once

#include "graph/graph.hpp"
#include "runtime/context/context.hpp"
#include "runtime/plan/remarks.hpp"
#include "runtime/plan/weak_cache.hpp"

namespace frl {

class Executable;

/// Bytes that were derived from constants: packed weights, or a constant's copy on the device.
struct Derived {
  struct Key {
    const NodeSpec* node;  // Null if any node may use the bytes.
    const frl_kernel_desc* kernel;
    int64_t variant;
    int64_t size;
    std::vector<const Array*> sources;

    auto operator<=>(const Key&) const = default;
  };

  // These references keep the addresses in the key valid.
  SpecPtr node;
  std::vector<Ref<Array>> sources;
  Ref<Array> bytes;
};

struct Program {
  Program(Context& context, std::shared_ptr<Device> device, int64_t threads)
      : context(&context), device(std::move(device)), device_memory(this->device), threads(threads) {}

  const std::shared_ptr<Memory>& memory(bool on_device) const {
    return on_device ? device_memory : context->host_memory();
  }
  const char* device_name() const { return device ? device->name().c_str() : "cpu"; }

  const Ref<Context> context;
  const std::shared_ptr<Device> device;  // Null for the CPU.
  const std::shared_ptr<Memory> device_memory;
  const int64_t threads;
  int64_t max_plans = 32;
  int64_t max_frames = 16;
  bool cpu_fallback = true;
  bool replay = true;

  WeakCache<Derived::Key, const Derived> derived;
  WeakCache<const Graph*, Executable> subgraphs;
  /// The specs that `reuse_node_specs` shares. The key is the node that owns the inner graph, the position of the inner
  /// node, and a description of it.
  WeakCache<std::tuple<const NodeSpec*, size_t, std::string>, const NodeSpec> inner_nodes;
  std::shared_ptr<Remarks> remarks = std::make_shared<Remarks>();
  std::atomic<int64_t> plans_made{0};
};

}  // namespace frl
