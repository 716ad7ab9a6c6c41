/// Checked access to what crosses the ABI: handles, versioned structs, lists and user data.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "core/error.hpp"

namespace frl {

template <class T>
T& not_null(T* pointer, const char* what) {
  if (pointer == nullptr) [[unlikely]]
    invalid(what, " is NULL");
  return *pointer;
}

/// The object behind a handle, which must be of that type.
template <class T, class Handle>
T& object(const Handle* handle, const char* what) {
  if (not_null(reinterpret_cast<const Tagged*>(handle), what).tag != T::kTag) [[unlikely]] {
    invalid(what, " is a handle of the wrong type");
  }
  return *from_handle<T>(handle);
}

/// Null for NULL.
template <class T, class Handle>
T* optional_object(const Handle* handle, const char* what) {
  return handle != nullptr ? &object<T>(handle, what) : nullptr;
}

/// The host's object behind the struct that a callback was given. Its tag follows the struct.
template <class T, class Struct>
T& object_around(Struct* raw, const char* what) {
  if (not_null(raw, what).struct_size != sizeof *raw || static_cast<T*>(raw)->tag != T::kTag) [[unlikely]] {
    invalid(what, " is not the very pointer that such a callback was given");
  }
  return *static_cast<T*>(raw);
}

template <class T>
std::span<T> list(T* items, int64_t count, const char* what) {
  if (count < 0) [[unlikely]]
    invalid("the count of ", what, " is negative");
  if (count > 0 && items == nullptr) [[unlikely]]
    invalid(what, " is NULL");
  return {items, static_cast<size_t>(count)};
}

inline std::string required_text(const char* text, const char* what) {
  if (not_null(text, what) == '\0') invalid(what, " is empty");
  return text;
}

inline void check_flags(uint64_t flags, uint64_t known, const char* what) {
  if ((flags & ~known) != 0) [[unlikely]] {
    fail(FRL_ERROR_UNSUPPORTED, what, " has flags that this version of Ferrule does not know: ", flags & ~known);
  }
}

/// A larger `struct_size` means that the field is uninitialised, or that the pointer is to something else.
constexpr uint64_t kMaxStructSize = 1 << 16;

/// One field of a caller's struct that has not been checked yet. Zero if the struct is NULL or does not have it.
template <class Struct, class Field>
Field peek(const Struct* raw, Field Struct::* field) noexcept {
  if (raw == nullptr || raw->struct_size > kMaxStructSize) return {};
  const size_t offset = reinterpret_cast<const char*>(&(raw->*field)) - reinterpret_cast<const char*>(raw);
  return offset < raw->struct_size && sizeof(Field) <= raw->struct_size - offset ? raw->*field : Field{};
}

/// Checks that a struct of a caller's version, which may be longer than `known_size`, sets no field beyond that.
inline void check_struct_size(const void* raw, uint64_t size, size_t known_size, const char* what) {
  if (size < sizeof(uint64_t) || size > kMaxStructSize) {
    invalid(what, " has the struct_size ", size, "; set it to its sizeof");
  }
  const auto* bytes = static_cast<const char*>(raw);
  if (size > known_size && std::any_of(bytes + known_size, bytes + size, [](char byte) { return byte != 0; })) {
    fail(FRL_ERROR_UNSUPPORTED, what, " sets a field that this version of Ferrule does not know");
  }
}

/// A caller's struct in this version's form. Fields that the caller does not have are zero.
template <class Struct>
Struct read_struct(const Struct* raw, const char* what) {
  const uint64_t size = not_null(raw, what).struct_size;
  if (size == sizeof(Struct)) [[likely]]
    return *raw;
  check_struct_size(raw, size, sizeof(Struct), what);
  Struct result{};
  std::memcpy(&result, raw, std::min<size_t>(size, sizeof result));
  result.struct_size = sizeof result;
  return result;
}

template <class Struct>
Struct read_options(const Struct* raw, const char* what) {
  return raw != nullptr ? read_struct(raw, what) : Struct{};
}

/// Writes the fields that both the caller's version of the struct and this one have.
template <class Struct>
void write_struct(Struct* out, Struct value, const char* what) {
  value.struct_size = not_null(out, what).struct_size;
  if (value.struct_size == sizeof value) [[likely]] {
    *out = value;
  } else {
    check_struct_size(out, value.struct_size, value.struct_size, what);
    std::memcpy(out, &value, std::min<size_t>(value.struct_size, sizeof value));
  }
}

/// A `user_data` with its `destroy`.
class UserData {
 public:
  UserData() = default;
  UserData(void* data, frl_destroy_fn destroy) : data_(data), destroy_(destroy) {}
  UserData(UserData&& other) noexcept : data_(other.data_), destroy_(std::exchange(other.destroy_, nullptr)) {}
  UserData& operator=(UserData other) noexcept {
    std::swap(data_, other.data_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~UserData() {
    if (destroy_ != nullptr) destroy_(data_);
  }

  /// Takes ownership of a descriptor's `user_data`.
  /// Call it before checking the descriptor, so that an error leaks nothing.
  template <class Struct>
  static UserData of(const Struct* raw) {
    return {peek(raw, &Struct::user_data), peek(raw, &Struct::destroy)};
  }

  void* get() const { return data_; }

 private:
  void* data_ = nullptr;
  frl_destroy_fn destroy_ = nullptr;
};

}  // namespace frl
