/// Keeping a kernel's own tables within reach of the context's memory limit.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops {

/// Fails, as the plan's own memory later would, unless the context could give a table of `count` items. A kernel asks
/// before it fills one on the C++ heap, since a few bytes of a model can describe any size.
template <class Item>
void require_room(const Context& context, double count) {
  const double bytes = std::min(count * sizeof(Item), 0x1p56);
  if (bytes > 1 << 20) Array::create(context, DType::uint8, {static_cast<int64_t>(bytes)});
}

}  // namespace ferrule::ops
