/** @file Graph passes: writing them, matching patterns, partitioning, and running them. */
#ifndef FERRULE_PASS_H
#define FERRULE_PASS_H

#include <ferrule/op.h>

FRL_BEGIN_DECLS

/** One run of a pass on one graph. Subgraphs get runs of their own, before the graph that holds them. */
typedef struct frl_pass_call {
  uint64_t struct_size;
  frl_editor* editor;             /**< On a copy, which is dropped if the pass fails or breaks it. */
  const frl_attr* const* options; /**< Checked, in the declared order, defaults included. */
  int64_t option_count;
  int64_t depth;       /**< 0 for the main graph. */
  const char* device;  /**< What is being compiled for, such as "cpu"; NULL if the graph is only being optimised. */
  int64_t match_count; /**< For the pass to raise. Rewrites and partitions by the functions below count themselves. */
} frl_pass_call;

/** When a pass runs. */
enum {
  FRL_STAGE_ON_REQUEST = 0,
  FRL_STAGE_CLEAN_UP = 1, /**< By default: before the requested passes, and again after them. */
  FRL_STAGE_LOWERING = 2  /**< By default, last, and only for compiling. Its result need not be fit to save. */
};

#if FRL_TARGET_ABI >= 2
/** Since ABI 2. Landmarks for `frl_pass_desc.order`: where the built-in passes do each kind of work. To run before that
 *  work, subtract 1, and to run after it, add 1. Other built-in passes run in between, and may change in any release.
 *  The order among passes with equal numbers is unspecified. */
enum {
  FRL_ORDER_FOLD_CONSTANTS = 20,    /**< In the clean-up stage. All the others are in the lowering stage. */
  FRL_ORDER_FORMULAS = 1,           /**< Spelt-out normalisations and activations become one node each. */
  FRL_ORDER_ATTENTION = 3,          /**< Spelt-out attention becomes one node. */
  FRL_ORDER_QUANTIZED_FORMS = 5,    /**< Nodes between DequantizeLinear and QuantizeLinear start to work on bytes. */
  FRL_ORDER_FOLD_INTO_WEIGHTS = 10, /**< Scales and shifts become part of the weights before them. */
  FRL_ORDER_LAYOUT = 30,            /**< From here on, images may have their channels last. */
  FRL_ORDER_EPILOGUES = 42,         /**< From here on, elementwise nodes may be inside subgraphs. */
  FRL_ORDER_ELEMENTWISE = 50        /**< The remaining elementwise nodes are fused into loops. */
};
#endif

enum {
  FRL_PASS_MAIN_GRAPH_ONLY = 1,
  FRL_PASS_EXTENDS_SIGNATURE = 2, /**< It may append inputs, parameters and outputs to the main graph. */
  /** Clean-up, which folds and merges values, waits until it has run. For a pass that is given the names of values. */
  FRL_PASS_BEFORE_CLEAN_UP = 4,
#if FRL_TARGET_ABI >= 2
  /** Since ABI 2. For a pass of the lowering stage. It runs before nodes that have no kernel are replaced by their
   *  decompositions, and so before every lowering pass that lacks this flag, whatever their orders. */
  FRL_PASS_BEFORE_DECOMPOSING = 8,
  /** Since ABI 2. It may add, remove, rename, reorder and retype inputs and outputs. It runs on the main graph only. */
  FRL_PASS_CHANGES_SIGNATURE = 16,
#endif
};

typedef struct frl_pass_desc {
  uint64_t struct_size;
  const char* name;
  const char* doc;
  frl_error* (*run)(void* user_data, frl_pass_call* call);
  const frl_attr* const* options;
  int64_t option_count;
  int32_t stage;          /**< FRL_STAGE_* */
  int32_t order;          /**< Within a default stage, lower runs first. See FRL_ORDER_*. */
  uint64_t flags;         /**< FRL_PASS_* */
  frl_example_fn example; /**< Graphs that the pass changes, for the checker. */
  int64_t example_count;
  void* user_data;
  frl_destroy_fn destroy;
  const char* plugin; /**< Set by the host in a catalog. */
} frl_pass_desc;

/** One occurrence of a pattern. */
typedef struct frl_match {
  uint64_t struct_size;
  frl_editor* editor;
  const frl_value* root;
  const char* const* names;       /**< Every name in the pattern, */
  const frl_value* const* values; /**< and its value: NULL if it is in a part that was not used. */
  int64_t name_count;
  const frl_node* const* nodes; /**< The matched nodes. */
  int64_t node_count;

  /* For the callback to set. */
  const frl_value* replacement; /**< Takes the place of `root`. NULL declines the match, */
  const char* reason;           /**< for this reason, which may be NULL and must live until the next callback. */
#if FRL_TARGET_ABI >= 2
  /** Since ABI 2. The host sets this to the value of each root of the pattern, in order. The first is `root`. */
  const frl_value* const* roots;
  /** Since ABI 2. One entry for each root, which starts as NULL, for the callback to set. A root whose entry stays NULL
   *  is kept. If `replacement` is set, it counts as the first entry. Leaving all of them NULL declines the match. */
  const frl_value** replacements;
  int64_t root_count; /**< Since ABI 2. The length of both lists. */
#endif
} frl_match;

typedef frl_error* (*frl_rewrite_fn)(void* user_data, frl_match* match);

