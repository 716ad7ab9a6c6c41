/// What the files of the native module share.
///
/// Each class here is the base of a class of the same name in the package, which adds whatever need not be fast.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <ferrule/ferrule.hpp>

#include "platform/system.hpp"

namespace ferrule::python {

namespace nb = nanobind;

/// Calls a function that takes the GIL. Once the interpreter is exiting, that would end any other thread by unwinding
/// it, which aborts the process at the first destructor or C callback. Such a thread sleeps here instead.
template <class Take>
auto take_gil(Take take) {
  try {
    return take();
  } catch (...) {
    while (true) pause();
  }
}

/// Lets other threads run Python during `body`.
template <class Body>
auto without_gil(const Body& body) {
  const auto restore = [](PyThreadState* thread) { take_gil([&] { PyEval_RestoreThread(thread); }); };
  const std::unique_ptr<PyThreadState, decltype(restore)> released(PyEval_SaveThread());
  return body();
}

/// Runs `body` with the GIL, from any thread, unless the interpreter has gone.
template <class Body>
void with_gil(Body body) noexcept {
  if (Py_IsInitialized() == 0) return;
  const PyGILState_STATE state = take_gil(PyGILState_Ensure);
  body();
  PyGILState_Release(state);
}

/// The `destroy` of a `user_data` that is a reference to a Python object.
inline void drop_reference(void* object) {
  with_gil([&] { Py_DECREF(static_cast<PyObject*>(object)); });
}

/// A name from the Python side of the package.
inline nb::object lookup(const char* module, const char* name) { return nb::module_::import_(module).attr(name); }

/// The same, for a hot path. A static with a dynamic initialiser would not do: a thread that waits for another to
/// initialise it keeps the GIL, or holds up the garbage collector, which the other may need.
class CachedName {
 public:
  constexpr CachedName() = default;

  nb::handle get(const char* module, const char* name) {
    PyObject* found = found_.load(std::memory_order_acquire);
    if (found == nullptr) found_.store(found = lookup(module, name).release().ptr(), std::memory_order_release);
    return found;
  }

 private:
  std::atomic<PyObject*> found_ = nullptr;
};

/// The exception object, with its traceback. Before Python 3.12, an error that C code has set holds only its arguments.
inline nb::object exception_of(nb::python_error& error) {
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  error.restore();
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return nb::steal(value);
}

/// Calls Python code from a callback. If the interpreter's exit ends the thread in there (see `take_gil`), it sleeps
/// before the caller's objects are released, as it no longer has the GIL.
template <class... Args>
nb::object call_back(nb::handle function, const Args&... args) {
  try {
    return function(args...);
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

/// Runs the body of a C callback with the GIL. A Python exception becomes its result.
template <class Body>
frl_error* call_python(Body body) noexcept {
  if (Py_IsInitialized() == 0) return api().error_create(FRL_ERROR_FAILED, "Python has exited", nullptr);
  frl_error* result = nullptr;
  with_gil([&] {
    result = guard([&] {
      try {
        body();
      } catch (const abi::__forced_unwind&) {  // See `take_gil`.
        while (true) pause();
      } catch (nb::python_error& error) {
        const nb::object described = lookup("ferrule._errors", "from_callback")(exception_of(error));
        throw Error(nb::cast<int32_t>(described[0]), nb::cast<std::string>(described[1]));
      }
    });
  });
  return result;
}

/// A `poll` callback that runs Python's signal handlers, so that Ctrl-C ends long work. Only the main thread has any.
inline frl_error* handle_signals(void* /*poll_data*/) {
  if (!platform::is_main_thread()) return nullptr;
  return call_python([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

/// Moves `value` into a new instance of the package's subclass `name`.
template <class T>
nb::object instantiate(const char* name, T value) {
  static constinit CachedName type;
  nb::object instance = nb::inst_alloc(type.get("ferrule", name));
  new (nb::inst_ptr<T>(instance)) T(std::move(value));
  nb::inst_mark_ready(instance);
  return instance;
}

/// The handle of a device's stream, if the caller has named one.
using Stream = std::optional<uintptr_t>;

struct ArrayObject {
  /// The array, once it can be used in the order of `user`, or with none, anywhere.
  const Array& ready(Stream user = {}) const {
    if (stream && user != stream) [[unlikely]]
      wait();
    return array;
  }
  /// Notes that work which writes the array may still be queued on a stream.
  void queue_on(uintptr_t handle, const Context& owner);
  void wait() const;

  Array array;
  Ints byte_strides;        // Filled in for the buffer protocol, which lends them out.
  mutable Context context;  // Only while `stream` has not been waited for.
  Stream stream;
};

/// None for a handle that is false.
inline nb::object to_python(Array array) {
  return array ? instantiate("Array", ArrayObject{std::move(array)}) : nb::none();
}
inline nb::object to_python(Graph graph) { return graph ? instantiate("Graph", std::move(graph)) : nb::none(); }
inline nb::object to_python(Context context) { return instantiate("Context", std::move(context)); }
nb::object to_python(AttrView attr);
nb::object to_python(AttrList attrs);

/// A tuple of `convert(item)` for each item.
template <class Items, class Convert>
nb::tuple tuple_of(const Items& items, Convert convert) {
  nb::list result;
  for (const auto& item : items) result.append(convert(item));
  return nb::tuple(result);
}

/// The roots, the nodes, the names and their values.
template <class ConvertValues, class ConvertNodes>
nb::tuple match_to_python(const Occurrence& found, ConvertValues convert_values, ConvertNodes convert_nodes) {
  return nb::make_tuple(convert_values(found.roots), convert_nodes(found.nodes), found.names,
                        convert_values(found.values));
}

/// Those that are not the schema's defaults.
inline nb::tuple given_attr_names(Node node) {
  return tuple_of(node.attrs().given(), [](const Attr& attr) { return std::string(attr.name()); });
}

/// Shares an Array, or a NumPy array of a built-in dtype. Anything else gives false, and is for Python to convert.
Array share(const Context& context, nb::handle object, Stream stream);

/// The arrays of a list, where None is one that is left out.
std::vector<Array> to_arrays(const nb::list& arrays);

/// Takes values as `_options.attributes` leaves them.
Attrs to_attrs(const nb::dict& values);

/// What `_options.optimization` returns.
OptimizeOptions to_optimize_options(const nb::dict& settings);

/// Makes XLA's calls whose attribute has the value `key` run `op`. If `is_seeded`, their last operand is the seed.
void offer_to_xla(uint64_t key, const CachedOp& op, bool is_seeded);
/// A capsule with the function that XLA calls.
nb::object xla_handler();

void bind_array(nb::module_& module);
void bind_editor(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_plugin(nb::module_& module);
void bind_run(nb::module_& module);

}  // namespace ferrule::python
