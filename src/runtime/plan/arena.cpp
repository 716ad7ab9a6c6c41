#include "runtime/plan/arena.hpp"

#include <map>
#include <queue>
#include <set>

#include "core/memory.hpp"

namespace frl {
namespace {

/// The free ranges of an arena. It allocates by best fit, and merges neighbouring ranges when they are freed.
class Gaps {
 public:
  int64_t size() const { return end_; }

  int64_t take(int64_t size) {
    if (const auto fit = by_size_.lower_bound({size, 0}); fit != by_size_.end()) {
      const auto [length, offset] = *fit;
      erase(by_offset_.find(offset));
      if (length > size) insert(offset + size, length - size);
      return offset;
    }
    // No gap is large enough, so the arena grows. If it ends in a gap, the new block starts there.
    int64_t offset = end_;
    if (!by_offset_.empty()) {
      const auto last = std::prev(by_offset_.end());
      if (last->first + last->second == end_) {
        offset = last->first;
        erase(last);
      }
    }
    if (__builtin_add_overflow(offset, size, &end_)) fail(FRL_ERROR_OUT_OF_MEMORY, "out of memory: the sizes overflow");
    return offset;
  }

  void give_back(int64_t offset, int64_t size) {
    if (const auto after = by_offset_.find(offset + size); after != by_offset_.end()) {
      size += after->second;
      erase(after);
    }
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      --before;
      if (before->first + before->second == offset) {
        offset = before->first;
        size += before->second;
        erase(before);
      }
    }
    insert(offset, size);
  }

 private:
  void insert(int64_t offset, int64_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }
  void erase(std::map<int64_t, int64_t>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  std::map<int64_t, int64_t> by_offset_;           // From each gap's offset to its size.
  std::set<std::pair<int64_t, int64_t>> by_size_;  // The same gaps, as (size, offset).
  int64_t end_ = 0;
};

}  // namespace

int64_t lay_out(std::span<Lifetime*> blocks) {
  std::ranges::stable_sort(blocks, {}, &Lifetime::first);
  const auto ends_later = [](const Lifetime* a, const Lifetime* b) { return a->last > b->last; };
  std::priority_queue<const Lifetime*, std::vector<const Lifetime*>, decltype(ends_later)> live;
  Gaps gaps;
  for (Lifetime* block : blocks) {
    if (block->size == 0) continue;
    for (; !live.empty() && live.top()->last < block->first; live.pop()) {
      gaps.give_back(live.top()->offset, aligned(live.top()->size));
    }
    block->offset = gaps.take(aligned(block->size));
    live.push(block);
  }
  return gaps.size();
}

}  // namespace frl