/** Calls `rewrite` for each occurrence of `pattern`, puts the replacement in place, and removes the matched nodes.
 *
 *  | Pattern                  | Matches                                                                            |
 *  |--------------------------|------------------------------------------------------------------------------------|
 *  | `x`                      | any value, the same one wherever the name appears; `_` binds nothing               |
 *  | `#w`                     | the same, if it is a constant                                                      |
 *  | `2`, `0.707~1e-3`        | a constant with that one element, within a relative tolerance (by default 1e-6)    |
 *  | `Mul(a, b)`, `my::Op(a)` | output 0 of such a node; the inputs of a commutative op in either order            |
 *  | `Conv(x, w, b?)`         | with an input that may be left out; `...` stands for any further inputs            |
 *  | `Softmax[axis=-1](x)`    | with these attributes: numbers, 'strings' or [lists]                               |
 *  | `Cast?(p)`               | the node, or else its first input alone                                            |
 *  | `p \| q`                 | either; parentheses group                                                          |
 *  | `y=p`                    | `p`, with its value named, which also leads to its node and attributes             |
 *  | `Split(x)@1`, `y@1`      | output 1 of such a node, or of the node that gives `y`                             |
 *  | `p, q`                   | several roots, each of which shares a name with an earlier one                     |
 *
 *  The last two forms exist since ABI 2. Also since then, a name with no domain that is not that of an op gives
 *  FRL_ERROR_NOT_FOUND. An op of another domain whose plugin is not loaded matches nothing.
 *
 *  There is no match if a node's output, other than a root, is also used outside, unless the node is written as
 *  `Op+(...)`; it then stays. Nodes that are not pure, or whose op is overridden, never match. Occurrences are taken
 *  from the end of the graph, or with several roots from its start, and one that is declined is offered again in each
 *  other way that it fits. A replacement must have its root's type. */
FRL_EXPORT frl_error* frl_editor_rewrite(frl_editor* editor, const char* pattern, frl_rewrite_fn rewrite,
                                         void* user_data);

#if FRL_TARGET_ABI >= 2
/** Since ABI 2. Calls `visit` for each occurrence of `pattern`, in running order, and replaces nothing. The pattern is
 *  as in `frl_editor_rewrite`, and no value is a root of two occurrences. The match is valid during the callback, and
 *  an error from `visit` ends the search. An op of any domain that no loaded plugin provides gives FRL_ERROR_NOT_FOUND.
 *
 *  For a finished graph, `editor` is NULL in each match, and the subgraphs are searched too, after the graph. For the
 *  graph of an editor they are not. All occurrences are then found first, so `visit` may edit the graph. */
FRL_EXPORT frl_error* frl_graph_find(const frl_graph* graph, const char* pattern,
                                     frl_error* (*visit)(void* user_data, const frl_match* match), void* user_data);
#endif

typedef struct frl_partition_desc {
  uint64_t struct_size;
  const frl_node_desc* node; /**< What each region becomes, as in `frl_editor_outline`. */
  frl_error* (*supports)(void* user_data, const frl_node* node, int32_t* out_supported);
  /** Sees each region, in running order, before it is taken; may be NULL. `out_accepted` starts as 1. */
  frl_error* (*review)(void* user_data, const frl_node* const* nodes, int64_t node_count, int32_t* out_accepted);
  void* user_data;
} frl_partition_desc;

/** Groups the supported pure nodes into connected regions that no path leaves and enters again, and outlines each. */
FRL_EXPORT frl_error* frl_editor_partition(frl_editor* editor, const frl_partition_desc* desc);

typedef struct frl_pass_request {
  uint64_t struct_size;
  const char* name;
  const frl_attr* const* options;
  int64_t option_count;
} frl_pass_request;

/** What one pass did. It is valid during the callback, which may retain the graphs. */
typedef struct frl_pass_report {
  uint64_t struct_size;
  const char* name;
  frl_graph* before;
  frl_graph* after;
  int64_t match_count;
  const char* const* misses; /**< Where its patterns came closest to matching: the node, expected and found. */
  int64_t miss_count;
} frl_pass_report;

enum { FRL_OPTIMIZE_NO_DEFAULT_PASSES = 1 };

typedef struct frl_optimize_options {
  uint64_t struct_size;
  /** Run in this order. Since ABI 2, a pass that would run by default and is given options here runs only at its usual
   *  place, with those options. Also since then, if no loaded plugin has a pass, Ferrule's own plugin of that name is
   *  loaded. */
  const frl_pass_request* const* passes;
  int64_t pass_count;
  const char* const* disabled_passes; /**< Default passes to skip. */
  int64_t disabled_pass_count;
  const char* const* outputs; /**< If any: the names of values to be the outputs, intermediate ones too. */
  int64_t output_count;
  const char* const* parameters; /**< Constants that become parameters before any pass runs. */
  int64_t parameter_count;
  uint64_t flags;                                                        /**< FRL_OPTIMIZE_* */
  frl_error* (*observe)(void* user_data, const frl_pass_report* report); /**< Called after each pass; may be NULL. */
  void* user_data;
#if FRL_TARGET_ABI >= 2
  /** Since ABI 2. The names of constants with FRL_VALUE_DEFAULT that become inputs, after the other inputs and in this
   *  order. Each call must then feed them. The remaining defaults become plain constants. A name that is not that of a
   *  default gives FRL_ERROR_NOT_FOUND, and it is an error to list one twice. */
  const char* const* fed_defaults;
  int64_t fed_default_count;
#endif
} frl_optimize_options;

/** Makes a new graph by running the clean-up passes and the requested ones. The host verifies the graph after each;
 *  one that fails or breaks it is named in the error. */
FRL_EXPORT frl_error* frl_graph_optimize(const frl_graph* graph, const frl_optimize_options* options,
                                         frl_graph** out_graph);

FRL_END_DECLS

#endif
