// Arrays, and sharing their memory through the buffer protocol and DLPack.
#include <cstring>

#include "binding.hpp"

namespace ferrule::python {
namespace {

struct BufferFormat {
  DType dtype;
  const char* code;
};

constexpr BufferFormat kBufferFormats[] = {{DType::float32, "f"}, {dtype_of<long>, "l"}, {DType::float64, "d"},
                                           {DType::int32, "i"},   {DType::boolean, "?"}, {DType::uint8, "B"},
                                           {DType::int8, "b"},    {DType::float16, "e"}, {DType::int16, "h"},
                                           {DType::uint16, "H"},  {DType::uint32, "I"},  {dtype_of<unsigned long>, "L"},
                                           {DType::int64, "q"},   {DType::uint64, "Q"}};

/// A look at an object's memory; false, with no Python error left set, if it offers none.
class Buffer : public Py_buffer {
 public:
  Buffer(nb::handle object, int flags) : Py_buffer{} {
    if (PyObject_GetBuffer(object.ptr(), this, flags) != 0) PyErr_Clear();
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(this); }

  explicit operator bool() const { return obj != nullptr; }
};

/// An array over a NumPy array's buffer, or false if a stride is no whole number of elements. `packed_dims` is the
/// shape of elements that are narrower than a byte.
Array wrap(const Context& context, const Buffer& buffer, DType dtype, const Ints* packed_dims = nullptr) {
  frl_view view{.struct_size = sizeof view,
                .data = buffer.buf,
                .rank = packed_dims ? std::ssize(*packed_dims) : buffer.ndim,
                .dims = packed_dims ? packed_dims->data() : buffer.shape,
                .dtype = static_cast<int32_t>(dtype),
                .flags = buffer.readonly ? uint64_t{FRL_VIEW_READ_ONLY} : 0};
  int64_t strides[PyBUF_MAX_NDIM];
  if (!PyBuffer_IsContiguous(&buffer, 'C')) {
    for (int axis = 0; axis < buffer.ndim; ++axis) {
      if (buffer.strides[axis] % buffer.itemsize != 0) return {};
      strides[axis] = buffer.strides[axis] / buffer.itemsize;
    }
    view.strides = strides;
  }
  // A reference is enough to keep a NumPy array's memory in place.
  return Array::adopt(
      detail::get<frl_array*>(api().array_wrap, context.get(), &view, Py_NewRef(buffer.obj), drop_reference));
}

/// Without a GIL, this guards the few fields of an ArrayObject that change after it is made. With one, it does nothing.
nb::ft_mutex array_fields_mutex;

/// Returns the old owner, so that it is released outside the lock.
Context exchange_owner(Context& field, Context owner) {
  const nb::ft_lock_guard lock(array_fields_mutex);
  return std::exchange(field, std::move(owner));
}

/// They are worked out on first use, and then last as long as the array.
int64_t* byte_strides_of(ArrayObject& object, const frl_view& view) {
  const nb::ft_lock_guard lock(array_fields_mutex);
  Ints& strides = object.byte_strides;
  if (strides.empty()) {
    strides.resize(view.rank);
    const int64_t item_size = bytes_of(DType{view.dtype});
    for (int64_t axis = view.rank - 1, dense = 1; axis >= 0; dense *= view.dims[axis--])
      strides[axis] = item_size * (view.strides != nullptr ? view.strides[axis] : dense);
  }
  return strides.data();
}

int refuse_buffer(Py_buffer* buffer, const char* reason) {
  buffer->obj = nullptr;
  PyErr_SetString(PyExc_BufferError, reason);
  return -1;
}

/// A consumer that asks for no format gets plain bytes, and so reaches the dtypes that have no format code.
int get_buffer(PyObject* self, Py_buffer* buffer, int flags) {
  if (!nb::inst_ready(self)) return refuse_buffer(buffer, "the array is not initialised");
  const frl_view view = nb::inst_ptr<ArrayObject>(self)->array.raw();
  const DType dtype{view.dtype};
  if (view.kind != FRL_KIND_DENSE || dtype == DType::string || view.device_type != kDLCPU) {
    return refuse_buffer(buffer, "only dense arrays of numbers in host memory have a buffer");
  }
  const auto wants = [&](int request) { return (flags & request) == request; };
  if (view.strides != nullptr && !wants(PyBUF_STRIDES)) return refuse_buffer(buffer, "the array is not contiguous");
  const auto* format = std::ranges::find(kBufferFormats, dtype, &BufferFormat::dtype);
  if (wants(PyBUF_ND) && format == std::end(kBufferFormats)) {
    return refuse_buffer(buffer, "the buffer protocol has no format for this dtype");
  }

  const int read_only = (view.flags & FRL_VIEW_READ_ONLY) != 0;
  if (PyBuffer_FillInfo(buffer, self, view.data, bytes_of(dtype, view.element_count), read_only, flags) != 0) return -1;
  if (!wants(PyBUF_ND)) return 0;

  buffer->itemsize = bytes_of(dtype);
  buffer->format = wants(PyBUF_FORMAT) ? const_cast<char*>(format->code) : nullptr;
  buffer->ndim = static_cast<int>(view.rank);
  buffer->shape = const_cast<int64_t*>(view.dims);
  buffer->strides = wants(PyBUF_STRIDES) ? byte_strides_of(*nb::inst_ptr<ArrayObject>(self), view) : nullptr;

  const char order = wants(PyBUF_C_CONTIGUOUS) ? 'C' : wants(PyBUF_F_CONTIGUOUS) ? 'F' : 'A';
  if ((order != 'A' || wants(PyBUF_ANY_CONTIGUOUS)) && !PyBuffer_IsContiguous(buffer, order)) {
    Py_DECREF(self);
    return refuse_buffer(buffer, "the array is not contiguous in the order that was asked for");
  }
  return 0;
}

template <class Tensor>
constexpr bool kVersioned = std::same_as<Tensor, DLManagedTensorVersioned>;
template <class Tensor>
constexpr const char* kCapsuleName = kVersioned<Tensor> ? "dltensor_versioned" : "dltensor";

/// Takes the tensor out of a capsule, which the protocol marks by renaming it. Null if it holds no such tensor.
template <class Tensor>
Tensor* consume(nb::handle capsule) {
  if (!PyCapsule_IsValid(capsule.ptr(), kCapsuleName<Tensor>)) return nullptr;
  void* tensor = PyCapsule_GetPointer(capsule.ptr(), kCapsuleName<Tensor>);
  PyCapsule_SetName(capsule.ptr(), kVersioned<Tensor> ? "used_dltensor_versioned" : "used_dltensor");
  return static_cast<Tensor*>(tensor);
}

template <class Tensor>
nb::object to_capsule(frl_error* (*make)(frl_array*, Tensor**), const Array& array, bool is_copy) {
  const auto drop_unused = [](PyObject* capsule) {
    if (auto* tensor = consume<Tensor>(capsule)) tensor->deleter(tensor);
  };
  auto* made = detail::get<Tensor*>(make, array.get());
  if constexpr (kVersioned<Tensor>) made->flags |= is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0;
  return nb::steal(PyCapsule_New(made, kCapsuleName<Tensor>, drop_unused));
}

Array from_capsule(const Context& context, nb::handle capsule) {
  if (auto* tensor = consume<DLManagedTensorVersioned>(capsule)) {
    return Array::adopt(detail::get<frl_array*>(api().array_from_dlpack, context.get(), tensor));
  }
  auto* tensor = consume<DLManagedTensor>(capsule);
  require(tensor != nullptr, "expected a DLPack capsule that has not been used");
  return Array::adopt(detail::get<frl_array*>(api().array_from_dlpack_legacy, context.get(), tensor));
}

}  // namespace

void ArrayObject::queue_on(uintptr_t handle, const Context& owner) {
  if (array.raw().device_type == kDLCPU || array.size() == 0) return;
  exchange_owner(context, owner);
  stream = handle;
}

void ArrayObject::wait() const {
  const Context owner = [&] {
    const nb::ft_lock_guard lock(array_fields_mutex);
    return context;
  }();
  if (!owner) return;
  void* const handle = reinterpret_cast<void*>(stream.value_or(0));  // NOLINT(*-int-to-ptr)
  check(without_gil([&] { return api().array_synchronize(owner.get(), array.get(), handle); }));
  exchange_owner(context, {});
}

Array share(const Context& context, nb::handle object, Stream stream) {
  static constinit CachedName ndarray;
  if (!PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(ndarray.get("numpy", "ndarray").ptr()))) {
    return nb::isinstance<ArrayObject>(object) ? nb::cast<const ArrayObject&>(object).ready(stream) : Array();
  }
  if (const Buffer buffer{object, PyBUF_RECORDS_RO}) {
    for (const auto& [dtype, code] : kBufferFormats) {
      if (std::strcmp(buffer.format, code) == 0) return wrap(context, buffer, dtype);
    }
  }
  return {};
}

