/// Compiling and running.
#pragma once

#include <ferrule/cpp/optimize.hpp>
#include <ferrule/cpp/run_op.hpp>

namespace ferrule {

/// The settings of `compile`. See `frl_compile_options`.
struct CompileOptions {
  /// The device's name with an optional index, such as "cuda:1".
  std::string device = "cpu";
  /// How many threads a call may use. 0 means the context's number.
  int64_t threads = 0;
  /// The passes to run.
  OptimizeOptions optimize;
  /// How many input signatures keep their plans. 0 means 32.
  int64_t max_plans = 0;
  /// How many arenas are kept for concurrent calls. 0 means 16.
  int64_t max_frames = 0;
  /// Whether a node that has no kernel on the device may run on the CPU.
  bool cpu_fallback = true;
  /// Whether a device may record a plan and replay it, instead of launching each kernel.
  bool replay = true;

  /// Calls `body` with a pointer to the C struct, which is valid during that call.
  template <class Body>
  auto with_c(Body body) const {
    return optimize.with_c([&](const frl_optimize_options* raw_optimize) {
      const frl_compile_options raw{.struct_size = sizeof raw,
                                    .device = device.c_str(),
                                    .threads = threads,
                                    .optimize = raw_optimize,
                                    .max_plans = max_plans,
                                    .max_frames = max_frames,
                                    .flags = (cpu_fallback ? 0 : uint64_t{FRL_COMPILE_NO_CPU_FALLBACK}) |
                                             (replay ? 0 : uint64_t{FRL_COMPILE_NO_REPLAY})};
      return body(&raw);
    });
  }
};

/// What persists between calls of one cached op: tied inputs, updated parameters and the state of ops. Pass `get()` as
/// the `state` of `frl_run_options`. Only one call at a time may use a state.
class State : public detail::Handle<State, frl_state, &frl_api::state_retain, &frl_api::state_release> {
 public:
  /// Feeds `output` of each run to `input` of the next, starting from a copy of `initial`.
  void tie(const std::string& output, const std::string& input, const Array& initial) const {
    check(api().state_tie(get(), output.c_str(), input.c_str(), initial.get()));
  }
  /// Makes a tied input a cache that grows along `axis`, such as a KV cache, with room for `capacity` positions. See
  /// `frl_state_reserve`.
  void reserve(const std::string& input, int64_t axis, int64_t capacity) const {
    check(api().state_reserve(get(), input.c_str(), axis, capacity));
  }
  /// A copy of an updated parameter or of a tied input.
  Array value(const std::string& name) const {
    return Array::adopt(detail::get<frl_array*>(api().state_get_value, get(), name.c_str()));
  }
  /// Copies `array` into an updated parameter or a tied input, whose type it must have.
  void set_value(const std::string& name, const Array& array) const {
    check(api().state_set_value(get(), name.c_str(), array.get()));
  }
  /// Returns ops to their fresh state, tied inputs to their initial arrays, and parameters to the op's values.
  void reset() const { check(api().state_reset(get())); }
  /// Returns an independent copy of this state.
  State clone() const { return adopt(detail::get<frl_state*>(api().state_clone, get())); }
};

/// A compiled graph, which any number of threads may run at once. Copies refer to the same cached op.
class CachedOp
    : public detail::Handle<CachedOp, frl_cached_op, &frl_api::cached_op_retain, &frl_api::cached_op_release> {
 public:
  /// The device, the number of threads, the counts of plans and more.
  frl_cached_op_info info() const { return detail::get<frl_cached_op_info>(api().cached_op_get_info, get()); }
  /// The graph after all passes.
  Graph graph() const { return Graph::share(info().graph); }
  /// Makes a fresh state for calls of this cached op.
  State create_state() const { return State::adopt(detail::get<frl_state*>(api().state_create, get())); }

  /// The names of the parameters.
  Strings parameter_names() const {
    const frl_cached_op_info op = info();
    return {op.parameter_names, op.parameter_names + op.parameter_count};
  }
  /// The value of a parameter, as a read-only array in host memory.
  Array parameter(const std::string& name) const {
    return Array::adopt(detail::get<frl_array*>(api().cached_op_get_parameter, get(), name.c_str()));
  }
  /// Replaces the named parameters by copies of `arrays`, atomically. Calls that are running keep the old values. See
  /// `frl_cached_op_set_parameters`.
  void set_parameters(const Strings& names, const std::vector<Array>& arrays) const {
    require(names.size() == arrays.size(), names.size(), " names were given for ", arrays.size(), " arrays");
    check(api().cached_op_set_parameters(get(), detail::c_strings(names).data(), detail::unwrap(arrays).data(),
                                         std::ssize(arrays)));
  }
  /// `model` with the present values of the parameters, which come from `state` where the graph updates them.
  Graph export_to(const Graph& model, const State& state = {}) const {
    return Graph::adopt(detail::get<frl_graph*>(api().cached_op_export_graph, get(), state.get(), model.get()));
  }

  /// Runs the graph. An entry of `outputs` that holds an array is written in place, and an empty entry gets a new
  /// array.
  void run_into(std::span<const Array> inputs, std::span<Array> outputs, frl_run_options options = {}) const {
    options.struct_size = sizeof options;
    detail::run_with_arrays(inputs, outputs, [&](frl_array** raw_inputs, frl_array** raw_outputs) {
      return api().cached_op_run(get(), &options, raw_inputs, std::ssize(inputs), raw_outputs, std::ssize(outputs));
    });
  }

  /// Runs the graph on inputs in the order of its signature, and returns new arrays.
  std::vector<Array> run(const std::vector<Array>& inputs, const frl_run_options& options = {}) const {
    std::vector<Array> outputs(graph().info().output_count);
    run_into(inputs, outputs, options);
    return outputs;
  }
};

/// Optimises a graph and makes it ready to run.
inline CachedOp compile(const Graph& graph, const CompileOptions& options = {}) {
  return options.with_c([&](const frl_compile_options* raw) {
    return CachedOp::adopt(detail::get<frl_cached_op*>(api().graph_compile, graph.get(), raw));
  });
}

/// Calls `visit(const frl_placement&)` for each node that compiling would give. See `frl_graph_place`.
template <class Visit>
void place(const Graph& graph, const CompileOptions& options, Visit visit) {
  const auto relay = [](void* visit, const frl_placement* placement) {
    return guard([&] { (*static_cast<Visit*>(visit))(*placement); });
  };
  check(options.with_c(
      [&](const frl_compile_options* raw) { return api().graph_place(graph.get(), raw, relay, &visit); }));
}

}  // namespace ferrule
