/** @file The context, which owns the registry, the thread pool, the devices and the limits. */
#ifndef FERRULE_CONTEXT_H
#define FERRULE_CONTEXT_H

#include <ferrule/base.h>

FRL_BEGIN_DECLS

enum { FRL_LOG_DEBUG = 1, FRL_LOG_INFO = 2, FRL_LOG_WARNING = 3 };

/** Receives the messages of the library and of its plugins, which never print. */
typedef struct frl_logger {
  uint64_t struct_size;
  void (*log)(void* user_data, int32_t level, const char* message);
  void* user_data;
  frl_destroy_fn destroy;
} frl_logger;

/** The source of host memory for arrays, arenas and packed weights. Graph structure uses the C++ heap. */
typedef struct frl_allocator {
  uint64_t struct_size;
  void* (*allocate)(void* user_data, int64_t size, int64_t alignment); /**< Returns NULL when out of memory. */
  void (*deallocate)(void* user_data, void* memory, int64_t size);
  void* user_data;
  frl_destroy_fn destroy;
} frl_allocator;

#if FRL_TARGET_ABI >= 2
enum {
  /** Since ABI 2. By default, when a node or a pattern names an op that is missing and one of Ferrule's own plugins has
   *  it, that plugin is loaded. This flag forbids that, so that no model can make any code load. A device or a pass
   *  that the caller asks for by name is still loaded. */
  FRL_CONTEXT_NO_AUTOLOAD = 1
};
#endif

typedef struct frl_context_options {
  uint64_t struct_size;
  int64_t threads; /**< The default for cached ops, the caller included. 0: one per CPU that the process may use. */
  int64_t memory_limit; /**< Bytes from the allocator, beyond which calls fail with FRL_ERROR_OUT_OF_MEMORY. 0: none. */
  const frl_logger* logger;
  const frl_allocator* allocator;
#if FRL_TARGET_ABI >= 2
  uint64_t flags; /**< Since ABI 2. FRL_CONTEXT_* */
#endif
} frl_context_options;

typedef struct frl_context_info {
  uint64_t struct_size;
  int64_t threads;
  int64_t memory_in_use; /**< Bytes now held from the allocator. */
  int64_t memory_peak;
} frl_context_info;

/** Makes a new context that has the built-in ops, passes and formats. Contexts share nothing. */
FRL_EXPORT frl_error* frl_context_create(const frl_context_options* options, frl_context** out_context);

/** A plugin must not retain its own context, which would then never be freed. */
FRL_EXPORT void frl_context_retain(frl_context* context);
FRL_EXPORT void frl_context_release(frl_context* context);

FRL_EXPORT frl_error* frl_context_get_info(const frl_context* context, frl_context_info* out_info);

/** Hands `message` to the context's logger, if it has one. */
FRL_EXPORT frl_error* frl_context_log(const frl_context* context, int32_t level, const char* message);

FRL_END_DECLS

#endif
