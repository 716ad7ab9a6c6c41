/// The elementwise nodes that a kernel runs on its own results. See `frl_epilogue_v1`.
#pragma once

#include <atomic>

#include "kernels/activation.hpp"
#include "kernels/finisher.hpp"
#include "support/tile_program.hpp"

namespace ferrule::ops {

inline constexpr const char* kEpilogueOp = "ferrule.internal::Epilogue";

/// What a kernel can do in its registers: `clamp(result + bias + residual)`.
struct RegisterSteps {
  std::optional<int64_t> bias_axis;  ///< The output axis along which a bias can run. It may be negative.
  bool residual = false, clamp = false;
};

/// An epilogue split in two: the leading nodes that the kernel can apply in its registers, and a tile program for the
/// rest. Copies of the plan share that program.
class EpiloguePlan {
 public:
  /// Creates an empty epilogue.
  EpiloguePlan() = default;
  EpiloguePlan(const FusedNode& fused, RegisterSteps possible);

  /// Takes the node's epilogue from the plan, if it has one.
  static std::optional<FusedNode> take_node(const Prepare& prepare);
  static EpiloguePlan take(const Prepare& prepare, RegisterSteps possible = {});

  bool has_bias() const { return bias_.has_value(); }
  bool has_residual() const { return residual_.has_value(); }
  bool has_program() const { return program_ != nullptr; }

  /// Runs the tile program on a block, whose first element has this position in the output. It may throw.
  void finish(Views views, int64_t position, kernels::ResultBlock block) const;

 private:
  friend class EpilogueRun;

  /// Tries to move `node`, the only reader of `result`, into the kernel's registers, and returns whether it did.
  bool absorb(const FusedNode& fused, Node node, Value result, RegisterSteps& possible);

  std::optional<FusedNode::Operand> bias_, residual_;
  kernels::Clamp clamp_;
  Graph body_;  // This keeps the constants alive.
  std::shared_ptr<const TileProgram> program_;
};

/// An epilogue during one call, in the forms that the kernel library takes.
class EpilogueRun {
 public:
  EpilogueRun(const EpiloguePlan& plan, Views views, const float* output)
      : bias(plan.bias_ ? static_cast<const float*>(plan.bias_->data(views)) : nullptr),
        residual(plan.residual_ ? static_cast<const float*>(plan.residual_->data(views)) : nullptr),
        clamp(plan.clamp_),
        plan_(plan),
        views_(views),
        finisher_{apply, this, output} {}
  /// For a kernel that has taken the epilogue of its own node.
  EpilogueRun(const EpiloguePlan& plan, const Call& call)
      : EpilogueRun(plan, call.get()->follower_inputs, call.output().data<const float>()) {}
  EpilogueRun(const EpilogueRun&) = delete;
  ~EpilogueRun() {
    if (frl_error* error = error_.load(std::memory_order_relaxed)) api().error_release(error);
  }

  /// Returns null if the kernel applies the whole epilogue in its registers.
  const kernels::Finisher* finisher() const { return plan_.has_program() ? &finisher_ : nullptr; }
  /// Throws the first error that a tile has given. Call it when the kernel has returned.
  void check_tiles() {
    if (error_.load(std::memory_order_relaxed) != nullptr) check(error_.exchange(nullptr));
  }

  const float *const bias, *const residual;
  const kernels::Clamp clamp;

 private:
  static void apply(void* self, int64_t position, kernels::ResultBlock block);

  const EpiloguePlan& plan_;
  Views views_;
  kernels::Finisher finisher_;
  std::atomic<frl_error*> error_ = nullptr;
};

}  // namespace ferrule::ops
