/// The activations that the attributes of a recurrent op can name.
#pragma once

#include <cmath>

#include "kernels/elementwise.hpp"
#include "support/op.hpp"

namespace ferrule::ops {

class Activation {
 public:
  /// The activations `names`, each of which takes the next of the node's alphas and betas if it has such a parameter.
  static std::vector<Activation> parse(Node node, const Strings& names) {
    const auto alphas = node.attr_or<Floats>("activation_alpha", {});
    const auto betas = node.attr_or<Floats>("activation_beta", {});
    auto alpha = alphas.begin();
    auto beta = betas.begin();
    std::vector<Activation> result;
    for (const std::string& name : names) {
      Activation activation = named(name);
      if (activation.parameters_ >= 1 && alpha != alphas.end()) activation.alpha_ = *alpha++;
      if (activation.parameters_ == 2 && beta != betas.end()) activation.beta_ = *beta++;
      result.push_back(activation);
    }
    return result;
  }

  bool is(std::string_view name) const { return name_ == name; }

  template <class T>
  void operator()(T* x, int64_t count) const {
    if constexpr (std::same_as<T, float>) {
      if (loop_ != nullptr) return loop_(x, x, count, static_cast<float>(alpha_), static_cast<float>(beta_));
    }
    std::transform(x, x + count, x, [&](T value) { return static_cast<T>(function_(value, alpha_, beta_)); });
  }

  /// Adds the nodes that apply the activation to `x`.
  Value operator()(Value x) const {
    if (is("Affine")) return alpha_ * x + beta_;
    if (is("ScaledTanh")) return alpha_ * tanh(beta_ * x);
    const Attrs attrs{{"alpha", alpha_}, {"beta", beta_}};
    return apply(std::string(name_), {x}, {attrs.begin(), attrs.begin() + parameters_});
  }

 private:
  using Function = double (*)(double x, double alpha, double beta);

  Activation(std::string_view name, Function function, std::optional<kernels::Unary> vectorised = {},
             int parameters = 0, double alpha = 0, double beta = 0)
      : name_(name),
        function_(function),
        loop_(vectorised ? kernels::unary_loop(*vectorised) : nullptr),
        parameters_(parameters),
        alpha_(alpha),
        beta_(beta) {}

  static Activation named(std::string_view name) {
    using enum kernels::Unary;
    using D = double;
    const Activation all[] = {
        {"Sigmoid", [](D x, D, D) { return 1 / (1 + std::exp(-x)); }, kSigmoid},
        {"Tanh", [](D x, D, D) { return std::tanh(x); }, kTanh},
        {"Relu", [](D x, D, D) { return x < 0 ? 0 : x; }, kRelu},
        {"Softsign", [](D x, D, D) { return x / (1 + std::abs(x)); }},
        {"Softplus", [](D x, D, D) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }, kSoftplus},
        {"LeakyRelu", [](D x, D a, D) { return x < 0 ? a * x : x; }, kLeakyRelu, 1, 0.01},
        {"ThresholdedRelu", [](D x, D a, D) { return x > a ? x : 0; }, {}, 1, 1},
        {"Elu", [](D x, D a, D) { return x < 0 ? a * std::expm1(x) : x; }, kElu, 1, 1},
        {"Affine", [](D x, D a, D b) { return a * x + b; }, {}, 2, 1, 0},
        {"ScaledTanh", [](D x, D a, D b) { return a * std::tanh(b * x); }, {}, 2, 1, 1},
        {"HardSigmoid", [](D x, D a, D b) { return std::clamp(a * x + b, 0.0, 1.0); }, kHardSigmoid, 2, 0.2, 0.5},
    };
    // Exporters differ in how they capitalise these names.
    const auto lower = [](unsigned char letter) { return std::tolower(letter); };
    for (const Activation& activation : all) {
      if (std::ranges::equal(activation.name_, name, {}, lower, lower)) return activation;
    }
    fail("there is no activation \"", name, "\"");
  }

  std::string_view name_;
  Function function_;
  kernels::UnaryLoop loop_;
  int parameters_;
  double alpha_, beta_;
};

}  // namespace ferrule::ops
