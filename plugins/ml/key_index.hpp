/// Finding strings or numbers in a list of keys.
#pragma once

#include <bit>
#include <cmath>
#include <numeric>

#include "op_vocabulary.hpp"

namespace ferrule::ml {

/// Calls `visit` with a function that gives each element of `array` as something to sort by: a string or an int64.
/// Floats that are equal give the same, and so do all NaNs.
template <class Self, class Visit>
void with_sort_keys(const Viewable<Self>& array, Visit visit) {
  if (array.dtype() == DType::string) {
    const auto* offsets = array.part(0).template data<const int64_t>();
    const auto* bytes = array.part(1).template data<const char>();
    return visit([=](int64_t i) { return std::string_view(bytes + offsets[i], bytes + offsets[i + 1]); });
  }
  const auto widen = dispatch<int64_t, int32_t, int16_t, float, double>(array.dtype(), []<class T> {
    return +[](const void* elements, int64_t i) -> int64_t {
      const T element = static_cast<const T*>(elements)[i];
      if constexpr (std::integral<T>) return element;
      return std::isnan(element) ? -1 : std::bit_cast<int64_t>(element + 0.0);
    };
  });
  visit([widen, elements = array.data()](int64_t i) { return widen(elements, i); });
}

/// The order of a vector of keys, which all plans of a node share.
class KeyIndex {
 public:
  KeyIndex(const Prepare& prepare, Array keys) : keys_(std::move(keys)), count_(keys_.size()) {
    order_ = prepare.pack<int64_t>({}, 0, count_, [&](int64_t* order) {
      std::iota(order, order + count_, 0);
      with_sort_keys(keys_, [&](auto key) { std::ranges::stable_sort(order, order + count_, {}, key); });
    });
  }

  int64_t size() const { return count_; }

  /// Calls `found(i, positions)` for each element of `sought`, which has the keys' dtype, with the positions of the
  /// keys that equal it, in rising order.
  template <class Self, class Found>
  void search(const Viewable<Self>& sought, Found found) const {
    with_sort_keys(keys_, [&](auto key) {
      with_sort_keys(sought, [&](auto element) {
        if constexpr (std::same_as<decltype(key(0)), decltype(element(0))>) {
          for (int64_t i = 0, count = sought.size(); i < count; ++i)
            found(i, std::span(std::ranges::equal_range(order_, order_ + count_, element(i), {}, key)));
        }
      });
    });
  }

 private:
  Array keys_;
  int64_t count_;
  const int64_t* order_;
};

}  // namespace ferrule::ml
