#include "runtime/execute/trend.hpp"

#include "runtime/plan/selection.hpp"

namespace frl {
namespace {

/// How many lengths are remembered, to tell a caller that cycles through a few shapes from one whose inputs keep
/// growing.
constexpr size_t kRecentLengths = 8;

/// Whether some kernel could take the input at any size.
bool may_grow(const Value& input) {
  return std::ranges::any_of(input.users, [&](const Node* user) {
    const size_t index = std::ranges::find(user->inputs, &input) - user->inputs.begin();
    return std::ranges::any_of(user->spec->op->kernels,
                               [&](const frl_kernel_desc* kernel) { return takes_growing_input(*kernel, index); });
  });
}

}  // namespace

/// A set of axes counts as growing once exactly those axes have got longer by the same amount in two calls in a row.
void Trend::compare_with_last(const Segment& segment, const std::vector<Type>& types) {
  Axes longer;
  int64_t step = 0;
  bool is_regular = last_types_.size() == types.size();
  for (size_t i = 0; is_regular && i < types.size(); ++i) {
    is_regular = types[i].dims.size() == last_types_[i].dims.size();
    for (size_t axis = 0; is_regular && axis < types[i].dims.size(); ++axis) {
      const int64_t change = types[i].dims[axis] - last_types_[i].dims[axis];
      if (change == 0) continue;
      is_regular = change > 0 && (longer.empty() || change == step);
      longer.emplace_back(i, axis);
      step = change;
    }
  }
  const auto has_growing_kernel = [&](const auto& axis) { return may_grow(*segment.inputs[axis.first]); };
  if (is_regular && step == last_step_ && longer == last_longer_ && std::ranges::any_of(longer, has_growing_kernel))
    growing_ = longer;
  last_step_ = is_regular ? step : 0;
  last_longer_ = std::move(longer);
  last_types_ = types;
}

Growth* Trend::follow(const Segment& segment, std::span<const View* const> inputs) {
  if (has_given_up_ || !std::ranges::all_of(inputs, [](const View* input) { return is_plain(*input); })) return nullptr;
  std::vector<Type> types;
  for (const View* input : inputs) types.push_back(Type::of(*input));
  compare_with_last(segment, types);

  int64_t length = INT64_MAX;
  for (const auto& [input, axis] : growing_)
    length = std::min(length, axis < types[input].dims.size() ? types[input].dims[axis] : 0);
  if (growing_.empty() || length == 0) return nullptr;
  for (const auto& [input, axis] : growing_)
    types[input].dims[axis] = Growth::above_length(types[input].dims[axis] - length);

  if (types != growth_.types) recent_lengths_.clear();
  if (std::ranges::count(recent_lengths_, length) > 0) return nullptr;
  if (recent_lengths_.size() == kRecentLengths) recent_lengths_.erase(recent_lengths_.begin());
  recent_lengths_.push_back(length);
  growth_ = {length, std::move(types), std::vector<const Cache*>(inputs.size())};
  return &growth_;
}

}  // namespace frl
