/** @file The profiler: where the time of some runs went. It costs nothing in a run that it is not attached to. */
#ifndef FERRULE_PROFILE_H
#define FERRULE_PROFILE_H

#include <ferrule/run.h>

FRL_BEGIN_DECLS

/** The totals of one node. */
typedef struct frl_profile_row {
  uint64_t struct_size;
  const char* node_name;
  const char* domain;
  const char* op_name;
  const char* plugin; /**< The kernel's owner. */
  const char* device;
  int64_t calls;
  int64_t duration_ns; /**< Without the kernels of the subgraphs that it ran. */
  double operations;   /**< As its kernel states them, or 0. Over `duration_ns`, they give GFLOP/s. */
#if FRL_TARGET_ABI >= 2
  const char* remark; /**< Since ABI 2. As in `frl_trace_event`; never NULL. */
#endif
} frl_profile_row;

typedef struct frl_profile_info {
  uint64_t struct_size;
  const frl_profile_row* const* rows; /**< In the order in which the nodes first finished. */
  int64_t row_count;
#if FRL_TARGET_ABI >= 2
  /** Since ABI 2. A row that is not among `rows`, and never NULL. Its `calls` and `duration_ns` say how often and for
   *  how long the runs made a plan or changed to another. That time is in no node's row. */
  const frl_profile_row* planning;
#endif
} frl_profile_info;

/** Makes a new, empty profile, which belongs to one thread at a time. */
FRL_EXPORT frl_error* frl_profile_create(frl_profile** out_profile);
FRL_EXPORT void frl_profile_release(frl_profile* profile);

/** Sets `trace` and `trace_data` in `options`, so that each run with them adds to the profile. */
FRL_EXPORT frl_error* frl_profile_attach(frl_profile* profile, frl_run_options* options);

/** The rows are valid until the next run that adds to the profile. */
FRL_EXPORT frl_error* frl_profile_get_info(const frl_profile* profile, frl_profile_info* out_info);

/** Writes each kernel's run as JSON in the Trace Event format, which Perfetto opens. */
FRL_EXPORT frl_error* frl_profile_save_trace(const frl_profile* profile, const char* path);

FRL_END_DECLS

#endif
