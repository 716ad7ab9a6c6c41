/** @file Kernels: prepared once for each plan, then run on ready views. */
#ifndef FERRULE_KERNEL_H
#define FERRULE_KERNEL_H

#include <ferrule/array.h>
#include <ferrule/graph.h>

FRL_BEGIN_DECLS

/** One run of a kernel. The `frl_call_*` functions take this very pointer, not a copy of the struct. */
typedef struct frl_call {
  uint64_t struct_size;
  /** An optional input or output that is left out is NULL. Both arrays have an entry for every port of the schema that
   *  is not variadic, even beyond the count. Elements are aligned at least to their own size. */
  const frl_view* const* inputs;
  int64_t input_count;
  const frl_view* const* outputs; /**< One that the kernel must allocate has the rank FRL_RANK_UNKNOWN until it does. */
  int64_t output_count;
  void* scratch;   /**< As many bytes as `prepare` asked for, on the kernel's device, aligned to 64. */
  void* state;     /**< What the op's `create_state` made for this node and state handle. */
  void* stream;    /**< The device's stream, on which the kernel queues its work. NULL on the CPU. */
  int64_t threads; /**< The most workers that `frl_call_parallel_for` uses. */
  frl_context* context;
#if FRL_TARGET_ABI >= 2
  /** Since ABI 2. If the kernel has absorbed `frl_prepare.follower`, one entry for each input of that node. The first
   *  entry is NULL, because the kernel computes that input itself. Without an absorbed follower, this is NULL. */
  const frl_view* const* follower_inputs;
#endif
} frl_call;

/** Writes the outputs. A pure op whose outputs are all empty is not run. */
typedef frl_error* (*frl_run_fn)(void* data, const frl_call* call);

/** The making of one step of a plan. The `frl_prepare_*` functions take this very pointer. */
typedef struct frl_prepare {
  uint64_t struct_size;
  /** Valid during this call. The dims of its inputs are all numbers, and so are those of outputs whose size does not
   *  depend on data. Inputs that inference required are constants. */
  const frl_node* node;
  frl_context* context;
  int64_t threads;
  void* device; /**< What the device's `open` returned; NULL on the CPU. */

  /* For `prepare` to set. They start as 0, the kernel's `run`, its `user_data`, NULL and 0. */
  int64_t scratch_size;
  frl_run_fn run;
  void* data; /**< Passed to `run`. Threads share it, so `run` must not change it. */
  frl_destroy_fn destroy_data;
  double operations; /**< For the profiler, if it matters: the multiplications and additions of a run, done plainly. */
#if FRL_TARGET_ABI >= 2
  /** Since ABI 2. A node whose work the kernel may do as well, or NULL. It is valid during this call. The follower is
   *  pure, is the only user of output 0, takes that as its first input, and has one output, of the same type. Such a
   *  node is offered if the kernel's op has `frl_epilogue_v1` and the follower's does not, output 0 is dense and has a
   *  known size, and no other output is used. Absorb only an op that you know. If the follower is in the domain
   *  `ferrule.internal`, leave it to `frl_host_kernels_v1.take_epilogue`. */
  const frl_node* follower;
  /** Since ABI 2. It starts as 0. `prepare` sets it to 1 if `run` will write the follower's result into output 0, and
   *  the follower then gets no step of its own. It is an error to set it when there is no follower. */
  int64_t absorbs_follower;
#endif
} frl_prepare;

enum {
  FRL_KERNEL_CAPTURE_SAFE = 1, /**< It only queues work on the stream, so a device may record and replay it. */
#if FRL_TARGET_ABI >= 2
  /** Since ABI 2. The answer of `accepts` does not depend on the sizes of dims. A node that it declines can then be
   *  decomposed when the graph is compiled, where the parts can still be fused, instead of by each plan. */
  FRL_KERNEL_IGNORES_SIZES = 2,
#endif
};

typedef struct frl_kernel_desc {
  uint64_t struct_size;
  frl_run_fn run;                                               /**< May be NULL if `prepare` sets one. */
  frl_error* (*prepare)(void* user_data, frl_prepare* prepare); /**< May be NULL. */
  /** A further test of the node; may be NULL. `out_accepted` starts as 1. The dims may still be symbolic. Since ABI
   *  2, each plan asks again, with numbers, about a node that was declined then: see FRL_KERNEL_IGNORES_SIZES. */
  frl_error* (*accepts)(void* user_data, const frl_node* node, int32_t* out_accepted);
  const char* device; /**< NULL is "cpu". A kernel lies dormant while its device is not loaded. */
  /** The dtypes that it takes as first input, or gives as first output if there is none. 0: what the schema allows, or
   *  FRL_DTYPES_DEFAULT in a descriptor that is attached to another's op. */
  uint64_t dtypes;
  uint64_t kinds;       /**< The kinds that it takes in any input. 0: dense. */
  uint64_t in_place;    /**< Bit `i`: output 0 may share the memory of input `i`, if their types are equal. */
  uint64_t host_inputs; /**< Bit `i`: input `i` is wanted in host memory, though the kernel is a device's. */
  /** Bit `i`: one plan can serve every size of input `i`, as `frl_state_reserve` wants. `prepare` may then find symbols
   *  among its dims and the outputs'. `run` reads the sizes from its view, which may have strides, checks them, and
   *  allocates the outputs. Since ABI 2, bit 63 stands for all later inputs too. */
  uint64_t growing_inputs;
  int64_t priority; /**< The highest is tried first; among equals, that of the plugin loaded last. */
  uint64_t flags;   /**< FRL_KERNEL_* */
  void* user_data;
  frl_destroy_fn destroy;
  const char* plugin; /**< Set by the host in a catalog. */
} frl_kernel_desc;

