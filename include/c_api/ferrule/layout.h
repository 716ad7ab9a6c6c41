/** @file The interface through which an op works on arrays whose axes are in another order. Since ABI 2. */
#ifndef FERRULE_LAYOUT_H
#define FERRULE_LAYOUT_H

#include <ferrule/editor.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The name of an op's `frl_interface` whose table is an `frl_layout_v1`. */
#define FRL_LAYOUT_V1 "ferrule.layout/1"

/** One question to an op: could this node work on permuted arrays, and what would that gain? Dims may be symbolic. */
typedef struct frl_layout_offer {
  uint64_t struct_size;
  const frl_node* node;
  const char* device; /**< What is being compiled for, such as "cpu". */
  /** For each axis of a permuted array, the axis of the original. Channels-last images have the order 0, 2, 3, 1. */
  const int64_t* order;
  int64_t rank;

  /* For `offer` to set. They start as 0, and leaving both masks so declines. */
  uint64_t inputs;  /**< Bit `i`: input `i`, which has this rank, would be permuted. Bit 63 covers all later ones. */
  uint64_t outputs; /**< The same for the outputs. */
  /** The time that it saves, as a multiple of the time that transposing all of those arrays takes. With 0 the node
   *  follows its neighbours, and above 1 it gains even alone. It is negative if the node gets slower. */
  double gain;
} frl_layout_offer;

/** One rebuilding of a node whose offer was taken. */
typedef struct frl_layout_change {
  uint64_t struct_size;
  frl_editor* editor;
  const frl_layout_offer* offer;
  const frl_value* const* inputs; /**< One for each of the node's, permuted where the offer says so. */
  const frl_value** outputs;      /**< For `rebuild` to set, one for each of the node's, permuted likewise. */
} frl_layout_change;

/** For a pure op. An elementwise one needs none. An op may have several, as when a device attaches its own, and the
 *  first that makes an offer counts. In both callbacks `user_data` is the interface's. */
typedef struct frl_layout_v1 {
  uint64_t struct_size;
  frl_error* (*offer)(void* user_data, frl_layout_offer* offer);
  frl_error* (*rebuild)(void* user_data, const frl_layout_change* change);
} frl_layout_v1;

#endif

FRL_END_DECLS

#endif
