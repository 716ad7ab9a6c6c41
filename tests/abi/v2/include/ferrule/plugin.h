/** @file Plugins: their descriptor, what they register, loading them, and listing what is loaded. */
#ifndef FERRULE_PLUGIN_H
#define FERRULE_PLUGIN_H

#include <ferrule/format.h>
#include <ferrule/pass.h>

FRL_BEGIN_DECLS

enum { FRL_PLUGIN_RESIDENT = 1 /**< Its library is never closed, say because it starts threads. */ };

typedef struct frl_plugin_desc {
  uint64_t struct_size;
  int32_t min_abi;    /**< The oldest ABI that it needs: FRL_TARGET_ABI. A host that is older refuses it. */
  int32_t onnx_opset; /**< The form in which it expects ONNX's ops. 0: 27. */
  const char* name;
  const char* version; /**< The plugin's own; may be NULL. */
  /** Registers everything, once for each context; if it fails, nothing stays registered. `api` lives as long as the
   *  process. `instance` starts as `user_data`, and is what `destroy` later gets. */
  frl_error* (*create)(const frl_api* api, frl_registrar* registrar, void** instance);
  /** Follows a successful `create`, after the last use of anything that the plugin registered or made. */
  frl_destroy_fn destroy;
  void* user_data;
  uint64_t flags;   /**< FRL_PLUGIN_* */
  const char* path; /**< Set by the host in a catalog: the library's file, or "". */
} frl_plugin_desc;

/** The one symbol that a plugin exports. It only returns a static descriptor. A plugin links against nothing of
 *  Ferrule's, and calls `api->name` for each function `frl_name`. */
FRL_EXPORT const frl_plugin_desc* frl_plugin_init(void);

/** The context that is being registered with. A plugin may keep the pointer, and use it in any callback but
 *  a `destroy`, which may outlive the context. */
FRL_EXPORT frl_error* frl_registrar_get_context(frl_registrar* registrar, frl_context** out_context);

/** These copy the descriptor. A name that has an owner is FRL_ERROR_ALREADY_EXISTS, unless FRL_LOAD_OVERRIDE is set. */
FRL_EXPORT frl_error* frl_registrar_add_op(frl_registrar* registrar, const frl_op_desc* desc);
FRL_EXPORT frl_error* frl_registrar_add_pass(frl_registrar* registrar, const frl_pass_desc* desc);
FRL_EXPORT frl_error* frl_registrar_add_format(frl_registrar* registrar, const frl_format_desc* desc);

/** Offers an interface to the host, such as FRL_DEVICE_V1. One that it does not know gives FRL_ERROR_UNSUPPORTED, and
 *  the plugin may go on to offer an older version. */
FRL_EXPORT frl_error* frl_registrar_add_interface(frl_registrar* registrar, const frl_interface* offered);

enum {
  /** The plugin may replace ops, passes, formats and devices that have an owner, until it is unloaded. */
  FRL_LOAD_OVERRIDE = 1
};

typedef struct frl_plugin_options {
  uint64_t struct_size;
  uint64_t flags; /**< FRL_LOAD_* */
} frl_plugin_options;

/** Loads a plugin, which is trusted code. `library` is a path, or a name that is sought as NAME.so and libNAME.so in
 *  the folders of FERRULE_PLUGIN_PATH and then in `ferrule/` beside Ferrule's own library.
 *
 *  Loading a file again does nothing, unless it has changed: the new code then replaces the old for whatever is
 *  compiled from now on. `out_name`, which may be NULL, gets the plugin's name, valid as long as the context. */
FRL_EXPORT frl_error* frl_context_load_plugin(frl_context* context, const char* library,
                                              const frl_plugin_options* options, const char** out_name);

/** Registers a plugin that is part of the program, as `frl_context_load_plugin` does one from a file. */
FRL_EXPORT frl_error* frl_context_add_plugin(frl_context* context, const frl_plugin_desc* desc,
                                             const frl_plugin_options* options);

/** Removes a plugin's names at once. Graphs, cached ops and arrays that use it keep working, and keep it loaded. */
FRL_EXPORT frl_error* frl_context_unload_plugin(frl_context* context, const char* name);

/** Calls `visit` with a description of each live object, such as a graph, a cached op or an array, that keeps a plugin
 *  of this name loaded. For an unloaded plugin, no call means that its library has been closed. */
FRL_EXPORT frl_error* frl_context_visit_holders(frl_context* context, const char* name,
                                                frl_error* (*visit)(void* user_data, const char* holder),
                                                void* user_data);

/** What was registered at one moment, sorted by name. The descriptors are the host's copies, with defaults filled in
 *  and attachments merged. Of their callbacks only `example` may be called; the others just show what exists. */
typedef struct frl_catalog_info {
  uint64_t struct_size;
  const frl_plugin_desc* const* plugins;
  int64_t plugin_count;
  const frl_op_desc* const* ops;
  int64_t op_count;
  const frl_pass_desc* const* passes;
  int64_t pass_count;
  const frl_format_desc* const* formats;
  int64_t format_count;
  const char* const* devices;
  int64_t device_count;
} frl_catalog_info;

/** Makes a new catalog, which keeps its plugins loaded. */
FRL_EXPORT frl_error* frl_catalog_create(frl_context* context, frl_catalog** out_catalog);
FRL_EXPORT void frl_catalog_release(frl_catalog* catalog);
FRL_EXPORT frl_error* frl_catalog_get_info(const frl_catalog* catalog, frl_catalog_info* out_info);

FRL_END_DECLS

#endif
