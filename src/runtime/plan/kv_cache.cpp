#include "runtime/plan/kv_cache.hpp"

namespace frl {

Cache::Cache(std::shared_ptr<Memory> memory, const View& contents, int64_t axis, int64_t capacity)
    : memory_(std::move(memory)), axis_(axis) {
  if (!is_plain(contents) || dtype_info(contents.dtype).bits < 8 || !on_host(contents) || axis >= contents.rank) {
    invalid("a cache along axis ", axis, " cannot hold ", describe(contents));
  }
  std::vector<int64_t> dims(contents.dims, contents.dims + contents.rank);
  dims[axis] = std::max(dims[axis], capacity);
  storage_ = Array::allocate(memory_, contents.dtype, dims);
  contents_ = prefix(contents.dims[axis]);
  copy_elements(contents, contents_->view());
}

Ref<Array> Cache::prefix(int64_t length) const {
  View view = storage_->view();
  int64_t dims[FRL_MAX_RANK], strides[FRL_MAX_RANK];
  write_strides(dims_of(view), strides);
  std::ranges::copy(dims_of(view), dims);
  dims[axis_] = length;
  view.dims = dims;
  view.strides = strides;
  storage_->retain();
  return Array::wrap(view, {storage_.get(), [](void* storage) { static_cast<Array*>(storage)->release(); }});
}

Ref<Array> Cache::extended(int64_t axis, int64_t length) const {
  return axis == axis_ && length <= capacity() ? prefix(length) : nullptr;
}

bool Cache::has_room_for(const View& contents) const {
  const View& storage = storage_->view();
  if (!is_plain(contents) || !on_host(contents) || contents.dtype != storage.dtype || contents.rank != storage.rank)
    return false;
  for (int64_t i = 0; i < storage.rank; ++i) {
    if (i == axis_ ? contents.dims[i] > storage.dims[i] : contents.dims[i] != storage.dims[i]) return false;
  }
  return true;
}

Cache Cache::with(const View& contents) const {
  const bool in_place = contents.data == storage_->view().data;
  // Filled positions must not be overwritten, so contents from elsewhere need new storage unless the cache is empty.
  if (!has_room_for(contents) || (!in_place && length() > 0)) {
    const bool outgrown = axis_ < contents.rank && contents.dims[axis_] > capacity();
    return {memory_, contents, axis_, outgrown ? 2 * capacity() : capacity()};
  }
  Cache next = *this;
  next.contents_ = prefix(contents.dims[axis_]);
  if (!in_place) copy_elements(contents, next.contents_->view());
  return next;
}

}  // namespace frl
