/** @file The interface through which an op joins fused elementwise loops. */
#ifndef FERRULE_ELEMENTWISE_H
#define FERRULE_ELEMENTWISE_H

#include <ferrule/graph.h>

FRL_BEGIN_DECLS

/** The name of an op's `frl_interface` whose table is an `frl_elementwise_v1`. */
#define FRL_ELEMENTWISE_V1 "ferrule.elementwise/1"

/** One node's function of a run of elements. */
typedef struct frl_tile {
  uint64_t struct_size;
  /** Maps `count` elements of each input, already broadcast and in host memory, to as many of the output. An input that
   *  is left out is NULL. The output may be one of the inputs. Threads share `data`. */
  frl_error* (*run)(void* data, const void* const* inputs, void* output, int64_t count);
  void* data;
  frl_destroy_fn destroy_data;
} frl_tile;

/** For a pure op with one output, each element of which depends only on the matching elements of the inputs. */
typedef struct frl_elementwise_v1 {
  uint64_t struct_size;
  /** Fills in the tile function of `node`, whose dims may be symbolic, or leaves `run` NULL to decline it. `user_data`
   *  is the interface's. The caller keeps the node for as long as the tile. */
  frl_error* (*bind)(void* user_data, const frl_node* node, frl_tile* out_tile);
} frl_elementwise_v1;

FRL_END_DECLS

#endif
