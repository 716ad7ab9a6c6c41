/** @file Running: cached ops, state handles, and single ops. */
#ifndef FERRULE_RUN_H
#define FERRULE_RUN_H

#include <ferrule/pass.h>

FRL_BEGIN_DECLS

enum {
  FRL_COMPILE_NO_CPU_FALLBACK = 1, /**< A node with no kernel on the device is an error. */
  FRL_COMPILE_NO_REPLAY = 2        /**< Kernels are launched one by one, even where the device could replay a plan. */
};

typedef struct frl_compile_options {
  uint64_t struct_size;
  /** A name with an optional index, such as "cuda:1". NULL is "cpu". Wherever a device is named that no loaded plugin
   *  provides, the plugin of that name is loaded, if there is one. */
  const char* device;
  int64_t threads; /**< 0: the context's. */
  const frl_optimize_options* optimize;
  int64_t max_plans;  /**< How many input signatures keep their plans; the least recently used goes first. 0: 32. */
  int64_t max_frames; /**< How many arenas are kept for concurrent calls; further calls allocate their own. 0: 16. */
  uint64_t flags;     /**< FRL_COMPILE_* */
} frl_compile_options;

/** One kernel that has run. It is valid during the callback. */
typedef struct frl_trace_event {
  uint64_t struct_size;
  const char* node_name;
  const char* domain;
  const char* op_name;
  const char* plugin; /**< The kernel's owner. */
  const char* device; /**< Where it ran. */
  int64_t start_ns;   /**< On the monotonic clock. */
  int64_t duration_ns;
  double operations;    /**< See `frl_prepare`. */
  const frl_call* call; /**< For its views. */
#if FRL_TARGET_ABI >= 2
  /** Since ABI 2. A note for people, whose wording may change, or else "". If the node is part of a decomposition that
   *  runs because the op's kernels did not take the original node, it names that op and says why. */
  const char* remark;
#endif
} frl_trace_event;

enum {
  FRL_RUN_SEEDED = 1,    /**< Use `seed`. Otherwise each run draws other random numbers. */
  FRL_RUN_ON_STREAM = 2, /**< Use `stream`. */
#if FRL_TARGET_ABI >= 2
  /** Since ABI 2. For testing a CPU kernel, and slow. The workers of each `frl_call_parallel_for` take turns on the
   *  calling thread. If two of them change the same byte of the scratch memory, the kernel gets FRL_ERROR_PLUGIN. */
  FRL_RUN_CHECK_TASKS = 4,
#endif
};

typedef struct frl_run_options {
  uint64_t struct_size;
  frl_state* state; /**< If NULL, the run has a fresh state, which is then dropped. */
  void* stream;
  uint64_t seed;
  uint64_t flags; /**< FRL_RUN_* */

  /* Three ways to stop a run. Each takes effect before the next node, or at `frl_call_check_cancelled`. */

  /** Once another thread or a signal handler stores a non-zero value here, the run ends with FRL_ERROR_CANCELLED. */
  const volatile int32_t* cancel;
  int64_t timeout_ns; /**< After so long, the run ends with FRL_ERROR_TIMED_OUT. 0: never. */
  /** Called on the run's own thread about every 50 ms; may be NULL. An error from it ends the run. */
  frl_error* (*poll)(void* poll_data);
  void* poll_data;

  /** Called after each kernel, which makes a device wait for it; may be NULL. */
  frl_error* (*trace)(void* trace_data, const frl_trace_event* event);
  void* trace_data;

#if FRL_TARGET_ABI >= 2
  /** Since ABI 2. Lets a caller who does not know the outputs' shapes supply their memory; may be NULL. An op on the
   *  CPU calls it on the run's own thread, when it would allocate a dense array of numbers for a NULL entry of
   *  `outputs`. `output` is the index of that entry, and `type` is valid during the callback.
   *
   *  `out_array` starts as NULL, which leaves the allocation to the host. Otherwise the host takes over that reference,
   *  and returns it in `outputs`, or releases it if the run fails. The array must have `type`, be contiguous, writable
   *  and in host memory, and share no memory with an input or another output.
   *
   *  An output that a kernel has allocated itself, because its size depends on data, may be returned with no call. */
  frl_error* (*provide_output)(void* provide_data, int64_t output, const frl_type* type, frl_array** out_array);
  void* provide_data;
#endif
} frl_run_options;

typedef struct frl_cached_op_info {
  uint64_t struct_size;
  frl_graph* graph; /**< After all passes. Its signature is the cached op's; parameters have their first values. */
  const char* device;
  int64_t threads;
  int64_t plan_count; /**< Now cached for the main graph. */
  int64_t plans_made; /**< Ever, with those of subgraphs and of segments after data-dependent shapes. */
  const char* const* parameter_names;
  int64_t parameter_count;
} frl_cached_op_info;

/** Optimises `graph` into a new cached op. Its error lists every op that no plugin provides. */
FRL_EXPORT frl_error* frl_graph_compile(const frl_graph* graph, const frl_compile_options* options,
                                        frl_cached_op** out_op);

enum {
  FRL_PLACE_DEVICE = 1,   /**< A kernel of the device that was asked for. */
  FRL_PLACE_FALLBACK = 2, /**< A kernel of the CPU instead, with copies. */
  FRL_PLACE_VIEW = 3,     /**< No work: its output is its input under another shape. */
  FRL_PLACE_SHAPES = 4,   /**< Shape arithmetic, which the host does once for each plan. */
  FRL_PLACE_UNDECIDED = 5 /**< It depends on types or sizes that only a call gives. */
};

