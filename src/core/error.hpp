/// Errors. Inside the library they are exceptions; an `frl_error` is one of them on the heap.
#pragma once

#include <ferrule/error.h>

#include <exception>
#include <memory>

#include "core/object.hpp"
#include "core/text.hpp"

namespace frl {

class Error : public std::exception, public TaggedAs<Tag::error> {
 public:
  Error(int32_t code, std::string message) : Error(code, std::move(message), nullptr) {}
  /// The cause's message is appended to `message`.
  Error(int32_t code, std::string message, const Error* cause);

  const char* what() const noexcept override { return details_->message.c_str(); }
  int32_t code() const { return details_->code; }
  const Error* cause() const { return details_->cause.get(); }

 private:
  struct Details {
    int32_t code;
    std::string message;
    std::unique_ptr<const Error> cause;
  };
  std::shared_ptr<const Details> details_;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(int32_t code, const Parts&... message) {
  throw Error(code, concat(message...));
}

template <class... Parts>
[[noreturn]] void invalid(const Parts&... message) {
  fail(FRL_ERROR_INVALID_ARGUMENT, message...);
}

/// The error behind a handle that is not NULL. A handle of another type stands for an error that says so.
const Error& error_of(const frl_error* error) noexcept;

/// The exception being handled, as a new C error. It cannot fail: the error for a lack of memory is preallocated.
frl_error* current_error() noexcept;
void release_error(frl_error* error) noexcept;
[[noreturn]] void rethrow(frl_error* error);

/// Throws the result of a callback, if it failed.
inline void check(frl_error* error) {
  if (error != nullptr) [[unlikely]]
    rethrow(error);
}

/// Runs `body` at a C boundary.
template <class Body>
frl_error* guard(Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_error();
  }
}

/// Runs `body`, and then `afterwards` even if that failed. The first error is the one that is thrown.
template <class Body, class Afterwards>
void run_then(Body&& body, Afterwards&& afterwards) {
  try {
    body();
  } catch (...) {
    release_error(guard(afterwards));
    throw;
  }
  afterwards();
}

/// Runs `body`, and puts `where()` in front of any error from it.
template <class Where, class Body>
decltype(auto) within(Where&& where, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw Error(error.code(), where(), &error);
  }
}

}  // namespace frl
