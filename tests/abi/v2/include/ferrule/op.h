/** @file The operator descriptor: schema, inference, kernels, gradient, decomposition and examples. */
#ifndef FERRULE_OP_H
#define FERRULE_OP_H

#include <ferrule/editor.h>
#include <ferrule/kernel.h>

FRL_BEGIN_DECLS

enum {
  FRL_PORT_OPTIONAL = 1,
  FRL_PORT_VARIADIC = 2, /**< The last port only. It stands for one or more values, or for any number if optional. */
  /** An output that is the input `mutated_input` after a change: the kernel finds that input's contents in it. The host
   *  copies only if the old value is still needed. Variadic values pair up in order. */
  FRL_PORT_MUTATES = 4
};

/** A named input or output. */
typedef struct frl_port {
  uint64_t struct_size;
  const char* name;
  uint64_t dtypes;     /**< The set that it allows. 0: FRL_DTYPES_DEFAULT. */
  uint64_t kinds;      /**< The set that it allows. 0: dense. */
  int64_t dtype_group; /**< Ports with the same non-zero group have the same dtype. */
  uint64_t flags;      /**< FRL_PORT_* */
  int64_t mutated_input;
  const char* doc;
} frl_port;

/** One inference of a node, on a symbolic graph or for a plan. The `frl_infer_*` functions take this very pointer.
 *  The host has checked the inputs against the schema. */
typedef struct frl_infer {
  uint64_t struct_size;
  const frl_node* node;
  frl_dim_table* dim_table;
  const frl_type* const* inputs; /**< NULL where left out, and padded as in `frl_call`. */
  int64_t input_count;
  /** For `infer` to fill in; never NULL, and padded likewise. Each starts with an unknown rank, and with the dtype that
   *  the schema implies, if any. Whatever is still unknown in a plan is the kernel's to allocate. */
  frl_type* const* outputs;
  int64_t output_count;
} frl_infer;

/** Says that the outputs' shapes depend on the contents of an input, and gives them. It gives NULL if they are not
 *  known yet: `infer` then fills in what it can, and is called again for a plan, which is kept for those contents. An
 *  input of over 64 KiB that is not a constant is never given. */
FRL_EXPORT frl_error* frl_infer_require(frl_infer* infer, int64_t input, frl_array** out_contents);

/** States the contents of a small integer output, as `frl_value_info.elements` then gives them. */
FRL_EXPORT frl_error* frl_infer_set_elements(frl_infer* infer, int64_t output, const frl_dim* elements, int64_t count);

/** Infers the outputs of a subgraph from types for its inputs. Where `inputs` or an entry is NULL, all that is known
 *  of the node's own input is used, with both lists counted from their ends. */
FRL_EXPORT frl_error* frl_infer_subgraph(frl_infer* infer, const frl_graph* graph, const frl_type* const* inputs,
                                         int64_t input_count, frl_type* const* out_outputs, int64_t output_count);

/** One application of a gradient rule, which adds nodes that compute a vector-Jacobian product. */
typedef struct frl_gradient {
  uint64_t struct_size;
  frl_editor* editor;
  const frl_node* node;
  const frl_value* const* output_grads; /**< One for each output; NULL is zero. */
  const uint8_t* wanted;                /**< One for each input: whether its gradient is needed. */
  const frl_value** input_grads;        /**< For the rule to set, each with its input's type. NULL is zero. */
} frl_gradient;

/** One expansion of a node into other ops. Dims may be symbolic, and are numbers when a plan asks. */
typedef struct frl_decomposition {
  uint64_t struct_size;
  frl_editor* editor;
  const frl_node* node;      /**< A stand-in inside `editor`, with the node's attributes and inputs. */
  const frl_value** outputs; /**< For the callback to set, one for each output. Leaving all NULL declines. */
} frl_decomposition;

