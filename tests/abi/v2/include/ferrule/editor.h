/** @file Building and editing graphs. */
#ifndef FERRULE_EDITOR_H
#define FERRULE_EDITOR_H

#include <ferrule/graph.h>

FRL_BEGIN_DECLS

/** A node, apart from its inputs. */
typedef struct frl_node_desc {
  uint64_t struct_size;
  const char* domain;
  const char* op_name;
  int64_t version;  /**< Of the domain: the newest schema up to it is used. 0: the newest that is loaded. */
  const char* name; /**< For messages; may be NULL. */
  const frl_attr* const* attrs;
  int64_t attr_count;
  int64_t output_count;            /**< 0: as many as the schema requires, and at least one. */
  const char* const* output_names; /**< May be NULL, as may an entry. An entry "" leaves an optional output out. */
  /** A subgraph sees outer values only through inputs. This many of the node's last inputs are such captures, and feed
   *  the last inputs of each of its subgraphs. The schema does not list them. */
  int64_t capture_count;
} frl_node_desc;

enum {
  /** A node whose inference fails gets unknown types, and fails only if it is run. For a branch that may never be. */
  FRL_EDITOR_DEFER_ERRORS = 1
};

/** Makes a new editor on a copy of `graph`, or on an empty graph if that is NULL. `flags` are FRL_EDITOR_*. */
FRL_EXPORT frl_error* frl_editor_create(frl_context* context, const frl_graph* graph, uint64_t flags,
                                        frl_editor** out_editor);

/** Only for an editor from `frl_editor_create`; one that a callback receives is the host's. */
FRL_EXPORT void frl_editor_release(frl_editor* editor);

/** Makes a new graph of the editor's present state: sorted, verified, inferred again, with no unused constants. */
FRL_EXPORT frl_error* frl_editor_finish(frl_editor* editor, frl_graph** out_graph);

/** The graph being edited, only for `frl_graph_get_info` and `frl_graph_find_value`, and since ABI 2 for
 *  `frl_graph_find` and `frl_graph_get_declared_type`. */
FRL_EXPORT frl_error* frl_editor_get_graph(frl_editor* editor, const frl_graph** out_graph);

/** The table in which to make the symbols and expressions of this graph's types. */
FRL_EXPORT frl_error* frl_editor_get_dim_table(frl_editor* editor, frl_dim_table** out_table);

/** Appends an input to the signature. A NULL `type` leaves everything about it unknown. */
FRL_EXPORT frl_error* frl_editor_add_input(frl_editor* editor, const char* name, const frl_type* type,
                                           const frl_value** out_value);

/** Adds a constant. It shares the array's elements where it can, so they must not change later. `name` may be NULL. */
FRL_EXPORT frl_error* frl_editor_add_constant(frl_editor* editor, const char* name, frl_array* array,
                                              const frl_value** out_value);

/** Appends a parameter: an input with a first value, a dense array of numbers that is shared as a constant's is. Passes
 *  and inference see only its type. A cached op holds the value, and leaves the parameter out of its signature. A saved
 *  graph has it as a constant. */
FRL_EXPORT frl_error* frl_editor_add_parameter(frl_editor* editor, const char* name, frl_array* array,
                                               const frl_value** out_value);

/** Makes `value` the parameter's value in the next call, by appending an output that a cached op leaves out of its
 *  signature too. The parameter then lives in the state handle, where ops that mutate it do so with no copy. */
FRL_EXPORT frl_error* frl_editor_update_parameter(frl_editor* editor, const frl_value* parameter,
                                                  const frl_value* value);

/** Adds a node, checks it against its schema and infers its outputs. An op that no plugin provides is accepted here,
 *  with unknown outputs, and refused when the graph is compiled. */
FRL_EXPORT frl_error* frl_editor_add_node(frl_editor* editor, const frl_node_desc* desc, const frl_value* const* inputs,
                                          int64_t input_count, const frl_node** out_node);

/** Appends an output to the signature. A NULL `name` takes the value's. */
FRL_EXPORT frl_error* frl_editor_add_output(frl_editor* editor, const char* name, const frl_value* value);

/** Sets one entry of the model's metadata, or removes it if `value` is NULL. */
FRL_EXPORT frl_error* frl_editor_set_metadata(frl_editor* editor, const char* key, const char* value);

/** Records the type that a file declares for a node's output. It is used only while no plugin provides the op. */
FRL_EXPORT frl_error* frl_editor_set_type_hint(frl_editor* editor, const frl_value* value, const frl_type* type);

/** Makes the graph's outputs and every user of `value` use `replacement`. Outputs keep their names. The node that
 *  produces `replacement` goes on using `value`. Since ABI 2, so do all the nodes that were added to this editor to
 *  compute `replacement`. So replacing `x` by `f(x)` inserts `f` after `x`, however many nodes `f` has. */
FRL_EXPORT frl_error* frl_editor_replace(frl_editor* editor, const frl_value* value, const frl_value* replacement);

/** Makes `node` take `value` as its input `index`. */
FRL_EXPORT frl_error* frl_editor_set_input(frl_editor* editor, const frl_node* node, int64_t index,
                                           const frl_value* value);

