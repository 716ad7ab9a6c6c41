// Cached ops, state handles and single ops. A call with NumPy arrays or Arrays runs no Python code.
#include <atomic>
#include <cmath>

#include "binding.hpp"

namespace ferrule::python {
namespace {

using namespace nb::literals;

using Seed = std::optional<uint64_t>;
using Seconds = std::optional<double>;

int64_t to_timeout(double seconds) {
  require(seconds > 0, "the timeout must be positive, not ", seconds);
  return static_cast<int64_t>(std::ceil(std::min(seconds, 1e9) * 1e9));
}

/// A profile belongs to one thread at a time, and a run gives up the GIL.
class ProfileObject {
 public:
  template <class Body>
  auto use(Body body) {
    require(!busy_.exchange(true), "the profile is in use by another run");
    const auto clear = [](std::atomic<bool>* flag) { *flag = false; };
    const std::unique_ptr<std::atomic<bool>, decltype(clear)> claim(&busy_);
    return body(profile_);
  }

 private:
  Profile profile_;
  std::atomic<bool> busy_ = false;
};

nb::tuple describe_rows(const Profile& profile) {
  return tuple_of(profile.rows(), [](const frl_profile_row* row) {
    return nb::make_tuple(row->node_name, row->domain, row->op_name, row->plugin, row->device, row->calls,
                          row->duration_ns, row->operations, row->remark);
  });
}

/// Set from any thread, to end the runs that have been given it.
struct CancelToken {
  alignas(std::atomic_ref<int32_t>::required_alignment) int32_t flag = 0;
};

/// The keywords of a call.
struct RunKeywords {
  frl_run_options options() const {
    return {.state = state != nullptr ? state->get() : nullptr,
            .stream = reinterpret_cast<void*>(stream.value_or(0)),  // NOLINT(performance-no-int-to-ptr)
            .seed = seed.value_or(0),
            .flags = (seed ? uint64_t{FRL_RUN_SEEDED} : 0) | (stream ? uint64_t{FRL_RUN_ON_STREAM} : 0),
            .cancel = cancel != nullptr ? &cancel->flag : nullptr,
            .timeout_ns = timeout ? to_timeout(*timeout) : 0,
            .poll = handle_signals};
  }

  nb::handle out;
  const State* state = nullptr;
  Seed seed;
  Stream stream;
  ProfileObject* profile = nullptr;
  Seconds timeout;
  const CancelToken* cancel = nullptr;
};

/// The inputs or the outputs of a graph, for matching a caller's objects to them.
class Ports {
 public:
  Ports(const char* role, Strings names) : role_(role), names_(std::move(names)) {
    for (const std::string& name : names_) keys_.emplace_back(name.data(), name.size());
  }

  size_t size() const { return names_.size(); }

  bool has_every_name_in(nb::handle dict) const {
    const auto is_given = [&](nb::handle key) { return PyDict_Contains(dict.ptr(), key.ptr()) == 1; };
    return std::ranges::count_if(keys_, is_given) == nb::len(dict);
  }

  /// Calls `visit(index, object)` for each port, from a mapping by name or a sequence; null stands for one not given.
  template <class Visit>
  void match(nb::handle given, Visit visit) const {
    if (nb::isinstance<nb::tuple>(given) || nb::isinstance<nb::list>(given)) {
      const nb::tuple items(given);
      if (items.size() > size()) reject(concat(items.size(), " ", role_, "s were given"));
      for (size_t i = 0; i < size(); ++i) visit(i, i < items.size() ? nb::object(items[i]) : nb::object());
    } else if (nb::isinstance<nb::dict>(given)) {
      if (!has_every_name_in(given)) reject_unknown_name(given);
      for (size_t i = 0; i < size(); ++i) visit(i, nb::borrow<nb::dict>(given).get(keys_[i], nb::handle()));
    } else if (nb::isinstance(given, lookup("collections.abc", "Mapping"))) {
      match(nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(given), visit);
    } else {
      reject(concat("expected a dict or a list of ", role_, "s, not ", nb::inst_name(given).c_str()));
    }
  }

  std::string label(size_t index) const { return concat(role_, " \"", names_[index], "\""); }

