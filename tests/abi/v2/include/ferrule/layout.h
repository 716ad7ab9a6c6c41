/** @file The interface through which an op works on arrays whose axes are in another order. Since ABI 2. */
#ifndef FERRULE_LAYOUT_H
#define FERRULE_LAYOUT_H

#include <ferrule/editor.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The name of an op's `frl_interface` whose table is an `frl_layout_v1`. */
#define FRL_LAYOUT_V1 "ferrule.layout/1"

/** One question to an op: could this node work on permuted arrays, and what would that gain? It is valid during the
 *  callback. Dims may be symbolic. */
typedef struct frl_layout_offer {
  uint64_t struct_size;
  const frl_node* node;
  const char* device; /**< What is being compiled for, such as "cpu". Decline a device that the op does not know. */
  /** For each of the `rank` axes of a permuted array, the axis of the original. Channels-last images have the order 0,
   *  2, 3, 1. The host may ask about any order, so check it. */
  const int64_t* order;
  int64_t rank;

  /* For `offer` to set. They start as 0, and leaving both masks 0 declines. So does naming an array of another rank. */
  uint64_t inputs;  /**< Bit `i`: input `i` would be permuted. Bit 63 stands for all later inputs too. */
  uint64_t outputs; /**< The same for the outputs. */
  /** The time that the node would save, as a multiple of the time that transposing all of those arrays takes. With 0
   *  the node follows its neighbours, and above 1 it gains even alone. It is negative if the node would get slower. */
  double gain;
} frl_layout_offer;

/** One rebuilding of a node whose offer was taken. It is valid during the callback. */
typedef struct frl_layout_change {
  uint64_t struct_size;
  frl_editor* editor;
  const frl_layout_offer* offer;  /**< A copy of the question, with the op's answer. */
  const frl_value* const* inputs; /**< One for each input of the node, permuted where the offer says so. */
  const frl_value** outputs;      /**< For `rebuild` to set: one for each output of the node, permuted likewise. */
} frl_layout_change;

/** For a pure op. An op that has `frl_elementwise_v1` needs none. When compiling for the CPU, the default passes ask
 *  about the channels-last order for a node that has an input of rank 3 or more. They take the offers whose gains
 *  outweigh the transpositions that they cause.
 *
 *  An op may have several of these interfaces, as when a device attaches its own. The latest attachment is asked first
 *  and the op's owner last, and the first offer counts. Both callbacks are required, and their `user_data` is the
 *  interface's. */
typedef struct frl_layout_v1 {
  uint64_t struct_size;
  /** Answers the question, and must not edit the graph. The host may ask more than once, and need not take an offer. */
  frl_error* (*offer)(void* user_data, frl_layout_offer* offer);
  /** Adds nodes that compute the permuted outputs. It cannot decline. The host then removes the old node. */
  frl_error* (*rebuild)(void* user_data, const frl_layout_change* change);
} frl_layout_v1;

#endif

FRL_END_DECLS

#endif
