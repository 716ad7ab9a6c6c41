/** @file Conventions, versions and handle types.
 *
 *  These hold for every declaration unless its comment says otherwise.
 *
 *  - Errors. A function that returns `frl_error*` returns NULL on success. On failure the caller owns the error, and no
 *    new handle is returned. A callback fails in the same way, and the host takes its error. NULL where it is not
 *    allowed, a handle of another type and an index out of range are FRL_ERROR_INVALID_ARGUMENT.
 *  - Ownership. Arguments are borrowed for the call; the host copies or retains what it keeps. A handle that a function
 *    calls "new" is the caller's to release. Retain and release accept NULL and are thread-safe. Any other returned
 *    pointer is borrowed from the handle that it came from.
 *  - Threads. A function is thread-safe unless it takes an editor, a registrar or a callback's argument, which belong
 *    to one thread at a time. Callbacks may be entered from several threads at once.
 *  - Structs. Zero a struct and set `struct_size` to its `sizeof`, also where the host fills it in. Zero is the default
 *    of every field, and a NULL options pointer means all defaults. A non-zero field or flag that the host does not
 *    know is refused. A struct may stop after any field: the host neither reads nor writes beyond `struct_size`.
 *    Structs have no padding, and only grow at their ends. Every `flags` is a `uint64_t`.
 *  - Lists are a pointer and an `int64_t` count. The pointer may be NULL if the count is 0.
 *  - `user_data` that the host keeps comes with a `destroy`, which may be NULL. It is called once, after the last use,
 *    even if the call that took it fails. A callback with no `destroy` is used only until that call returns.
 *  - Strings are NUL-terminated UTF-8. The domain "" (or NULL) is ONNX's default domain.
 *  - Everything is present since ABI 1, unless its comment, or that of its file, names a later one. */
#ifndef FERRULE_BASE_H
#define FERRULE_BASE_H

#include <stddef.h>
#include <stdint.h>

/** The newest ABI that these headers describe. */
#define FRL_ABI_VERSION 2

/** The oldest ABI that the including code must work with. Newer declarations are hidden; define it to see them. */
#ifndef FRL_TARGET_ABI
#define FRL_TARGET_ABI 1
#endif

/** The version of ONNX's default domain that graphs are held in. Readers convert other opsets to it. An op
 *  that a later opset added keeps its own version, and a later form of an older op is in the domain `ferrule`. */
#define FRL_ONNX_OPSET 27

#if defined(__GNUC__)
#define FRL_EXPORT __attribute__((visibility("default")))
#else
#define FRL_EXPORT
#endif

/* clang-format off */
#ifdef __cplusplus
#define FRL_BEGIN_DECLS extern "C" {
#define FRL_END_DECLS }
#else
#define FRL_BEGIN_DECLS
#define FRL_END_DECLS
#endif
/* clang-format on */

FRL_BEGIN_DECLS

/* Owned, reference-counted handles. Each keeps alive whatever it needs, so they can be released in any order. */
typedef struct frl_context frl_context;
typedef struct frl_array frl_array;
typedef struct frl_graph frl_graph;
typedef struct frl_cached_op frl_cached_op;
typedef struct frl_state frl_state;

/* Handles with one owner. */
typedef struct frl_error frl_error;
typedef struct frl_editor frl_editor;
typedef struct frl_catalog frl_catalog;
typedef struct frl_profile frl_profile;

/* Borrowed handles. */
typedef struct frl_node frl_node;
typedef struct frl_value frl_value;
typedef struct frl_dim_table frl_dim_table;
typedef struct frl_subgraph frl_subgraph;
typedef struct frl_registrar frl_registrar;

typedef struct frl_api frl_api;
typedef struct frl_op_desc frl_op_desc;

typedef void (*frl_destroy_fn)(void* user_data);

/** The newest ABI that the library implements. */
FRL_EXPORT int32_t frl_abi_version(void);

/** The library's release, such as "1.2.0". The string is static. */
FRL_EXPORT const char* frl_version(void);

/** The table of every function, as plugins receive it. It lives as long as the process. */
FRL_EXPORT const frl_api* frl_get_api(void);

FRL_END_DECLS

#endif