  [[noreturn]] void reject(const std::string& problem) const {
    std::string listed;
    for (const std::string& name : names_) listed += concat(listed.empty() ? "\"" : ", \"", name, "\"");
    fail(problem, names_.empty() ? concat("; there are no ", role_, "s") : concat("; the ", role_, "s are ", listed));
  }

 private:
  void reject_unknown_name(nb::handle given) const {
    for (const nb::handle key : given) {
      if (std::ranges::none_of(keys_, [&](nb::handle known) { return known.equal(key); })) {
        reject(concat("there is no ", role_, " \"", nb::str(key).c_str(), "\""));
      }
    }
  }

  const char* role_;
  Strings names_;
  std::vector<nb::str> keys_;
};

class CachedOpObject {
 public:
  /// `model` is the graph that was compiled.
  CachedOpObject(CachedOp op, const Graph& model)
      : op_(std::move(op)),
        context_(op_.graph().context()),
        inputs_("input", op_.graph().input_names()),
        outputs_("output", op_.graph().output_names()),
        output_names_(tuple_of(op_.graph().output_names(), std::identity())) {
    for (const Value input : op_.graph().inputs()) input_types_.push_back(input.type());
    defaults_.resize(input_types_.size());
    const Strings names = op_.graph().input_names();
    for (const Value constant : model.defaults()) {
      const auto fed = std::ranges::find(names, constant.name());
      if (fed != names.end()) defaults_[fed - names.begin()] = constant.constant();
      has_folded_defaults_ = has_folded_defaults_ || fed == names.end();
    }
  }

  const CachedOp& op() const { return op_; }

  /// Whether the caller may be naming an input whose default has been compiled in.
  bool may_feed_a_default(nb::handle given) const {
    if (!has_folded_defaults_ || nb::isinstance<nb::tuple>(given) || nb::isinstance<nb::list>(given)) return false;
    return !nb::isinstance<nb::dict>(given) || !inputs_.has_every_name_in(given);
  }

  /// An empty list in which outputs can also be looked up by name.
  nb::list new_outputs() const {
    static constinit CachedName cached_type;
    auto* type = reinterpret_cast<PyTypeObject*>(cached_type.get("ferrule._run", "Outputs").ptr());
    auto outputs = nb::steal<nb::list>(PyType_GenericAlloc(type, 0));
    if (!outputs.is_valid()) throw nb::python_error();
    nb::setattr(outputs, names_attribute_, output_names_);
    return outputs;
  }

  /// Appends the outputs to `results`.
  nb::list run(nb::handle given, const RunKeywords& keywords, nb::list results) const {
    std::vector<Array> inputs(inputs_.size());
    std::vector<Array> outputs(outputs_.size());
    inputs_.match(given, [&](size_t i, nb::handle object) { inputs[i] = input(i, object, keywords); });
    std::vector<nb::object> own_outputs;  // The Arrays among them, whose next use must wait for the stream too.
    if (const nb::handle out = keywords.out; !out.is_none()) {
      const bool lone = nb::hasattr(out, "__dlpack__");
      outputs_.match(lone ? nb::make_tuple(out) : nb::borrow(out), [&](size_t i, nb::handle object) {
        outputs[i] = output(i, object, keywords.stream);
        if (keywords.stream && outputs[i] && nb::isinstance<ArrayObject>(object))
          own_outputs.push_back(nb::borrow(object));
      });
    }
    const auto run = [&](const frl_run_options& options) {
      without_gil([&] { op_.run_into(inputs, outputs, options); });
    };
    if (keywords.profile != nullptr) {
      keywords.profile->use([&](const Profile& profile) { run(profile.attach(keywords.options())); });
    } else {
      run(keywords.options());
    }

    for (const nb::object& object : own_outputs)
      nb::cast<ArrayObject&>(object).queue_on(keywords.stream.value_or(0), context_);
    for (Array& array : outputs) {
      if (!array) {  // It went only to a cache.
        results.append(nb::none());
        continue;
      }
      ArrayObject result{std::move(array)};
      if (keywords.stream) result.queue_on(*keywords.stream, context_);
      results.append(instantiate("Array", std::move(result)));
    }
    return results;
  }

