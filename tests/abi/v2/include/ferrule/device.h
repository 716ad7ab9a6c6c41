/** @file The interface through which a plugin adds a device, and the ordering of work on streams. */
#ifndef FERRULE_DEVICE_H
#define FERRULE_DEVICE_H

#include <ferrule/kernel.h>

FRL_BEGIN_DECLS

/** The name of the `frl_interface` whose table is an `frl_device_v1`. */
#define FRL_DEVICE_V1 "ferrule.device/1"

enum { FRL_COPY_TO_DEVICE = 1, FRL_COPY_TO_HOST = 2, FRL_COPY_WITHIN_DEVICE = 3 };

/** Queues work on `stream`. */
typedef frl_error* (*frl_queue_fn)(void* user_data, void* stream);

/** A kind of device. Its functions may be called from any thread. Its kernels are registered like any others, under
 *  `name`. The host adds offsets to the device's addresses but never reads through them. */
typedef struct frl_device_v1 {
  uint64_t struct_size;
  const char* name;    /**< Such as "cuda". */
  int64_t device_type; /**< The DLDeviceType of its arrays. */

  /** Opens the device with this index, or says why there is none. `user_data` is the interface's. */
  frl_error* (*open)(void* user_data, int32_t index, void** out_device);
  void (*close)(void* device);

  /** Gives memory that is aligned to at least 64 bytes and usable on any stream. `size` is positive. */
  frl_error* (*allocate)(void* device, int64_t size, void** out_memory);
  /** Work that is already queued may still use the memory, so the device waits for that before reusing it. */
  void (*deallocate)(void* device, void* memory, int64_t size);

  /** Copies in the stream's order. Host memory is done with on return: a source has been read, and a target written. */
  frl_error* (*copy)(void* device, void* stream, int32_t direction, void* target, const void* source, int64_t size);

  frl_error* (*create_stream)(void* device, void** out_stream);
  void (*destroy_stream)(void* device, void* stream);
  /** Waits for all that is queued, and reports any failure of it. */
  frl_error* (*synchronize)(void* device, void* stream);

  frl_error* (*create_event)(void* device, void** out_event);
  void (*destroy_event)(void* device, void* event);
  /** Marks the work that is queued on `stream` so far. */
  frl_error* (*record_event)(void* device, void* event, void* stream);
  /** Makes later work on `stream` wait for the work that `event` last marked. The caller does not wait. */
  frl_error* (*wait_event)(void* device, void* event, void* stream);

  /* The rest is optional. */

  /** A power of two, up to 64. Kernels get arrays that are aligned to it: the host copies a caller's that is not. */
  int64_t alignment;
  /** Tried on a node of any op, after the op's own kernels. Its `accepts` may look for an interface of the op. */
  const frl_kernel_desc* general_kernel;

  /** The thread is about to prepare and run kernels on `stream`, until the matching `leave`. Such pairs may nest. */
  frl_error* (*enter)(void* device, void* stream);
  frl_error* (*leave)(void* device, void* stream);

  /** Calls `queue` with a stream of its own, and keeps that work without doing it. The work is that of kernels with
   *  FRL_KERNEL_CAPTURE_SAFE, and copies within the device. This and `replay` come between `enter` and `leave`. */
  frl_error* (*record)(void* device, frl_queue_fn queue, void* user_data, void** out_recording);
  /** Queues the recorded work, on the addresses that it had. */
  frl_error* (*replay)(void* device, void* recording, void* stream);
  /** Replays that are queued must still happen. */
  void (*destroy_recording)(void* device, void* recording);
} frl_device_v1;

/* DLPack leaves ordering to streams: a consumer names its stream, and the producer makes that wait for the elements.
 * For CUDA, DLPack's stream numbers are valid values of `stream`. Both functions do nothing for an array in host
 * memory. */

/** Makes later work on `consumer` wait for what is queued on `producer`, both streams of the array's device, as before
 *  exporting the output of a run with FRL_RUN_ON_STREAM. The caller does not wait. */
FRL_EXPORT frl_error* frl_array_hand_over(frl_context* context, const frl_array* array, void* producer, void* consumer);

/** Waits for what is queued on a stream of the array's device, so that an imported array is ready for any run. */
FRL_EXPORT frl_error* frl_array_synchronize(frl_context* context, const frl_array* array, void* stream);

FRL_END_DECLS

#endif
