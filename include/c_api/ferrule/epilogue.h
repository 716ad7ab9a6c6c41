/** @file The interface through which an op runs the elementwise nodes after it, while its results are cached. Since
 * ABI 2. */
#ifndef FERRULE_EPILOGUE_H
#define FERRULE_EPILOGUE_H

#include <ferrule/graph.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The name of an op's `frl_interface` whose table is an `frl_epilogue_v1`. */
#define FRL_EPILOGUE_V1 "ferrule.epilogue/1"

/** For a pure op whose first output is float32. Lowering gathers the elementwise nodes after such a node into one, its
 *  epilogue, which a plan offers to the kernel as `frl_prepare.follower`. The kernel takes it with
 *  `frl_host_kernels_v1.take_epilogue`. An epilogue that no kernel takes runs as a step of its own. */
typedef struct frl_epilogue_v1 {
  uint64_t struct_size;
  /** Whether the kernel will take an epilogue for this node, whose dims may be symbolic; may be NULL. `out_accepted`
   *  starts as 1. `user_data` is the interface's. */
  frl_error* (*accepts)(void* user_data, const frl_node* node, int32_t* out_accepted);
} frl_epilogue_v1;

#endif

FRL_END_DECLS

#endif