#if FRL_TARGET_ABI >= 2
enum {
  /** Since ABI 2. The bytes depend on nothing but `inputs`, `variant` and `size`, not even on the node's attributes.
   *  The nodes of one cached op that give this kernel the same constants, as the same inputs, then share them. */
  FRL_PACK_ANY_NODE = 1
};
#endif

/** Constant inputs, rearranged for a kernel. */
typedef struct frl_pack_desc {
  uint64_t struct_size;
  uint64_t inputs; /**< Bit `i`: the result depends on input `i`, which is a constant or is left out. */
  int64_t variant; /**< Tells apart different packings of these inputs for one node. */
  int64_t size;    /**< In bytes. */
  frl_error* (*fill)(void* user_data, void* host_memory);
  void* user_data;
#if FRL_TARGET_ABI >= 2
  uint64_t flags; /**< Since ABI 2. FRL_PACK_* */
#endif
} frl_pack_desc;

/** Gives the packed bytes, on the kernel's device and aligned to 64, for as long as the plan lives. Plans share them:
 *  `fill` is called only if none has them yet. */
FRL_EXPORT frl_error* frl_prepare_pack(frl_prepare* prepare, const frl_pack_desc* desc, const void** out_packed);

/** Readies `graph` for `frl_call_subgraph`, for as long as the plan lives. It is planned when it is first called. */
FRL_EXPORT frl_error* frl_prepare_subgraph(frl_prepare* prepare, frl_graph* graph, frl_subgraph** out_subgraph);

/** Allocates a dense output whose size depends on data; its view then has the elements. The shape must agree with what
 *  inference said. For an output that the plan has allocated already, this only checks that. */
FRL_EXPORT frl_error* frl_call_allocate(const frl_call* call, int64_t output, int32_t dtype, const int64_t* dims,
                                        int64_t rank);

/** Allocates an output that is a host input made `length` long along `axis`. It starts with the input's elements, and
 *  the kernel writes only those after them. Where the input is a cache with room, nothing is copied, and the output's
 *  view may have strides. */
FRL_EXPORT frl_error* frl_call_extend(const frl_call* call, int64_t output, int64_t input, int64_t axis,
                                      int64_t length);

/** Gives an output as an array, which must agree with inference and not change later. Outputs that are made of parts
 *  are always given in this way. */
FRL_EXPORT frl_error* frl_call_set_output(const frl_call* call, int64_t output, frl_array* array);

/** Does the items from `begin` up to `end`. No two tasks run at once with one `worker`, which is below `threads`. */
typedef void (*frl_task_fn)(void* user_data, int64_t begin, int64_t end, int32_t worker);

/** Runs `task` over disjoint ranges that cover `count` items, and waits for them. `grain` is the fewest items that are
 *  worth another thread. While the pool serves another call, the calling thread does all of them as worker 0. */
FRL_EXPORT frl_error* frl_call_parallel_for(const frl_call* call, int64_t count, int64_t grain, frl_task_fn task,
                                            void* user_data);

/** Writes `count` words of this call's random stream (Philox4x32-10), from position `first`. The stream depends only on
 *  the run's seed and on how many random nodes ran before, so tasks may draw their parts at once and in any order. */
FRL_EXPORT frl_error* frl_call_random(const frl_call* call, int64_t first, int64_t count, uint32_t* out_words);

/** Gives what a device's kernel needs to draw the same stream itself. Word `i` is word `i % 4` of the Philox block
 *  whose key is `out_seed`, and whose counter has `i / 4` as its low 64 bits and `out_sequence` as its high ones. */
FRL_EXPORT frl_error* frl_call_random_key(const frl_call* call, uint64_t* out_seed, uint64_t* out_sequence);

/** Returns an error once the run has been cancelled or is out of time. A long kernel polls it, from any of its tasks,
 *  and returns that error. */
FRL_EXPORT frl_error* frl_call_check_cancelled(const frl_call* call);

/** Runs a subgraph as part of this call, with its state, stream and seed. `outputs` is as in `frl_cached_op_run`; if
 *  it is NULL, the subgraph's outputs become the call's own. */
FRL_EXPORT frl_error* frl_call_subgraph(const frl_call* call, frl_subgraph* subgraph, const frl_view* const* inputs,
                                        int64_t input_count, frl_array** outputs, int64_t output_count);

FRL_END_DECLS

#endif
