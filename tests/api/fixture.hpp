/// A fixture with a context, and short ways to make graphs and arrays.
#pragma once

#include <gmock/gmock.h>

#include <ferrule/ferrule.hpp>
#include <ferrule/plugin.hpp>

namespace ferrule::test {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Numbers = std::vector<float>;

/// The message of the error that `body` must throw.
inline std::string error_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  ADD_FAILURE() << "there was no error";
  return {};
}

inline Strings ops_of(const Graph& graph) {
  Strings ops;
  for (const Node node : graph.nodes()) ops.push_back(node.op());
  return ops;
}

inline void same_shape(Infer& infer) { infer.set_shape(0, infer.shape()); }

class ApiTest : public testing::Test {
 protected:
  Array vector(const Numbers& values) const { return Array::from(context, {std::ssize(values)}, values); }
  Numbers numbers(const Array& array) const { return array.copy(context).to_vector<float>(); }

  /// A graph with the float32 inputs x and y, as many as `body` takes, which are vectors of one unknown length.
  template <class Body>
  Graph graph_of(Body body) const {
    const GraphBuilder builder(context);
    const Type type(DType::float32, {builder.symbol("n")});
    const Value x = builder.add_input("x", type);
    Values outputs;
    if constexpr (std::invocable<Body, Value>) {
      outputs = Values{body(x)};
    } else {
      outputs = Values{body(x, builder.add_input("y", type))};
    }
    for (size_t i = 0; i < outputs.size(); ++i) builder.add_output(outputs[i], concat("out", i));
    return builder.finish();
  }

  /// The first output for one input.
  Numbers run(const CachedOp& op, const Numbers& x, const frl_run_options& options = {}) const {
    return numbers(op.run({vector(x)}, options).front());
  }

  void add_plugin(Plugin::Body* body, const char* name = "test", uint64_t flags = 0) const {
    context.add_plugin(Plugin::describe(name, body), flags);
  }

  Context context = Context::create({.threads = 2});
};

/// An op of the domain "test" from float32 X to Y of the same shape.
inline OpBuilder& unary(Plugin& plugin, const std::string& name) {
  return plugin.op("test", name).input("X", DType::float32).output("Y", DType::float32).infer(same_shape);
}

/// A kernel that sets every element of the output.
inline auto filling(float value) {
  return [value](Call& call) { std::ranges::fill(call.out<float>(), value); };
}

}  // namespace ferrule::test
