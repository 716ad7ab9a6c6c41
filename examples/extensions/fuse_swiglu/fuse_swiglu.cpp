// A pass that finds the SwiGLU activation, a * sigmoid(a) * b, and the op that it puts in its place.
#define FRL_TARGET_ABI 2  // For the host's vector maths.
#include <ferrule/plugin.hpp>

using namespace ferrule;

namespace {

auto prepare_swiglu(Prepare& prepare) {
  return [host = HostKernels(prepare)](Call& call) {
    constexpr int64_t kPiece = 1024;  // It stays in the first-level cache between the two steps.
    const float *a = call.in<float>(0).data(), *b = call.in<float>(1).data();
    float* y = call.out<float>().data();
    call.parallel_for(call.output().size(), 1 << 14, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; at += kPiece) {
        const int64_t count = std::min(kPiece, end - at);
        float gate[kPiece];
        host.map(Math::silu, a + at, gate, count);
        std::transform(gate, gate + count, b + at, y + at, std::multiplies());
      }
    });
  };
}

bool has_equal_shapes(Node node) { return node.input(0).shape() == node.input(1).shape(); }

}  // namespace

FERRULE_PLUGIN(fuse_swiglu, plugin) {
  // The decomposition gives the op its inference and its gradient, and runs whatever the kernel does not accept.
  plugin.op("example", "SwiGLU")
      .doc("Computes A * sigmoid(A) * B.")
      .input("A", same(kFloats))
      .input("B", same(kFloats))
      .output("Y", same(kFloats))
      .pure()
      .decompose([](Decomposition& d) { return d.input(0) * sigmoid(d.input(0)) * d.input(1); })
      .kernel<float>(prepare_swiglu, {.in_place = 0b11, .accepts = has_equal_shapes})
      .example({Sample::random({3, 37}, -8, 8), Sample::random({3, 37})})
      .example({Sample::random({3, 5}), Sample::random({5})});

  plugin.pass("fuse_swiglu")
      .doc("Replaces a * sigmoid(a) * b by one example::SwiGLU node.")
      .rewrite("Mul(Mul(a, Sigmoid(a)), b)", [](Match& m) { return m.op("example::SwiGLU", {m["a"], m["b"]}); })
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value a = graph.add_input("a", {DType::float32, {3, 37}});
        const Value b = graph.add_input("b", {DType::float32, {3, 37}});
        graph.add_output(a * sigmoid(a) * b, "y");
      });
}