std::vector<Array> to_arrays(const nb::list& arrays) {
  std::vector<Array> result;
  result.reserve(arrays.size());
  for (const nb::handle item : arrays)
    result.push_back(item.is_none() ? Array() : nb::cast<ArrayObject&>(item).ready());
  return result;
}

void bind_array(nb::module_& module) {
  using Self = const ArrayObject&;
  const PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}};
  nb::class_<ArrayObject>(module, "Array", nb::type_slots(slots))
      .def(nb::init<Self>())
      .def_prop_ro("shape", [](Self self) { return tuple_of(self.array.dims(), std::identity()); })
      .def_prop_ro("size", [](Self self) { return self.array.size(); })
      .def_prop_ro("kind", [](Self self) { return to_string(self.array.kind()); })
      .def_prop_ro("read_only", [](Self self) { return (self.array.raw().flags & FRL_VIEW_READ_ONLY) != 0; })
      .def_prop_ro("contiguous", [](Self self) { return self.array.raw().strides == nullptr; })
      .def_prop_ro("parts", [](Self self) { return tuple_of(self.array.parts(), nb::overload_cast<Array>(to_python)); })
      .def_prop_ro("_dtype", [](Self self) { return self.array.raw().dtype; })
      .def("__dlpack_device__",
           [](Self self) { return std::pair(self.array.raw().device_type, self.array.raw().device_id); })
      .def("_queue_on", &ArrayObject::queue_on)
      .def(
          "_wait", [](Self self, Stream user) { self.ready(user); }, nb::arg("user").none())
      .def("_capsule",
           [](Self self, bool versioned, bool is_copy) {
             return versioned ? to_capsule(api().array_to_dlpack, self.array, is_copy)
                              : to_capsule(api().array_to_dlpack_legacy, self.array, is_copy);
           })
      .def("_copy", [](Self self, const Context& context, const std::string& device) {
        return to_python(without_gil([&, &array = self.ready()] { return array.copy(context, device); }));
      });

  module.def("from_capsule",
             [](const Context& context, nb::handle capsule) { return to_python(from_capsule(context, capsule)); });
  module.def("wrap", [](const Context& context, nb::handle storage, int32_t code, const Ints& dims) {
    const Buffer buffer(storage, PyBUF_STRIDES);
    require(static_cast<bool>(buffer), "expected a NumPy array");
    return to_python(wrap(context, buffer, DType{code}, bits_of(DType{code}) < 8 ? &dims : nullptr));
  });
  module.def("compose",
             [](const Context& context, int32_t dtype, int32_t kind, const Ints& dims, const nb::list& parts) {
               return to_python(Array::compose(context, {DType{dtype}, to_shape(dims), Kind{kind}}, to_arrays(parts)));
             });
}

}  // namespace ferrule::python
