/** @file The interface through which a program stops work that takes no run options. Since ABI 2. */
#ifndef FERRULE_POLL_H
#define FERRULE_POLL_H

#include <ferrule/base.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The name of the `frl_interface` whose table is an `frl_poll_v1`. Offer it with `frl_registrar_add_interface`. */
#define FRL_POLL_V1 "ferrule.poll/1"

/** Stops loading, type inference, optimising, compiling, saving and the replacing of parameters, anywhere in the
 *  plugin's context. To stop a run, use `frl_run_options`. */
typedef struct frl_poll_v1 {
  uint64_t struct_size;
  /** Required. It is called about every 50 ms on each thread that is doing such work, so short work may never call it.
   *  If it returns an error, that thread's call fails with the error. `user_data` is the interface's. */
  frl_error* (*poll)(void* user_data);
} frl_poll_v1;

#endif

FRL_END_DECLS

#endif
