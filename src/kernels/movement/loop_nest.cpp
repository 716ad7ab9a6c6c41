#include <algorithm>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>

#include "kernels/strided.hpp"

namespace ferrule::kernels {
namespace {

std::vector<std::vector<int64_t>> broadcast_strides(Broadcast::Shape shape,
                                                    std::span<const Broadcast::Shape> operands) {
  std::vector<std::vector<int64_t>> all;
  all.reserve(operands.size());
  for (const Broadcast::Shape operand : operands) {
    const auto fits = [](int64_t from, int64_t to) { return from == to || from == 1; };
    if (operand.size() > shape.size() || !std::ranges::equal(operand, shape.last(operand.size()), fits)) {
      throw std::invalid_argument("operand " + std::to_string(all.size()) + " does not broadcast to the output shape");
    }
    std::vector<int64_t>& strides = all.emplace_back(contiguous_strides(operand));
    std::ranges::transform(strides, operand, strides.begin(),
                           [](int64_t stride, int64_t size) { return size == 1 ? 0 : stride; });
    strides.insert(strides.begin(), shape.size() - operand.size(), 0);
  }
  return all;
}

}  // namespace

std::vector<int64_t> contiguous_strides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies{});
  return strides;
}

LoopNest::LoopNest(std::span<const int64_t> shape, std::span<const std::vector<int64_t>> strides)
    : operands_(strides.size()), size_(1) {
  if (operands_ > kMaxOperands) {
    throw std::invalid_argument("a loop takes at most " + std::to_string(kMaxOperands) + " operands");
  }
  if (std::ranges::any_of(strides, [&](const auto& operand) { return operand.size() != shape.size(); })) {
    throw std::invalid_argument("a loop needs one stride per axis for each operand");
  }
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    throw std::invalid_argument("a loop's shape has a negative size");
  }
  inner_.size = 1;
  inner_.strides.fill(1);
  if (std::ranges::count(shape, 0) > 0) {
    size_ = 0;
    return;
  }

  // Only axes of two or more are kept and their product fits in 63 bits, so fewer than kMaxRank remain.
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1) continue;
    if (__builtin_mul_overflow(size_, shape[i], &size_)) throw std::invalid_argument("a loop's size overflows");
    Axis axis{shape[i], {}};
    std::ranges::transform(strides, axis.strides.begin(), [&](const auto& operand) { return operand[i]; });
    const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * outer_.back().size; };
    if (!outer_.empty() && std::ranges::equal(axis.strides, outer_.back().strides, continues)) {
      outer_.back().size *= axis.size;
    } else {
      outer_.push_back(axis);
    }
  }
  if (outer_.empty()) return;
  inner_ = outer_.front();
  outer_.erase(outer_.begin());
}

void LoopNest::walk(int64_t begin, int64_t end, void (*visit)(void*, const Run&), void* body) const {
  std::array<int64_t, kMaxRank> index;
  Offsets offsets{};
  const auto move = [&offsets, operands = operands_](const Axis& axis, int64_t steps) {
    for (size_t i = 0; i < operands; ++i) offsets[i] += steps * axis.strides[i];
  };

  // Only the first run can start inside the innermost axis.
  int64_t skipped = 0;
  if (begin == 0) {
    std::fill_n(index.begin(), outer_.size(), 0);
  } else {
    skipped = begin % inner_.size;
    move(inner_, skipped);
    int64_t rest = begin / inner_.size;
    for (size_t a = 0; a < outer_.size(); rest /= outer_[a++].size) {
      index[a] = rest % outer_[a].size;
      move(outer_[a], index[a]);
    }
  }

  while (true) {
    const int64_t count = std::min(inner_.size - skipped, end - begin);
    visit(body, {begin, count, offsets.data()});
    begin += count;
    if (begin == end) return;
    if (skipped != 0) move(inner_, -skipped);
    skipped = 0;
    size_t a = 0;
    for (; ++index[a] == outer_[a].size; index[a++] = 0) move(outer_[a], 1 - outer_[a].size);
    move(outer_[a], 1);
  }
}

Broadcast::Broadcast(Shape shape, std::span<const Shape> operands)
    : LoopNest(shape, broadcast_strides(shape, operands)) {}

}  // namespace ferrule::kernels
