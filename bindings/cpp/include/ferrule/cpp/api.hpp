/// The function table, errors as exceptions, and reference-counted handles.
#pragma once

#if __cplusplus < 202002L
#error "Ferrule's C++ headers need C++20: compile with -std=c++20"
#endif

#include <ferrule/ferrule.h>

#include <concepts>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace ferrule {

/// Lists of integers, of floating-point numbers and of strings.
using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;
using Strings = std::vector<std::string>;

namespace detail {

// Hidden, so that each library has its own and none is pinned in memory by a unique symbol.
[[gnu::visibility("hidden")]] inline const frl_api* table = nullptr;

template <class T>
void append(std::string& text, const T& part) {
  if constexpr (std::convertible_to<const T&, std::string_view>) {
    text += part;
  } else if constexpr (std::integral<T>) {
    text += std::to_string(part);
  } else if constexpr (std::floating_point<T>) {
    char digits[32];
    std::snprintf(digits, sizeof digits, "%g", static_cast<double>(part));
    text += digits;
  } else if constexpr (requires { to_string(part); }) {
    text += to_string(part);
  } else {
    text += '[';
    const char* separator = "";
    for (const auto& item : part) append(text += std::exchange(separator, ","), item);
    text += ']';
  }
}

}  // namespace detail

/// The table of the C functions: `api().name` is `frl_name`. In a plugin, it is valid once the plugin's body has
/// started.
inline const frl_api& api() { return *detail::table; }

/// Joins strings, numbers, dtypes, dims, types, and lists of them (as "[2,3]") into one string.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (detail::append(text, parts), ...);
  return text;
}

/// What this layer throws when a call fails. It holds an `frl_error`.
class Error : public std::exception {
 public:
  /// A new error with one of the codes FRL_ERROR_*.
  Error(int32_t code, const std::string& message) : Error(api().error_create(code, message.c_str(), nullptr)) {}
  /// Takes ownership of `error`.
  explicit Error(frl_error* error) : error_(error, api().error_release) {}

  /// The message.
  const char* what() const noexcept override { return api().error_message(error_.get()); }
  /// One of FRL_ERROR_*.
  int32_t code() const { return api().error_code(error_.get()); }
  /// The same error, with `where` in front of its message.
  Error within(const std::string& where) const { return Error(api().error_create(code(), where.c_str(), copy())); }
  /// A new C error with this code and message.
  frl_error* copy() const { return api().error_create(code(), what(), nullptr); }

 private:
  std::shared_ptr<frl_error> error_;
};

/// Throws the result of a C call as an `Error`, unless it is null.
inline void check(frl_error* error) {
  if (error != nullptr) [[unlikely]]
    throw Error(error);
}

/// Throws an `Error` with the code FRL_ERROR_INVALID_ARGUMENT, whose message is the parts as `concat` joins them. The
/// host adds which node or pass it came from.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... message) {
  throw Error(FRL_ERROR_INVALID_ARGUMENT, concat(message...));
}

/// Calls `fail` with the message unless `condition` holds.
template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) [[unlikely]]
    fail(message...);
}

namespace detail {

[[gnu::cold, gnu::noinline]] inline frl_error* current_error() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return error.copy();
  } catch (const std::bad_alloc&) {
    return api().error_create(FRL_ERROR_OUT_OF_MEMORY, "out of memory", nullptr);
  } catch (const std::exception& error) {
    return api().error_create(FRL_ERROR_FAILED, error.what(), nullptr);
  } catch (...) {
    return api().error_create(FRL_ERROR_FAILED, "unknown exception", nullptr);
  }
}

}  // namespace detail

/// Runs the body of a C callback, and turns whatever it throws into the callback's result.
template <class Body>
frl_error* guard(Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return detail::current_error();
  }
}

namespace detail {

/// Calls a C function whose last parameter is its result.
template <class Result, class Function, class... Args>
Result get(Function function, Args... args) {
  Result result{};
  if constexpr (requires { result.struct_size; }) result.struct_size = sizeof result;
  check(function(args..., &result));
  return result;
}

template <class T>
void destroy(void* object) {
  delete static_cast<T*>(object);
}

inline const char* or_null(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

inline std::vector<const char*> c_strings(const Strings& strings) {
  std::vector<const char*> result;
  result.reserve(strings.size());
  for (const std::string& text : strings) result.push_back(text.c_str());
  return result;
}

/// The C handles or structs behind a list of wrappers.
template <class List>
auto unwrap(const List& wrappers) {
  std::vector<decltype(wrappers.begin()->get())> result;
  result.reserve(wrappers.size());
  for (const auto& wrapper : wrappers) result.push_back(wrapper.get());
  return result;
}

/// The ABI's form of a list of structs.
template <class T>
std::vector<const T*> addresses(const std::vector<T>& structs) {
  std::vector<const T*> result;
  result.reserve(structs.size());
  for (const T& item : structs) result.push_back(&item);
  return result;
}

/// One reference to an owned handle, or none.
template <class Self, class Raw, auto kRetain, auto kRelease>
class Handle {
 public:
  Handle() = default;
  Handle(const Handle& other) : raw_(other.raw_) { (api().*kRetain)(raw_); }
  Handle(Handle&& other) noexcept : raw_(other.release()) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Handle() {
    if (raw_ != nullptr) (api().*kRelease)(raw_);
  }

  /// Takes ownership of a C handle's reference.
  static Self adopt(Raw* raw) {
    Self self;
    self.raw_ = raw;
    return self;
  }
  /// Takes a new reference to a borrowed C handle.
  static Self share(Raw* raw) {
    (api().*kRetain)(raw);
    return adopt(raw);
  }

  /// The C handle, which this object goes on owning.
  Raw* get() const { return raw_; }
  /// Gives the C handle and its reference to the caller, and leaves this object empty.
  Raw* release() { return std::exchange(raw_, nullptr); }
  /// False if this object is empty, as a default-constructed one is.
  explicit operator bool() const { return raw_ != nullptr; }

 private:
  Raw* raw_ = nullptr;
};

}  // namespace detail
}  // namespace ferrule
