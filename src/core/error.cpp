#include "core/error.hpp"

#include <new>
#include <system_error>

namespace frl {
namespace {

// NOLINTBEGIN(bugprone-throwing-static-initialization): they are made at load time, while there is memory for them.
const Error out_of_memory(FRL_ERROR_OUT_OF_MEMORY, "out of memory");
const Error wrong_type(FRL_ERROR_INVALID_ARGUMENT, "the error is a handle of the wrong type");
// NOLINTEND(bugprone-throwing-static-initialization)

frl_error* to_c(const Error* error) { return to_handle<frl_error>(error); }

}  // namespace

Error::Error(int32_t code, std::string message, const Error* cause) {
  if (cause != nullptr) message += concat(message.empty() ? "" : ": ", cause->what());
  details_ = std::make_shared<Details>(
      Details{code, std::move(message), cause != nullptr ? std::make_unique<Error>(*cause) : nullptr});
}

const Error& error_of(const frl_error* error) noexcept {
  const Error* valid = if_valid<Error>(error);
  return valid != nullptr ? *valid : wrong_type;
}

frl_error* current_error() noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      return to_c(new Error(error));
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::system_error& error) {
      const bool lacks_memory = error.code() == std::errc::not_enough_memory;
      return to_c(new Error(lacks_memory ? FRL_ERROR_OUT_OF_MEMORY : FRL_ERROR_FAILED, error.what()));
    } catch (const std::exception& error) {
      return to_c(new Error(FRL_ERROR_FAILED, error.what()));
    } catch (...) {
      return to_c(new Error(FRL_ERROR_PLUGIN, "a callback threw an exception"));
    }
  } catch (const std::bad_alloc&) {
    return to_c(&out_of_memory);
  }
}

void release_error(frl_error* error) noexcept {
  if (error != to_c(&out_of_memory)) delete if_valid<Error>(error);
}

void rethrow(frl_error* error) {
  const std::unique_ptr<frl_error, void (*)(frl_error*)> owner(error, release_error);
  throw Error(error_of(error));
}

}  // namespace frl
