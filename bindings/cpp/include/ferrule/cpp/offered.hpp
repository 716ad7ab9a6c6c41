/// What the wrappers of an op's interfaces share.
#pragma once

#include <ferrule/cpp/rules.hpp>

namespace ferrule::detail {

/// An interface that owns its table and the `user_data` of its callbacks.
struct Offered {
  template <class Table, class Data = std::nullptr_t>
  static Offered of(const char* name, Table table, Data data = {}) {
    const auto both = std::make_shared<std::pair<Table, Data>>(table, std::move(data));
    return {{sizeof(frl_interface), name, &both->first, &both->second}, both};
  }

  frl_interface raw;
  std::shared_ptr<void> owner;
};

/// Writes the values that a rule has returned into the `count` slots of its C argument.
inline void deliver(const Values& values, const frl_value** slots, int64_t count) {
  for (int64_t i = 0; i < std::min(count, std::ssize(values)); ++i) slots[i] = values[i].get();
}

}  // namespace ferrule::detail
