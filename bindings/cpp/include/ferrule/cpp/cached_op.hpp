/// Compiling and running.
#pragma once

#include <ferrule/cpp/optimize.hpp>
#include <ferrule/cpp/run_op.hpp>

namespace ferrule {

/// See `frl_compile_options`.
struct CompileOptions {
  std::string device = "cpu";
  int64_t threads = 0;
  OptimizeOptions optimize;
  int64_t max_plans = 0;
  int64_t max_frames = 0;
  bool cpu_fallback = true;
  bool replay = true;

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

class State : public detail::Handle<State, frl_state, &frl_api::state_retain, &frl_api::state_release> {
 public:
  void tie(const std::string& output, const std::string& input, const Array& initial) const {
    check(api().state_tie(get(), output.c_str(), input.c_str(), initial.get()));
  }
  /// See `frl_state_reserve`.
  void reserve(const std::string& input, int64_t axis, int64_t capacity) const {
    check(api().state_reserve(get(), input.c_str(), axis, capacity));
  }
  /// A copy of an updated parameter or of a tied input.
  Array value(const std::string& name) const {
    return Array::adopt(detail::get<frl_array*>(api().state_get_value, get(), name.c_str()));
  }
  void set_value(const std::string& name, const Array& array) const {
    check(api().state_set_value(get(), name.c_str(), array.get()));
  }
  void reset() const { check(api().state_reset(get())); }
  State clone() const { return adopt(detail::get<frl_state*>(api().state_clone, get())); }
};

class CachedOp
    : public detail::Handle<CachedOp, frl_cached_op, &frl_api::cached_op_retain, &frl_api::cached_op_release> {
 public:
  frl_cached_op_info info() const { return detail::get<frl_cached_op_info>(api().cached_op_get_info, get()); }
  /// The graph after all passes.
  Graph graph() const { return Graph::share(info().graph); }
  State create_state() const { return State::adopt(detail::get<frl_state*>(api().state_create, get())); }

  Strings parameter_names() const {
    const frl_cached_op_info op = info();
    return {op.parameter_names, op.parameter_names + op.parameter_count};
  }
  Array parameter(const std::string& name) const {
    return Array::adopt(detail::get<frl_array*>(api().cached_op_get_parameter, get(), name.c_str()));
  }
  /// Safe while other threads run. See `frl_cached_op_set_parameters`.
  void set_parameters(const Strings& names, const std::vector<Array>& arrays) const {
    require(names.size() == arrays.size(), names.size(), " names were given for ", arrays.size(), " arrays");
    check(api().cached_op_set_parameters(get(), detail::c_strings(names).data(), detail::unwrap(arrays).data(),
                                         std::ssize(arrays)));
  }
  /// `model` with the present values of the parameters, which come from `state` where the graph updates them.
  Graph export_to(const Graph& model, const State& state = {}) const {
    return Graph::adopt(detail::get<frl_graph*>(api().cached_op_export_graph, get(), state.get(), model.get()));
  }

  /// Writes into those of `outputs` that hold an array, and gives the others a new one.
  void run_into(std::span<const Array> inputs, std::span<Array> outputs, frl_run_options options = {}) const {
    options.struct_size = sizeof options;
    detail::run_with_arrays(inputs, outputs, [&](frl_array** raw_inputs, frl_array** raw_outputs) {
      return api().cached_op_run(get(), &options, raw_inputs, std::ssize(inputs), raw_outputs, std::ssize(outputs));
    });
  }

  std::vector<Array> run(const std::vector<Array>& inputs, const frl_run_options& options = {}) const {
    std::vector<Array> outputs(graph().info().output_count);
    run_into(inputs, outputs, options);
    return outputs;
  }
};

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
