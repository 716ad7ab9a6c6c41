/// Applies the context's memory limit to the tables that kernels keep on the C++ heap.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops {

/// Fails unless the context could allocate `count` items. Call it before filling a table on the C++ heap, because a
/// tiny model can describe any size. Tables of up to 1 MiB are not worth the trial allocation.
template <class Item>
void require_room(const Context& context, double count) {
  const double bytes = std::min(count * sizeof(Item), 0x1p56);
  if (bytes > 1 << 20) Array::create(context, DType::uint8, {static_cast<int64_t>(bytes)});
}

}  // namespace ferrule::ops
