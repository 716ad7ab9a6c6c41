/// The objects behind handles: type tags and reference counts.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace frl {

/// Improbable numbers, so that a stray pointer is unlikely to pass for a handle.
enum class Tag : uint32_t {
  context = 0xF7E1'0001,
  array,
  graph,
  cached_op,
  state,
  editor,
  catalog,
  node,
  value,
  dim_table,
  subgraph,
  registrar,
  profile,
  error,
  call,
  prepare,
  infer,
  sink,
};

/// What a handle points at.
struct Tagged {
  Tag tag;
};

template <Tag kOwn>
struct TaggedAs : Tagged {
  static constexpr Tag kTag = kOwn;
  TaggedAs() : Tagged{kOwn} {}
};

template <class Handle>
Handle* to_handle(const Tagged* object) {
  return reinterpret_cast<Handle*>(const_cast<Tagged*>(object));
}

/// For a handle that is known to be right.
template <class T, class Handle>
T* from_handle(const Handle* handle) {
  return static_cast<T*>(reinterpret_cast<Tagged*>(const_cast<Handle*>(handle)));
}

/// Null unless it is a handle of that type. For the functions that cannot report an error.
template <class T, class Handle>
T* if_valid(const Handle* handle) {
  const bool valid = handle != nullptr && reinterpret_cast<const Tagged*>(handle)->tag == T::kTag;
  return valid ? from_handle<T>(handle) : nullptr;
}

template <class Self, Tag kOwn>
class RefCounted : public TaggedAs<kOwn> {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;

  void retain() const { references_.fetch_add(1, std::memory_order_relaxed); }
  void release() const {
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete static_cast<const Self*>(this);
  }
  bool has_one_owner() const { return references_.load(std::memory_order_acquire) == 1; }

 private:
  mutable std::atomic<int32_t> references_{0};
};

template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(T* object) : object_(object) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(const Ref& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(other.leak()) {}
  template <class U>
  Ref(const Ref<U>& other) : Ref(other.get()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->release();
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }
  /// Takes over a reference that a C caller had.
  static Ref adopt(T* object) {
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  /// Hands this reference to a C caller.
  T* leak() { return std::exchange(object_, nullptr); }

 private:
  T* object_ = nullptr;
};

template <class T, class... Args>
Ref<T> make_ref(Args&&... args) {
  return new T(std::forward<Args>(args)...);
}

}  // namespace frl
