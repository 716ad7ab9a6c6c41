/// A cache through which plans share objects. It does not keep an object alive after its last user has gone.
#pragma once

#include <map>
#include <memory>

#include "core/locks.hpp"

namespace frl {

/// A key may hold addresses if the value keeps them alive: an entry is never found after its value has gone.
template <class Key, class Value>
class WeakCache {
 public:
  template <class Make>
  std::shared_ptr<Value> get(const Key& key, Make make) {
    if (std::shared_ptr<Value> value = find(key)) return value;
    const Turns::Turn turn(making_);
    if (std::shared_ptr<Value> value = find(key)) return value;
    std::shared_ptr<Value> value = make();

    const std::scoped_lock lock(mutex_);
    // Expired entries are swept only when the map has doubled, which keeps the amortised cost of an insertion low.
    if (entries_.size() >= sweep_size_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      sweep_size_ = 2 * entries_.size() + 16;
    }
    entries_[key] = value;
    return value;
  }

 private:
  std::shared_ptr<Value> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(key);
    return found != entries_.end() ? found->second.lock() : nullptr;
  }

  Turns making_;
  Mutex mutex_;
  std::map<Key, std::weak_ptr<Value>> entries_;
  size_t sweep_size_ = 0;
};

}  // namespace frl
