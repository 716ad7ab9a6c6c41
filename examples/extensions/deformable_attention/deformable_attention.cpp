// An op of real size: scratch memory, threads, a gradient that is an op of its own, and generated examples.
#include <ferrule/plugin.hpp>

#include "kernels.hpp"
#include "sampling.hpp"

using namespace ferrule;

namespace {

enum Input { kValue, kShapes, kLocations, kWeights, kOutputGrad };

/// Checks the inputs against each other, and returns the shape of the result.
Shape result_shape(const Infer& infer) {
  const Shape value = infer.shape(kValue), weights = infer.shape(kWeights);
  require(value.size() == 4 && weights.size() == 5, "value must have rank 4 and weights rank 5, not ", value, " and ",
          weights);
  const auto expect = [&](Input input, const char* name, const Shape& shape) {
    require(std::ranges::equal(infer.shape(input), shape, [](Dim a, Dim b) { return !conflict(a, b); }), name,
            " must be ", shape, ", not ", infer.shape(input));
  };
  expect(kShapes, "shapes", {weights[3], 2});
  expect(kWeights, "weights", {value[0], weights[1], value[2], weights[3], weights[4]});
  expect(kLocations, "locations", {value[0], weights[1], value[2], weights[3], weights[4], 2});
  Shape result{value[0], weights[1], value[2] * value[3]};
  if (infer.has_input(kOutputGrad)) expect(kOutputGrad, "the gradient", result);
  return result;
}

Sizes sizes_of(const Prepare& prepare) {
  const Ints value = prepare.dims(kValue), weights = prepare.dims(kWeights);
  return {value[0], value[1], value[2], value[3], weights[1], weights[3], weights[4]};
}

Sizes prepare_sizes(Prepare& prepare) {
  prepare.scratch<Level>(sizes_of(prepare).levels);
  return sizes_of(prepare);
}

/// The images' sizes are data, so they are checked on each call.
const Level* find_levels(const Call& call, const Sizes& n, Level* levels) {
  const auto shapes = call.in<int64_t>(kShapes);
  int64_t start = 0;
  for (int64_t i = 0; i < n.levels; ++i) {
    const int64_t height = shapes[2 * i], width = shapes[2 * i + 1];
    require(height > 0 && width > 0 && height <= (n.pixels - start) / width, "the shapes ", shapes, " do not fit in ",
            n.pixels, " pixels");
    levels[i] = {start, height, width};
    start += height * width;
  }
  require(start == n.pixels, "the shapes ", shapes, " do not fill ", n.pixels, " pixels");
  return levels;
}

template <class T>
void forward(Call& call, const Sizes& n) {
  const Level* levels = find_levels(call, n, call.scratch<Level>());
  const auto value = call.in<T>(kValue), locations = call.in<T>(kLocations), weights = call.in<T>(kWeights);
  call.parallel_for(n.batch * n.queries * n.heads, 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      T* out = call.out<T>().data() + i * n.channels;
      std::fill_n(out, n.channels, 0);
      const auto add = [&](const Corner<T>& corner) {
        const T weight = weights[corner.point] * corner.share;
        for (int64_t c = 0; c < n.channels; ++c) out[c] += weight * value[corner.offset + c];
      };
      for_each_corner(n, levels, locations.data(), i / n.heads / n.queries, i / n.heads % n.queries, i % n.heads, add);
    }
  });
}

template <class T>
void backward(Call& call, const Sizes& n) {
  const Level* levels = find_levels(call, n, call.scratch<Level>());
  const auto value = call.in<T>(kValue), locations = call.in<T>(kLocations), weights = call.in<T>(kWeights);
  const auto value_grad = call.out<T>(0), location_grad = call.out<T>(1), weight_grad = call.out<T>(2);
  for (const auto grad : {value_grad, location_grad, weight_grad}) std::ranges::fill(grad, 0);
  // Queries share pixels, so only images and heads can go to different threads.
  call.parallel_for(n.batch * n.heads, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin * n.queries; i < end * n.queries; ++i) {
      const int64_t image = i / n.queries / n.heads, head = i / n.queries % n.heads, query = i % n.queries;
      const T* grad = call.in<T>(kOutputGrad).data() + ((image * n.queries + query) * n.heads + head) * n.channels;
      for_each_corner(n, levels, locations.data(), image, query, head, [&](const Corner<T>& corner) {
        const T weight = weights[corner.point];
        T dot = 0;
        for (int64_t c = 0; c < n.channels; ++c) {
          dot += grad[c] * value[corner.offset + c];
          value_grad[corner.offset + c] += grad[c] * weight * corner.share;
        }
        weight_grad[corner.point] += dot * corner.share;
        location_grad[2 * corner.point] += dot * weight * corner.by_x;
        location_grad[2 * corner.point + 1] += dot * weight * corner.by_y;
      });
    }
  });
}