 private:
  Array input(size_t index, nb::handle object, const RunKeywords& keywords) const {
    const Type& type = input_types_[index];
    const bool optional = type.kind == Kind::optional || type.kind == Kind::optional_sequence;
    if (!object || (object.is_none() && !optional)) {
      if (defaults_[index]) return defaults_[index];
      if (keywords.state != nullptr) return {};  // It may be tied.
      if (!optional) inputs_.reject(concat(inputs_.label(index), " is missing"));
    } else if (!optional) {
      if (Array array = share(context_, object, keywords.stream)) return array;
    }
    return convert("as_input", keywords.stream, object ? object : nb::none(), inputs_.label(index),
                   static_cast<int32_t>(type.dtype), to_string(type.kind));
  }

  Array output(size_t index, nb::handle object, Stream stream) const {
    if (!object || object.is_none()) return {};
    if (Array array = share(context_, object, stream)) return array;
    return convert("as_output", stream, object, outputs_.label(index));
  }

  template <class... Args>
  Array convert(const char* function, Stream stream, const Args&... args) const {
    const nb::object converted = lookup("ferrule._convert", function)(to_python(context_), args..., stream);
    return nb::cast<ArrayObject&>(converted).ready(stream);
  }

  CachedOp op_;
  Context context_;
  Ports inputs_;
  Ports outputs_;
  nb::tuple output_names_;
  nb::str names_attribute_ = nb::steal<nb::str>(PyUnicode_InternFromString("names"));
  std::vector<Type> input_types_;
  std::vector<Array> defaults_;  // One for each input, and false for most.
  bool has_folded_defaults_ = false;
};

}  // namespace

void bind_run(nb::module_& module) {
  using Self = const CachedOpObject&;

  nb::class_<ProfileObject>(module, "Profile")
      .def(nb::init<>())
      .def("_rows", [](ProfileObject& self) { return self.use(describe_rows); })
      .def("_planning",
           [](ProfileObject& self) {
             const auto planning = self.use([](const Profile& profile) { return profile.planning(); });
             return nb::make_tuple(planning.calls, planning.duration_ns);
           })
      .def("_save", [](ProfileObject& self, const nb::bytes& path) {
        self.use([&](const Profile& profile) { profile.save_trace(path.c_str()); });
      });

  nb::class_<CancelToken>(module, "CancelToken",
                          "Setting `cancelled`, from any thread, ends each run that has it as `cancel=`.")
      .def(nb::init<>())
      .def_prop_rw(
          "cancelled", [](CancelToken& self) { return std::atomic_ref(self.flag).load() != 0; },
          [](CancelToken& self, bool value) { std::atomic_ref(self.flag).store(value); });

  nb::class_<State>(module, "State")
      .def(
          "__init__",
          [](State* self, Self op, const State* source) {
            new (self) State(without_gil([&] { return source != nullptr ? source->clone() : op.op().create_state(); }));
          },
          "op"_a, "source"_a.none())
      .def("reset", [](const State& self) { without_gil([&] { self.reset(); }); })
      .def("_get", [](const State& self,
                      const std::string& name) { return to_python(without_gil([&] { return self.value(name); })); })
      .def("_reserve", [](const State& self, const std::string& input, int64_t axis,
                          int64_t capacity) { without_gil([&] { self.reserve(input, axis, capacity); }); })
      .def("_set",
           [](const State& self, const std::string& name, const ArrayObject& value) {
             without_gil([&, &array = value.ready()] { self.set_value(name, array); });
           })
      .def("_tie",
           [](const State& self, const std::string& output, const std::string& input, const ArrayObject& initial) {
             without_gil([&, &array = initial.ready()] { self.tie(output, input, array); });
           });

  nb::class_<CachedOpObject>(module, "CachedOp")
      .def_prop_ro("graph", [](Self self) { return to_python(self.op().graph()); })
      .def_prop_ro("device", [](Self self) { return self.op().info().device; })
      .def_prop_ro("threads", [](Self self) { return self.op().info().threads; })
      .def_prop_ro("plan_count", [](Self self) { return self.op().info().plan_count; })
      .def_prop_ro("plans_made", [](Self self) { return self.op().info().plans_made; })
      .def_prop_ro("parameter_names", [](Self self) { return self.op().parameter_names(); })
      .def("parameter", [](Self self, const std::string& name) { return to_python(self.op().parameter(name)); })
      .def("_set_parameters",
           [](Self self, const Strings& names, const nb::list& values) {
             const std::vector<Array> arrays = to_arrays(values);
             without_gil([&] { self.op().set_parameters(names, arrays); });
           })
      .def(
          "_export",
          [](Self self, const Graph& model, const State* state) {
            return to_python(
                without_gil([&] { return self.op().export_to(model, state != nullptr ? *state : State()); }));
          },
          "model"_a, "state"_a.none())
      .def(
          "run",
          [](Self self, nb::handle inputs, nb::handle out, const State* state, Seed seed, Stream stream,
             ProfileObject* profile, Seconds timeout, const CancelToken* cancel) {
            const RunKeywords keywords{out, state, seed, stream, profile, timeout, cancel};
            if (!self.may_feed_a_default(inputs)) return self.run(inputs, keywords, self.new_outputs());
            const nb::object variant = nb::find(self).attr("_variant_for")(inputs, state != nullptr);
            return nb::cast<Self>(variant).run(inputs, keywords, self.new_outputs());
          },
          "inputs"_a = nb::tuple(), nb::kw_only(), "out"_a = nb::none(), "state"_a = nb::none(), "seed"_a = nb::none(),
          "stream"_a = nb::none(), "profile"_a = nb::none(), "timeout"_a = nb::none(), "cancel"_a = nb::none(),
          "Runs on inputs by name or in order, and returns the list of outputs.")
      .def(
          "run",
          [](Self, nb::handle, nb::handle, const nb::args&) {
            fail(
                "run() takes only the inputs, as in op.run({\"x\": x}). For ONNX Runtime's run(output_names, inputs), "
                "use ferrule.ort.InferenceSession");
          },
          "output_names"_a.none(), "inputs"_a, "rest"_a, nb::sig("def run(self, output_names, inputs, /) -> NoReturn"))
      .def(
          "__call__",
          [](Self self, const nb::args& inputs, nb::handle out, const State* state, Seed seed, Stream stream,
             ProfileObject* profile, Seconds timeout, const CancelToken* cancel) -> nb::object {
            const nb::list outputs = self.run(inputs, {out, state, seed, stream, profile, timeout, cancel}, nb::list());
            if (outputs.size() == 1) return outputs[0];
            return nb::tuple(outputs);
          },
          "inputs"_a, "out"_a = nb::none(), "state"_a = nb::none(), "seed"_a = nb::none(), "stream"_a = nb::none(),
          "profile"_a = nb::none(), "timeout"_a = nb::none(), "cancel"_a = nb::none(),
          "Runs on inputs in order, and returns the one output or a tuple of them.");

  module.def("offer_to_xla", [](uint64_t key, Self op, bool is_seeded) { offer_to_xla(key, op.op(), is_seeded); });
  module.def("compile", [](const Graph& graph, const nb::dict& settings, const std::string& device, int64_t threads,
                           int64_t max_plans, int64_t max_frames, bool cpu_fallback) {
    const CompileOptions options{device, threads, to_optimize_options(settings), max_plans, max_frames, cpu_fallback};
    return instantiate("CachedOp", CachedOpObject(without_gil([&] { return compile(graph, options); }), graph));
  });
  module.def(
      "run_op",
      [](const Context& context, const std::string& op, const nb::list& inputs, const nb::dict& attrs,
         int64_t output_count, Seed seed) {
        const NodeDesc desc{op, to_attrs(attrs), output_count};
        const std::vector<Array> arrays = to_arrays(inputs);
        const auto outputs =
            without_gil([&] { return run_op(context, desc, arrays, RunKeywords{.seed = seed}.options()); });
        return nb::list(tuple_of(outputs, nb::overload_cast<Array>(to_python)));
      },
      "context"_a, "op"_a, "inputs"_a, "attrs"_a, "output_count"_a, "seed"_a.none());
}

}  // namespace ferrule::python
