/** @file Files: loading, saving, and adding a format. */
#ifndef FERRULE_FORMAT_H
#define FERRULE_FORMAT_H

#include <ferrule/array.h>
#include <ferrule/editor.h>

FRL_BEGIN_DECLS

/* A file of arrays is read and written as a graph with no nodes, whose outputs are constants. */

/** What a reader is given. */
typedef struct frl_source {
  uint64_t struct_size;
  const char* path; /**< NULL when loading from memory. */
  frl_array* bytes; /**< The whole file as uint8, aligned to 64. Arrays may retain it and point into it. */
  const frl_attr* const* options; /**< Checked, defaults included. */
  int64_t option_count;
} frl_source;

/** What a writer is given. `frl_sink_write` takes this very pointer. */
typedef struct frl_sink {
  uint64_t struct_size;
  const char* path; /**< Where the file will be, once the writer has succeeded. */
  const frl_attr* const* options;
  int64_t option_count;
} frl_sink;

/** Appends to the file, or with a `suffix` such as ".data" to a companion whose path is the file's plus that. */
FRL_EXPORT frl_error* frl_sink_write(frl_sink* sink, const char* suffix, const void* data, int64_t size);

enum { FRL_FORMAT_ARRAYS = 1 /**< It holds named arrays, not a model. */ };

typedef struct frl_format_desc {
  uint64_t struct_size;
  const char* name;
  const char* doc;
  const char* const* suffixes; /**< Endings of file names, such as ".onnx". */
  int64_t suffix_count;
  /** Whether these bytes look like this format; may be NULL. It chooses where the suffix does not. `out_accepted`
   *  starts as 1. */
  frl_error* (*probe)(void* user_data, const uint8_t* data, int64_t size, int32_t* out_accepted);
  frl_error* (*read)(void* user_data, const frl_source* source, frl_editor* editor); /**< Either may be NULL. */
  frl_error* (*write)(void* user_data, const frl_graph* graph, frl_sink* sink);
  const frl_attr* const* options;
  int64_t option_count;
  uint64_t flags; /**< FRL_FORMAT_* */
  void* user_data;
  frl_destroy_fn destroy;
  const char* plugin; /**< Set by the host in a catalog. */
} frl_format_desc;

typedef struct frl_file_options {
  uint64_t struct_size;
  const char* format; /**< By name. NULL: by the path's suffix, and else by the contents. */
  const frl_attr* const* options;
  int64_t option_count;
} frl_file_options;

/** Reads a new graph, and succeeds though some of its ops are missing. Opening a model never loads anyone else's code.
 *  Since ABI 2 it may load Ferrule's own op plugins, unless the context has FRL_CONTEXT_NO_AUTOLOAD. */
FRL_EXPORT frl_error* frl_graph_load(frl_context* context, const char* path, const frl_file_options* options,
                                     frl_graph** out_graph);

/** `frl_graph_load` from memory, which it copies. */
FRL_EXPORT frl_error* frl_graph_load_bytes(frl_context* context, const void* data, int64_t size,
                                           const frl_file_options* options, frl_graph** out_graph);

/** Writes a temporary file and renames it, so that a failure leaves any old file whole. */
FRL_EXPORT frl_error* frl_graph_save(const frl_graph* graph, const char* path, const frl_file_options* options);

/** Reads a new array: the only one in the file, or else the one called `name`, which may be NULL. */
FRL_EXPORT frl_error* frl_array_load(frl_context* context, const char* path, const char* name,
                                     const frl_file_options* options, frl_array** out_array);

/** Writes named arrays, in the manner of `frl_graph_save`. */
FRL_EXPORT frl_error* frl_array_save(frl_context* context, const char* path, const char* const* names,
                                     frl_array* const* arrays, int64_t count, const frl_file_options* options);

FRL_END_DECLS

#endif