/// Inputs whose sizes depend on each other, which no schema could tell the checker.
Values generate_inputs(Editor& graph, uint64_t& seed) {
  const auto height = static_cast<int64_t>(2 + seed % 3), width = static_cast<int64_t>(3 + seed % 2);
  return {Sample::random({2, height * width + 2, 2, 3}).add_to(graph, seed),
          graph.constant(Array::from(graph.context(), {2, 2}, Ints{height, width, 1, 2})),
          Sample::random({2, 3, 2, 2, 2, 2}, -0.1, 1.1).add_to(graph, seed),
          Sample::random({2, 3, 2, 2, 2}, 0, 1).add_to(graph, seed)};
}

constexpr Accepts kReal = same(dtypes_of<float, double>);

OpBuilder& with_inputs(OpBuilder& op) {
  return op.input("value", kReal).input("shapes", DType::int64).input("locations", kReal).input("weights", kReal);
}

}  // namespace

#ifdef WITH_CUDA
// These lie dormant until the device is used. The shapes stay on the host, and if they are constant, a plan with these
// kernels can be replayed as a CUDA graph.
FERRULE_PLUGIN_PART(plugin) {
  const auto prepare = []<class T>(Prepare& prepare) {
    return [n = sizes_of(prepare)](Call& call) {
      Problem<T> problem{n, {}, call.in<T>(kValue).data(), call.in<T>(kLocations).data(), call.in<T>(kWeights).data()};
      find_levels(call, n, problem.levels);
      const auto out = [&](int index) { return call.out<T>(index).data(); };
      if (!call.input(kOutputGrad)) return launch_forward(problem, out(0), call.stream());
      launch_backward(problem, {call.in<T>(kOutputGrad).data(), out(0), out(1), out(2)}, call.stream());
    };
  };
  const auto has_few_levels = [](Node node) {
    const Dim levels = node.input(kShapes).shape()[0];
    return !levels.known() || levels.value() <= kMaxLevels;
  };
  const KernelOptions options{
      .device = "cuda", .host_inputs = FRL_BIT(kShapes), .flags = FRL_KERNEL_CAPTURE_SAFE, .accepts = has_few_levels};
  plugin.attach("example", "DeformableAttention").kernel<float, double>(prepare, options);
  plugin.attach("example", "DeformableAttentionGrad").kernel<float, double>(prepare, options);
}
#endif

FERRULE_PLUGIN(deformable_attention, plugin) {
  with_inputs(plugin.op("example", "DeformableAttention"))
      .doc("For each query and head, sums weighted bilinear samples from a pyramid of images.")
      .output("output", kReal)
      .pure()
      .infer([](Infer& infer) { infer.set_shape(0, result_shape(infer)); })
      .kernel<float, double>(
          []<class T>(Prepare& prepare) { return [n = prepare_sizes(prepare)](Call& call) { forward<T>(call, n); }; })
      .gradient([](Gradient& g) {
        Values inputs = g.inputs();
        inputs.push_back(g.output_grad());
        const Values grads = g.op("example::DeformableAttentionGrad", inputs, {}, 3);
        return Values{grads[0], {}, grads[1], grads[2]};
      })
      .example(
          [](Editor& graph, uint64_t seed) { graph.op("example::DeformableAttention", generate_inputs(graph, seed)); });

  with_inputs(plugin.op("example", "DeformableAttentionGrad"))
      .doc("The gradients of DeformableAttention.")
      .input("output_grad", kReal)
      .output("value_grad", kReal)
      .output("location_grad", kReal)
      .output("weight_grad", kReal)
      .pure()
      .infer([](Infer& infer) {
        result_shape(infer);
        for (int output = 0; const Input input : {kValue, kLocations, kWeights}) {
          infer.set_shape(output++, infer.shape(input));
        }
      })
      .kernel<float, double>(
          []<class T>(Prepare& prepare) { return [n = prepare_sizes(prepare)](Call& call) { backward<T>(call, n); }; })
      .example([](Editor& graph, uint64_t seed) {
        Values inputs = generate_inputs(graph, seed);
        inputs.push_back(Sample::random({2, 3, 6}).add_to(graph, seed));
        graph.op("example::DeformableAttentionGrad", inputs, {}, 3);
      });
}
