#include "support/epilogue.hpp"

#include <limits>

namespace ferrule::ops {
namespace {

/// Whether an operand has one element for each position along `axis` of `target`, and no more.
bool is_vector_along(Ints dims, const Ints& target, int64_t axis) {
  dims.insert(dims.begin(), target.size() - dims.size(), 1);
  axis = normalize_axis(axis, std::ssize(target));
  return dims[axis] == target[axis] && product(dims) == target[axis];
}

/// The bounds of a Relu, or of a Clip whose bounds are constants.
std::optional<kernels::Clamp> bounds_of(const FusedNode& fused, Node node) {
  if (node.is("Relu")) return kernels::Clamp{0};
  if (!node.is("Clip")) return std::nullopt;
  const auto bound = [&](int64_t input, float otherwise) {
    if (!node.input(input)) return otherwise;
    const auto found = fused.operands.find(node.input(input).get());
    const void* constant = found != fused.operands.end() ? found->second.constant : nullptr;
    return constant != nullptr ? *static_cast<const float*>(constant) : std::numeric_limits<float>::quiet_NaN();
  };
  const kernels::Clamp bounds{bound(1, std::numeric_limits<float>::lowest()),
                              bound(2, std::numeric_limits<float>::max())};
  return bounds.min <= bounds.max ? std::optional(bounds) : std::nullopt;
}

}  // namespace

EpiloguePlan::EpiloguePlan(const FusedNode& fused, RegisterSteps possible) : body_(fused.body) {
  std::vector<Node> rest = body_.nodes();
  Value result = body_.inputs().at(0);
  while (result.info().user_count == 1 && absorb(fused, result.users()[0], result, possible)) {
    std::erase(rest, result.users()[0]);
    result = result.users()[0].output();
  }
  if (!rest.empty()) program_ = std::make_shared<TileProgram>(fused, rest, result);
}

bool EpiloguePlan::absorb(const FusedNode& fused, Node node, Value result, RegisterSteps& possible) {
  if (const auto bounds = possible.clamp && node.input() == result ? bounds_of(fused, node) : std::nullopt) {
    clamp_ = *bounds;
    possible = {};
    return true;
  }
  if (!node.is("Add") && !node.is("Sum")) return false;
  const auto found = fused.operands.find(node.input(node.input(0) == result ? 1 : 0).get());
  if (found == fused.operands.end()) return false;
  const FusedNode::Operand& term = found->second;
  if (possible.bias_axis && !fused.dims.empty() && is_vector_along(term.dims, fused.dims, *possible.bias_axis)) {
    bias_ = term;
    possible.bias_axis.reset();
    return true;
  }
  if (!possible.residual || product(term.dims) != product(fused.dims)) return false;
  residual_ = term;
  possible.residual = false;
  return true;
}

std::optional<FusedNode> EpiloguePlan::take_node(const Prepare& prepare) {
  const Node follower(prepare.get()->follower);
  if (!follower.is(kEpilogueOp) || !FusedNode::can_run(follower)) return std::nullopt;
  prepare.get()->absorbs_follower = 1;
  return FusedNode(follower);
}

EpiloguePlan EpiloguePlan::take(const Prepare& prepare, RegisterSteps possible) {
  const std::optional<FusedNode> fused = take_node(prepare);
  return fused ? EpiloguePlan(*fused, possible) : EpiloguePlan();
}

void EpiloguePlan::finish(Views views, int64_t position, kernels::ResultBlock block) const {
  if (program_ == nullptr || block.columns == 0) return;
  if (block.columns == block.stride) block.columns *= std::exchange(block.rows, 1);
  for (int64_t row = 0; row < block.rows; ++row)
    program_->run(views, block.data + row * block.stride, position + row * block.stride, block.columns);
}

void EpilogueRun::apply(void* self, int64_t position, kernels::ResultBlock block) {
  auto& run = *static_cast<EpilogueRun*>(self);
  frl_error *error = guard([&] { run.plan_.finish(run.views_, position, block); }), *none = nullptr;
  if (error != nullptr && !run.error_.compare_exchange_strong(none, error)) api().error_release(error);
}

}  // namespace ferrule::ops