/** Adds example number `index` to an empty editor; `seed` varies its data. For an op, that is one node of the op on
 *  constants, which stand for its inputs. For a pass, it is a whole graph. */
typedef frl_error* (*frl_example_fn)(void* user_data, frl_editor* editor, int64_t index, uint64_t seed);

/** A named, versioned contract, such as "example.cost/1". The name fixes the layout of `table`. */
typedef struct frl_interface {
  uint64_t struct_size;
  const char* name;
  const void* table; /**< Not copied: it must live until `destroy`. */
  void* user_data;
  frl_destroy_fn destroy;
} frl_interface;

enum {
  /** Equal inputs give equal outputs, and nothing else happens. Other nodes keep their order and are never merged,
   *  folded or removed. */
  FRL_OP_PURE = 1,
  /** Output 0 is the bytes of input 0 under another shape. For dense arrays of numbers it needs no kernel. */
  FRL_OP_VIEW = 2,
  FRL_OP_RANDOM = 4,      /**< It calls `frl_call_random`. */
  FRL_OP_COMMUTATIVE = 8, /**< Swapping its two inputs changes nothing. */
  /** `infer` and `decompose` are also called while the dtype or rank of an input is unknown. */
  FRL_OP_PARTIAL_TYPES = 16,
  /** The descriptor has no schema. It adds its kernels, gradient, decomposition and interfaces to the op of that name
   *  and version, whenever some plugin provides it. */
  FRL_OP_ATTACH = 32
};

#if FRL_TARGET_ABI >= 2
enum {
  /** Since ABI 2. An op of the same domain and name that lacks this flag wins over this one, and needs no override. It
   *  wins whichever is loaded first, and even if its version is older. The flag is for an op that users may already
   *  have supplied themselves. */
  FRL_OP_YIELDS = 64,
  /** Since ABI 2. Its nodes may have attributes that the schema does not list. The host does not check those, and puts
   *  them after the listed ones in `frl_node_info.attrs`. */
  FRL_OP_OPEN_ATTRS = 128
};
#endif

/** An operator. Only `name`, and a schema's ports, are required. The host copies it all. */
struct frl_op_desc {
  uint64_t struct_size;
  const char* domain;
  const char* name;
  /** The version of the domain that has this form first. 0: 1, or FRL_ONNX_OPSET in the default one. */
  int64_t version;
  const char* doc;
  const frl_port* const* inputs;
  int64_t input_count;
  const frl_port* const* outputs;
  int64_t output_count;
  const frl_attr* const* attrs;
  int64_t attr_count;
  uint64_t flags; /**< FRL_OP_* */

  /** If NULL, the decomposition is inferred. Without one of those either, the kernel must allocate the outputs. */
  frl_error* (*infer)(void* user_data, frl_infer* infer);
  const frl_kernel_desc* const* kernels;
  int64_t kernel_count;
  frl_error* (*gradient)(void* user_data, const frl_gradient* gradient);
  /** Used where no kernel accepts the node, and for whichever of `infer` and `gradient` is NULL. */
  frl_error* (*decompose)(void* user_data, const frl_decomposition* decomposition);
  const frl_interface* const* interfaces;
  int64_t interface_count;

  /** Makes the op keep state between calls, one for each node and state handle. `source` is NULL for a fresh state, or
   *  the one to clone. The node is as the first plan to run it saw it; later calls may have other shapes. */
  frl_error* (*create_state)(void* user_data, const frl_node* node, const void* source, void** out_state);
  void (*destroy_state)(void* user_data, void* state);

  frl_example_fn example;
  int64_t example_count;

  void* user_data;
  frl_destroy_fn destroy;
  const char* plugin; /**< Set by the host in a catalog. */
};

/** Finds the interface `name` of a node's op, or gives NULL. It lives as long as the node. */
FRL_EXPORT frl_error* frl_node_find_interface(const frl_node* node, const char* name,
                                              const frl_interface** out_interface);

FRL_END_DECLS

#endif
