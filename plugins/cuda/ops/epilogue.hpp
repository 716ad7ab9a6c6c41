/// What follows a product or a convolution: `activation(result + beta * bias + residual)`.
#pragma once

#include "ops/declaring.hpp"

namespace ferrule::cuda {

enum class Activation { none, relu, gelu_tanh };

/// The bias is input 2 and the residual input 3. Both libraries can usually add them as they write the result.
struct Epilogue {
  explicit Epilogue(const Prepare& prepare);

  bool is_empty() const { return !has_bias && !has_residual && activation == Activation::none; }
  /// Returns a runner that calls `main` and then applies the epilogue in a separate kernel, with a bias of `bias_dims`.
  Runner after(Runner main, const Prepare& prepare, const Ints& bias_dims) const;

  double beta;
  bool has_bias, has_residual;
  Activation activation;
};

/// Declares the ports of a fused op, and the attributes `activation` and `tf32`.
OpBuilder& with_epilogue(OpBuilder& op, const char* first, const char* second);

/// For a decomposition: adds the residual to `x`, and applies the activation.
Value finish_epilogue(const Decomposition& d, Value x);

/// A runner that sets the output to zero: the sum of no terms.
Runner zeros();

/// These two provide a workspace for cuBLASLt or cuDNN, which need more alignment than scratch memory has.
void ask_for_workspace(const Prepare& prepare, int64_t size);
void* workspace_of(const Call& call);

}  // namespace ferrule::cuda
