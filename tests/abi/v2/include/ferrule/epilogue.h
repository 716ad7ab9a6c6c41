/** @file The interface through which a kernel runs the elementwise nodes that follow its own. Since ABI 2. */
#ifndef FERRULE_EPILOGUE_H
#define FERRULE_EPILOGUE_H

#include <ferrule/graph.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The name of an op's `frl_interface` whose table is an `frl_epilogue_v1`. */
#define FRL_EPILOGUE_V1 "ferrule.epilogue/1"

/** For a pure op whose first output is a dense float32 array. When compiling for the CPU, the default passes gather the
 *  elementwise nodes after such a node into one node, its epilogue. How many they gather may change. A plan offers the
 *  epilogue to the kernel as `frl_prepare.follower`, and the kernel takes it with `frl_host_kernels_v1.take_epilogue`.
 *  An epilogue that no kernel takes runs as a step of its own. A kernel must also work when there is none. */
typedef struct frl_epilogue_v1 {
  uint64_t struct_size; /**< It must cover `accepts`. */
  /** Whether lowering should gather an epilogue for this node, whose dims may be symbolic. `out_accepted` starts as 1,
   *  and a NULL callback accepts every node. `user_data` is the interface's. */
  frl_error* (*accepts)(void* user_data, const frl_node* node, int32_t* out_accepted);
} frl_epilogue_v1;

#endif

FRL_END_DECLS

#endif
