/** @file The interface through which a plugin takes in libraries that were built for another framework. */
#ifndef FERRULE_LOADER_H
#define FERRULE_LOADER_H

#include <ferrule/plugin.h>

FRL_BEGIN_DECLS

/** The name for `frl_registrar_add_interface` of an `frl_loader_v1`. */
#define FRL_LOADER_V1 "ferrule.loader/1"

/** With this, `frl_context_load_plugin` also takes a library that exports `symbol` in place of `frl_plugin_init`. It
 *  becomes a resident plugin that is named after its file, and that keeps the loader's plugin loaded. */
typedef struct frl_loader_v1 {
  uint64_t struct_size;
  const char* symbol;
  /** Registers what the library offers, as a plugin's `create` does. `library` is a handle for `dlsym`, which stays
   *  valid for as long as the process. `user_data` is the interface's. */
  frl_error* (*create)(void* user_data, void* library, const char* path, frl_registrar* registrar);
} frl_loader_v1;

FRL_END_DECLS

#endif