/** Where one node runs. It is valid during the callback. */
typedef struct frl_placement {
  uint64_t struct_size;
  const frl_node* node;
  int64_t place;      /**< FRL_PLACE_* */
  const char* plugin; /**< The kernel's owner, or "". */
} frl_placement;

/** Optimises `graph` as `frl_graph_compile` would, and calls `visit` for each node, those of subgraphs included. It
 *  does not open the device, so it works on a machine that lacks it. */
FRL_EXPORT frl_error* frl_graph_place(const frl_graph* graph, const frl_compile_options* options,
                                      frl_error* (*visit)(void* user_data, const frl_placement* placement),
                                      void* user_data);

FRL_EXPORT void frl_cached_op_retain(frl_cached_op* op);
FRL_EXPORT void frl_cached_op_release(frl_cached_op* op);

FRL_EXPORT frl_error* frl_cached_op_get_info(const frl_cached_op* op, frl_cached_op_info* out_info);

/** Runs `op` on inputs in the order of its signature, which it neither changes nor keeps. Any number of threads may.
 *
 *  A NULL entry of `outputs` receives a new array on the op's device, which, if dense, shares no memory with any
 *  other. Any other entry is written in place, must have the result's dtype and shape, and may be one of the inputs.
 *  With those, and contiguous arrays, a call whose signature has a plan allocates only what has a data-dependent size.
 *
 *  Outputs are ready on return. With FRL_RUN_ON_STREAM, device inputs and outputs are instead used in that stream's
 *  order, and the inputs must stay unchanged until it gets there. */
FRL_EXPORT frl_error* frl_cached_op_run(frl_cached_op* op, const frl_run_options* options, frl_array* const* inputs,
                                        int64_t input_count, frl_array** outputs, int64_t output_count);

/** Replaces the named parameters, all or none, by copies of `arrays`, which must have their types. Whatever depends
 *  only on parameters is computed anew, once, and so are plans. Calls that are running keep the old values. For a
 *  parameter that the graph updates, this sets the value that states start from. */
FRL_EXPORT frl_error* frl_cached_op_set_parameters(frl_cached_op* op, const char* const* names,
                                                   frl_array* const* arrays, int64_t count);

/** Gives a parameter as a new, read-only array in host memory. */
FRL_EXPORT frl_error* frl_cached_op_get_parameter(const frl_cached_op* op, const char* name, frl_array** out_array);

/** Makes a new graph from `model`, in which each constant or parameter that has the name of one of the op's parameters
 *  has its present value. That is the one in `state`, which may be NULL, if the graph updates it. */
FRL_EXPORT frl_error* frl_cached_op_export_graph(const frl_cached_op* op, frl_state* state, const frl_graph* model,
                                                 frl_graph** out_graph);

/** Runs one op at once, on the device of its inputs; a NULL input is an optional one left out. `outputs` is as above,
 *  and `output_count` stands in for the descriptor's. It plans every time: for repeated calls, compile a graph. */
FRL_EXPORT frl_error* frl_op_run(frl_context* context, const frl_node_desc* desc, const frl_run_options* options,
                                 frl_array* const* inputs, int64_t input_count, frl_array** outputs,
                                 int64_t output_count);

/** Makes a new state handle, for what lasts between calls of `op`. It may move between threads but serves one call at
 *  a time: using it from a second is an error. A run that fails may have updated some of its parameters. */
FRL_EXPORT frl_error* frl_state_create(frl_cached_op* op, frl_state** out_state);

FRL_EXPORT void frl_state_retain(frl_state* state);
FRL_EXPORT void frl_state_release(frl_state* state);

/** Feeds an output of each successful run to an input of the next, starting from a copy of `initial`. A run with this
 *  state may then pass NULL for that input. */
FRL_EXPORT frl_error* frl_state_tie(frl_state* state, const char* output, const char* input, const frl_array* initial);

/** Makes a tied input a cache that grows along `axis`, with room for `capacity` positions, which doubles when it is
 *  outgrown. Runs then append to it in place, and one plan serves all of its lengths. Its output is not copied out: a
 *  NULL entry of `outputs` stays NULL. A run that fails leaves the caches as they were. Only for an op on the CPU. */
FRL_EXPORT frl_error* frl_state_reserve(frl_state* state, const char* input, int64_t axis, int64_t capacity);

/** Gives a copy of an updated parameter or of a tied input, as a new array in host memory. */
FRL_EXPORT frl_error* frl_state_get_value(frl_state* state, const char* name, frl_array** out_array);

/** Copies `array` into an updated parameter or a tied input, whose type it must have. */
FRL_EXPORT frl_error* frl_state_set_value(frl_state* state, const char* name, const frl_array* array);

/** Returns ops to their fresh state, tied inputs to their initial arrays, and parameters to the op's values. */
FRL_EXPORT frl_error* frl_state_reset(frl_state* state);

/** Makes a new state handle that goes on independently from where `state` is. */
FRL_EXPORT frl_error* frl_state_clone(frl_state* state, frl_state** out_state);

FRL_END_DECLS

#endif