/** Removes a node whose outputs nothing uses. */
FRL_EXPORT frl_error* frl_editor_remove_node(frl_editor* editor, const frl_node* node);

/** Infers a node's outputs again, after its inputs were replaced by better known ones. */
FRL_EXPORT frl_error* frl_editor_infer_node(frl_editor* editor, const frl_node* node);

/** Adds the nodes of `node`'s decomposition, and writes the value that stands for each of its outputs. The node itself
 *  stays. `out_done` gets 0, and nothing is added, if the op has no decomposition for these inputs. */
FRL_EXPORT frl_error* frl_editor_decompose(frl_editor* editor, const frl_node* node, const frl_value** out_values,
                                           int32_t* out_done);

/** Applies the gradient rule of `node`'s op; arrays are as in `frl_gradient`. With no rule, `out_done` gets 0. */
FRL_EXPORT frl_error* frl_editor_differentiate(frl_editor* editor, const frl_node* node,
                                               const frl_value* const* output_grads, const uint8_t* wanted,
                                               const frl_value** out_input_grads, int32_t* out_done);

/** Moves `nodes` into a subgraph, and puts in their place one node of `desc` with that subgraph as its attribute
 *  "body". Each outer value that they use becomes one capture, constants go inside, and each value that is used
 *  outside becomes one output. It is an error if a node is not pure, or a path leaves the set and enters it again. */
FRL_EXPORT frl_error* frl_editor_outline(frl_editor* editor, const frl_node* const* nodes, int64_t node_count,
                                         const frl_node_desc* desc, const frl_node** out_node);

#if FRL_TARGET_ABI >= 2

/** Since ABI 2. Replaces all the attributes of a node, and infers its outputs again. An attribute that is not listed
 *  returns to its default. If the call fails, the node stays as it was. */
FRL_EXPORT frl_error* frl_editor_set_attrs(frl_editor* editor, const frl_node* node, const frl_attr* const* attrs,
                                           int64_t attr_count);

/** Since ABI 2. Inlines the finished graph `graph`: adds copies of its nodes and constants, and infers them from
 *  `inputs`, which has one value for each of the graph's inputs, parameters included. `out_values` must have room for
 *  one value for each of the graph's outputs. The graph's defaults become plain constants, and the added values may get
 *  other names. If the call fails, some of the added nodes may remain. */
FRL_EXPORT frl_error* frl_editor_add_graph(frl_editor* editor, const frl_graph* graph, const frl_value* const* inputs,
                                           int64_t input_count, const frl_value** out_values);

/* The next four functions change the signature. A pass that calls them needs FRL_PASS_CHANGES_SIGNATURE. */

/** Since ABI 2. Renames an input, gives it another type, or both. A NULL `name` or `type` leaves that unchanged. The
 *  nodes that use the input are inferred again when the graph is finished. It is an error if `input` is a parameter,
 *  or if another input has the name. */
FRL_EXPORT frl_error* frl_editor_change_input(frl_editor* editor, const frl_value* input, const char* name,
                                              const frl_type* type);

/** Since ABI 2. Keeps only these of the graph's inputs, in this order. Parameters count as inputs. It is an error to
 *  list an input twice, to leave out one that is used or updated, or to use a removed input later. */
FRL_EXPORT frl_error* frl_editor_set_inputs(frl_editor* editor, const frl_value* const* inputs, int64_t input_count);

/** Since ABI 2. Makes `values` the graph's outputs. The updates of parameters stay, and follow them. If `names` or one
 *  of its entries is NULL, the output takes the value's name. It is an error to give two different values one name. */
FRL_EXPORT frl_error* frl_editor_set_outputs(frl_editor* editor, const char* const* names,
                                             const frl_value* const* values, int64_t output_count);

/** Since ABI 2. Keeps only the nodes that compute `outputs` from `inputs`, and makes those two lists the signature.
 *  They may hold any of the editor's values. An entry of `inputs` that is not an input yet is replaced by a new input
 *  of its name. The parameters that the remaining nodes need follow `inputs`, and no parameter is updated any more. It
 *  is an error if those nodes need any other input. */
FRL_EXPORT frl_error* frl_editor_cut(frl_editor* editor, const frl_value* const* inputs, int64_t input_count,
                                     const frl_value* const* outputs, int64_t output_count);

/** Since ABI 2. Records the shape that a file declares for output number `output`, for `frl_graph_get_declared_type`.
 *  Only the rank and the dims of `type` count, and inference never uses them. An edit of the signature that could make
 *  the record false may drop it. */
FRL_EXPORT frl_error* frl_editor_declare_output(frl_editor* editor, int64_t output, const frl_type* type);

/** Since ABI 2. Marks a constant as the default of an optional input, which has the constant's name and takes arrays of
 *  `type`. The constant must have a name, and must itself fit `type`. It gets FRL_VALUE_DEFAULT, and the finished graph
 *  keeps it even if nothing uses it. The signature changes only when `frl_optimize_options.fed_defaults` names it. */
FRL_EXPORT frl_error* frl_editor_declare_default(frl_editor* editor, const frl_value* constant, const frl_type* type);

#endif

FRL_END_DECLS

#endif
