/** @file Arrays, their views, and exchange through DLPack. */
#ifndef FERRULE_ARRAY_H
#define FERRULE_ARRAY_H

#include <dlpack/dlpack.h>
#include <ferrule/type.h>

FRL_BEGIN_DECLS

enum { FRL_VIEW_READ_ONLY = 1 };

/** A borrowed look at the elements of an array. */
typedef struct frl_view {
  uint64_t struct_size;
  void* data; /**< The first element. NULL for a value that is made of parts. */
  int64_t element_count;
  int64_t rank; /**< 0 for a sequence or an optional. */
  const int64_t* dims;
  const int64_t* strides; /**< In elements; NULL if contiguous and row-major, as a kernel's are by default. */
  int32_t dtype;
  int32_t kind;
  int32_t device_type; /**< A DLDeviceType. */
  int32_t device_id;
  uint64_t flags;          /**< FRL_VIEW_* */
  frl_array* const* parts; /**< See `frl_array_compose`. */
  int64_t part_count;
} frl_view;

/** Makes a new dense array in host memory, aligned to 64 bytes, with a copy of `data`. If `data` is NULL the elements
 *  are left for the caller to write. */
FRL_EXPORT frl_error* frl_array_create(frl_context* context, int32_t dtype, const int64_t* dims, int64_t rank,
                                       const void* data, frl_array** out_array);

/** Makes a new array over the dense elements that `view` describes, with no copy. It reads the view's data, rank, dims,
 *  strides, dtype, device (type 0 is the CPU) and flags. `destroy` is called when the array is freed; if that is a
 *  plugin's function, the plugin stays loaded until then. */
FRL_EXPORT frl_error* frl_array_wrap(frl_context* context, const frl_view* view, void* user_data,
                                     frl_destroy_fn destroy, frl_array** out_array);

/** Makes a new array of `type` from parts in host memory. It checks and retains them, and they must not change later.
 *
 *  | Type       | Parts                                                                                    |
 *  |------------|------------------------------------------------------------------------------------------|
 *  | Strings    | int64 offsets [count+1]; uint8 bytes, with no terminators                                |
 *  | CSR        | values [n]; int64 row offsets [rows+1]; int64 column ids [n], increasing within each row |
 *  | Row-sparse | values [n, ...]; int64 row ids [n], increasing                                           |
 *  | Sequence   | the items; the type's shape is ignored                                                   |
 *  | Optional   | none, or the one array or sequence; the type's shape is ignored                          |
 *  | Map        | values [n] or [rows, n]; int64 or string keys [n]. Of equal keys, the last one counts    |
 *
 *  Maps exist since ABI 2. */
FRL_EXPORT frl_error* frl_array_compose(frl_context* context, const frl_type* type, frl_array* const* parts,
                                        int64_t part_count, frl_array** out_array);

/** Makes a new, contiguous and writable copy on `device`, such as "cuda:1" (NULL is "cpu"), complete on return. */
FRL_EXPORT frl_error* frl_array_copy(frl_context* context, const frl_array* array, const char* device,
                                     frl_array** out_array);

FRL_EXPORT void frl_array_retain(frl_array* array);
FRL_EXPORT void frl_array_release(frl_array* array);

/** Copies out the array's dtype, kind and shape. */
FRL_EXPORT frl_error* frl_array_get_type(const frl_array* array, frl_type* out_type);

/** The view's pointers stay valid as long as the array. Access to the elements is the caller's to synchronise. */
FRL_EXPORT frl_error* frl_array_get_view(const frl_array* array, frl_view* out_view);

/** Makes a new array over `tensor`, with no copy. It takes ownership: the tensor's deleter is called exactly once, when
 *  the array is freed or this call fails. A read-only tensor is never written. */
FRL_EXPORT frl_error* frl_array_from_dlpack(frl_context* context, DLManagedTensorVersioned* tensor,
                                            frl_array** out_array);
FRL_EXPORT frl_error* frl_array_from_dlpack_legacy(frl_context* context, DLManagedTensor* tensor,
                                                   frl_array** out_array);

/** Shares a dense array through a new tensor, which keeps it alive until the caller calls the tensor's deleter. */
FRL_EXPORT frl_error* frl_array_to_dlpack(frl_array* array, DLManagedTensorVersioned** out_tensor);

/** `frl_array_to_dlpack` in the unversioned form. That has no read-only flag, so a read-only array is refused. */
FRL_EXPORT frl_error* frl_array_to_dlpack_legacy(frl_array* array, DLManagedTensor** out_tensor);

FRL_END_DECLS

#endif
