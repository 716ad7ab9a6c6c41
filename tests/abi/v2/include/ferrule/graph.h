/** @file Reading a graph: its signature, nodes, values and inferred types. */
#ifndef FERRULE_GRAPH_H
#define FERRULE_GRAPH_H

#include <ferrule/attr.h>
#include <ferrule/type.h>

FRL_BEGIN_DECLS

/* A graph is immutable and in SSA form. Its nodes and values, and the pointers in their info structs, live as long as
 * it does. Inside an editor, nodes and values live as long as the editor, and those pointers until the next edit. */

typedef struct frl_graph_info {
  uint64_t struct_size;
  frl_context* context;
  const frl_dim_table* dim_table;
  const frl_value* const* inputs;
  int64_t input_count;
  const frl_value* const* outputs;
  const char* const* output_names; /**< One value can be several outputs, or an input, so outputs have own names. */
  int64_t output_count;
  const frl_node* const* nodes; /**< In running order. In an editor: as added, with removed nodes still listed. */
  int64_t node_count;
  const frl_value* const* constants;
  int64_t constant_count;
  const char* const* metadata_keys;
  const char* const* metadata_values;
  int64_t metadata_count;
} frl_graph_info;

enum {
  FRL_NODE_PURE = 1,       /**< Its op and all of its subgraphs are pure: it may be merged, folded or removed. */
  FRL_NODE_OVERRIDDEN = 2, /**< A plugin has replaced the op of this name, so its usual meaning cannot be assumed. */
  FRL_NODE_REMOVED = 4     /**< Removed from the editor that it is in. */
};

typedef struct frl_node_info {
  uint64_t struct_size;
  const char* name;
  const char* domain;
  const char* op_name;
  int64_t version;
  const frl_op_desc* op;          /**< As a catalog lists it; NULL if no loaded plugin provides the op. */
  const frl_value* const* inputs; /**< An optional input or output that is left out is NULL. */
  int64_t input_count;
  int64_t capture_count; /**< See `frl_node_desc`. */
  const frl_value* const* outputs;
  int64_t output_count;
  const frl_attr* const* attrs; /**< In the schema's order, defaults included. */
  int64_t attr_count;
  uint64_t flags; /**< FRL_NODE_* */
} frl_node_info;

enum {
  FRL_VALUE_INPUT = 1,
  FRL_VALUE_OUTPUT = 2,
  FRL_VALUE_PARAMETER = 4 /**< An input that callers do not pass: see `frl_editor_add_parameter`. */
};

#if FRL_TARGET_ABI >= 2
enum {
  FRL_VALUE_DEFAULT = 8 /**< Since ABI 2. A constant that callers may feed: see `frl_editor_declare_default`. */
};
#endif

typedef struct frl_value_info {
  uint64_t struct_size;
  const char* name; /**< Unique within a finished graph. */
  frl_graph* graph;
  frl_editor* editor;           /**< NULL unless the value is being edited. */
  const frl_node* producer;     /**< NULL for an input or a constant. */
  int64_t output_index;         /**< Among the producer's outputs. */
  const frl_node* const* users; /**< One entry for each use, in no particular order. */
  int64_t user_count;
  frl_array* constant; /**< The contents, read-only and in host memory, if they are the same on every call. */
  /** For an int32, int64 or bool array of at most FRL_MAX_RANK elements: what inference knows of each, or NULL. */
  const frl_dim* elements;
  int64_t element_count;
  uint64_t flags; /**< FRL_VALUE_*: whether it is in the graph's signature. */
} frl_value_info;

FRL_EXPORT void frl_graph_retain(frl_graph* graph);
FRL_EXPORT void frl_graph_release(frl_graph* graph);

FRL_EXPORT frl_error* frl_graph_get_info(const frl_graph* graph, frl_graph_info* out_info);

/** Finds a value or an output by name; FRL_ERROR_NOT_FOUND if there is none. */
FRL_EXPORT frl_error* frl_graph_find_value(const frl_graph* graph, const char* name, const frl_value** out_value);

/** Makes a new graph whose inputs have the given types, with every other type inferred again. A NULL entry keeps an
 *  input's type. A dim is a number, or FRL_DIM_UNKNOWN to keep what the graph says. */
FRL_EXPORT frl_error* frl_graph_infer(const frl_graph* graph, const frl_type* const* input_types, int64_t input_count,
                                      frl_graph** out_graph);

FRL_EXPORT frl_error* frl_node_get_info(const frl_node* node, frl_node_info* out_info);

/** Finds an attribute, or its default; FRL_ERROR_NOT_FOUND if the node has neither. */
FRL_EXPORT frl_error* frl_node_find_attr(const frl_node* node, const char* name, const frl_attr** out_attr);

FRL_EXPORT frl_error* frl_value_get_info(const frl_value* value, frl_value_info* out_info);

/** Copies out the value's type, whose expressions are in the dim table of its graph. */
FRL_EXPORT frl_error* frl_value_get_type(const frl_value* value, frl_type* out_type);

#if FRL_TARGET_ABI >= 2

/** Since ABI 2. Copies out the type of output number `output`, for showing and saving. It is the inferred type, with
 *  dims from `frl_editor_declare_output` if that gave the same rank. A declared symbol is used if it has a label. A
 *  declared number is used where inference has found neither a number nor a dim with a label. Nothing has checked that
 *  the declared dims are right, so never size memory by them. */
FRL_EXPORT frl_error* frl_graph_get_declared_type(const frl_graph* graph, int64_t output, frl_type* out_type);

/** Since ABI 2. Copies out the type of the arrays that may be fed in the place of a default. Its expressions are in the
 *  dim table of the value's graph. It is an error if the value lacks FRL_VALUE_DEFAULT. */
FRL_EXPORT frl_error* frl_value_get_fed_type(const frl_value* value, frl_type* out_type);

#endif

FRL_END_DECLS

#endif
