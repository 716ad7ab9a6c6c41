/// A few float32 kernels, which between them use each service that a device's kernel has.
#include <numeric>

#include "machine.hpp"

namespace sim {
namespace {

using namespace ferrule;

/// Queues `work(machine)`, which must have copied what it needs of the call.
template <class Work>
void launch(const Call& call, Work work) {
  const Stream& stream = *static_cast<Stream*>(call.stream());
  stream.machine.enqueue(stream, [work = std::move(work), &machine = stream.machine] { work(machine); });
}

template <class T>
T* at(Machine& machine, std::span<T> elements) {
  require(reinterpret_cast<uintptr_t>(elements.data()) % kAlignment == 0, "an array is misaligned");
  return machine.resolve(elements.data(), std::ssize(elements));
}

template <class Function>
void binary(Call& call) {
  launch(call, [a = call.in<float>(0), b = call.in<float>(1), y = call.out<float>()](Machine& machine) {
    std::transform(at(machine, a), at(machine, a) + a.size(), at(machine, b), at(machine, y), Function());
  });
}

bool has_equal_shapes(Node node) { return node.input(0).shape() == node.input(1).shape(); }

/// With a packed constant and scratch memory.
auto prepare_product(Prepare& prepare) {
  const int64_t rows = prepare.dims(0)[0], depth = prepare.dims(1)[0], columns = prepare.dims(1)[1];
  const auto* transposed = prepare.pack<float>({1}, 0, depth * columns, [&](float* packed) {
    const auto weights = prepare.constant(1).span<const float>();
    for (int64_t i = 0; i < depth * columns; ++i) packed[i % columns * depth + i / columns] = weights[i];
  });
  prepare.scratch<float>(depth);
  return [=](Call& call) {
    launch(call, [=, x = call.in<float>(), y = call.out<float>(), scratch = call.scratch<float>()](Machine& machine) {
      float* row = machine.resolve(scratch, depth);
      for (int64_t i = 0; i < rows * columns; ++i) {
        std::copy_n(at(machine, x) + i / columns * depth, depth, row);
        const float* column = machine.resolve(transposed + i % columns * depth, depth);
        at(machine, y)[i] = std::inner_product(row, row + depth, column, 0.0F);
      }
    });
  };
}

bool has_constant_matrix(Node node) {
  return node.input(0).rank() == 2 && node.input(1).rank() == 2 && node.input(1).constant();
}

/// With an input on the host, and an output whose size depends on it.
void compress(Call& call) {
  const auto condition = call.input(1).to_vector<bool>();
  require(std::ssize(condition) <= call.input().size(), "the condition is longer than the input");
  launch(call, [condition, x = call.in<float>(),
                y = call.allocate<float>(0, {std::ranges::count(condition, true)})](Machine& machine) {
    for (size_t i = 0, kept = 0; i < condition.size(); ++i) {
      if (condition[i]) at(machine, y)[kept++] = at(machine, x)[i];
    }
  });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const KernelOptions elementwise{
      .in_place = 3, .device = "sim", .flags = FRL_KERNEL_CAPTURE_SAFE, .accepts = has_equal_shapes};
  plugin.attach("", "Add").kernel<float>(binary<std::plus<>>, elementwise);
  plugin.attach("", "Mul").kernel<float>(binary<std::multiplies<>>, elementwise);
  plugin.attach("", "MatMul").kernel<float>(prepare_product, {.device = "sim", .accepts = has_constant_matrix});
  plugin.attach("", "Compress")
      .kernel<float>(compress, {.device = "sim", .host_inputs = FRL_BIT(1), .accepts = [](Node node) {
                                  return !node.has_attr("axis");
                                }});
}

}  // namespace sim
