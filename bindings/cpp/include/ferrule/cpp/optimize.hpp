/// Running passes on a graph.
#pragma once

#include <ferrule/cpp/graph.hpp>
#include <functional>

namespace ferrule {

/// A pass to run, by its name and with its options.
struct PassRequest {
  std::string name;
  Attrs options;
};

/// Which passes to run, and how to change the graph's signature first. See `frl_optimize_options`.
struct OptimizeOptions {
  /// The passes to run, in this order.
  std::vector<PassRequest> passes;
  /// Whether the default passes run too.
  bool default_passes = true;
  /// The default passes to skip.
  Strings disabled_passes;
  /// If any are given, the names of the values to be the outputs. They may be intermediate values.
  Strings outputs;
  /// The names of constants that become parameters before any pass runs.
  Strings parameters;
  /// If it is set, it is called after each pass.
  std::function<void(const frl_pass_report&)> observe;
#if FRL_TARGET_ABI >= 2
  /// The names of the defaults that become inputs. The other defaults become plain constants.
  Strings fed_defaults;
#endif

  /// Calls `body` with a pointer to the C struct, which is valid during that call.
  template <class Body>
  auto with_c(Body body) const {
    std::vector<std::vector<const frl_attr*>> options;
    std::vector<frl_pass_request> requests;
    for (const PassRequest& pass : passes) {
      const auto& raw = options.emplace_back(detail::unwrap(pass.options));
      requests.push_back({sizeof(frl_pass_request), pass.name.c_str(), raw.data(), std::ssize(raw)});
    }
    const auto raw_passes = detail::addresses(requests);
    const auto raw_disabled = detail::c_strings(disabled_passes);
    const auto raw_outputs = detail::c_strings(outputs);
    const auto raw_parameters = detail::c_strings(parameters);
    const auto relay = [](void* self, const frl_pass_report* report) {
      return guard([&] { static_cast<const OptimizeOptions*>(self)->observe(*report); });
    };
    frl_optimize_options raw{.struct_size = sizeof raw,
                             .passes = raw_passes.data(),
                             .pass_count = std::ssize(passes),
                             .disabled_passes = raw_disabled.data(),
                             .disabled_pass_count = std::ssize(disabled_passes),
                             .outputs = raw_outputs.data(),
                             .output_count = std::ssize(outputs),
                             .parameters = raw_parameters.data(),
                             .parameter_count = std::ssize(parameters),
                             .flags = default_passes ? 0 : uint64_t{FRL_OPTIMIZE_NO_DEFAULT_PASSES},
                             .observe = observe ? +relay : nullptr,
                             .user_data = const_cast<OptimizeOptions*>(this)};
#if FRL_TARGET_ABI >= 2
    const auto raw_defaults = detail::c_strings(fed_defaults);
    raw.fed_defaults = raw_defaults.data();
    raw.fed_default_count = std::ssize(fed_defaults);
#endif
    return body(&raw);
  }
};

/// Returns a new graph, made by running the clean-up passes and the requested ones.
inline Graph optimize(const Graph& graph, const OptimizeOptions& options = {}) {
  return options.with_c([&](const frl_optimize_options* raw) {
    return Graph::adopt(detail::get<frl_graph*>(api().graph_optimize, graph.get(), raw));
  });
}

/// A graph whose outputs are followed by the gradient of `of` for each name in `wrt`. With a `seed`, they are
/// vector-Jacobian products: it names a value that weights the elements of `of`, or else a new input that does.
inline Graph grad(const Graph& graph, const std::string& of, const Strings& wrt, const std::string& seed = {}) {
  return optimize(graph,
                  {.passes = {{"gradient", {{"of", of}, {"wrt", wrt}, {"seed", seed}}}}, .default_passes = false});
}

}  // namespace ferrule
