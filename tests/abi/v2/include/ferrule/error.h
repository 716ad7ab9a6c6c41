/** @file Errors: a code, a message and a cause. */
#ifndef FERRULE_ERROR_H
#define FERRULE_ERROR_H

#include <ferrule/base.h>

FRL_BEGIN_DECLS

/** Error codes. Later releases may add more. */
enum {
  FRL_ERROR_FAILED = 1,           /**< None of the below; typically a plugin's own failure. */
  FRL_ERROR_INVALID_ARGUMENT = 2, /**< A wrong handle, name, dtype, shape, attribute or value. */
  FRL_ERROR_NOT_FOUND = 3,        /**< A missing file, plugin, op, pass or device. */
  FRL_ERROR_ALREADY_EXISTS = 4,
  FRL_ERROR_UNSUPPORTED = 5, /**< Valid, but beyond a limit, or nothing that is loaded can do it. */
  FRL_ERROR_OUT_OF_MEMORY = 6,
  FRL_ERROR_IO = 7,
  FRL_ERROR_CORRUPT = 8, /**< A file that is not what it should be. */
  FRL_ERROR_CANCELLED = 9,
  FRL_ERROR_PLUGIN = 10, /**< A plugin that cannot be loaded or that broke its contract. */
  FRL_ERROR_TIMED_OUT = 11
};

/** Returns a new error, never NULL. It takes ownership of `cause`, which may be NULL. */
FRL_EXPORT frl_error* frl_error_create(int32_t code, const char* message, frl_error* cause);

FRL_EXPORT void frl_error_release(frl_error* error);

/** The error's code, or 0 for NULL. */
FRL_EXPORT int32_t frl_error_code(const frl_error* error);

/** The whole message, which ends with that of the cause; "" for NULL. */
FRL_EXPORT const char* frl_error_message(const frl_error* error);

/** The error that led to this one, or NULL. */
FRL_EXPORT const frl_error* frl_error_cause(const frl_error* error);

FRL_END_DECLS

#endif
