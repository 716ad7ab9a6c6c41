/// The checks of one pass: its graph verifies, and computes what the original does.
#include <cmath>
#include <set>

#include "check/subjects.hpp"
#include "check/timing.hpp"

namespace ferrule::cli {
namespace {

/// Scaling inputs by this overflows an exponential, or a square in float16, while the inputs still fit float16.
constexpr double kLargeMagnitude = 1000;
constexpr int64_t kOpenDim = 3;

double largest_gap(const Context& context, const Array& a, const Array& b) {
  if (!is_plain(a) || dims_of(a) != dims_of(b)) return 0;
  const Floats first = numbers_of(context, a), second = numbers_of(context, b);
  double largest = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    if (std::isfinite(first[i] - second[i])) largest = std::max(largest, std::abs(first[i] - second[i]));
  }
  return largest;
}

Values computed_values(const Graph& graph) {
  Values values;
  for (const Node node : graph.nodes()) {
    for (const Value output : node.outputs()) {
      if (output) values.push_back(output);
    }
  }
  return values;
}

/// A graph before and after the pass.
class Rewrite {
 public:
  Rewrite(const CheckArgs& args, Graph before, Graph after)
      : args_(args), context_(before.context()), before_(std::move(before)), after_(std::move(after)) {
    DTypes dtypes;
    for (const Value value : computed_values(before_)) dtypes = dtypes | value.dtype();
    for (const Values& ports : {before_.inputs(), after_.inputs(), after_.outputs()}) {
      for (const Value value : ports) dtypes = dtypes | value.dtype();
    }
    rounding_ = Tolerance::of(dtypes);
  }

  const Graph& after() const { return after_; }

  /// `inputs` are those of the graph after the pass, which may have changed the signature.
  void expect_same_results(const Arrays& inputs, bool large) const {
    const Strings outputs = kept_outputs();
    if (outputs.empty() || !inputs_before(inputs)) {
      run(compile_for(after_, {}), inputs);
      throw NotChecked("the graph runs, but its signature has changed too much to compare results");
    }
    const std::optional<std::string> output = first_divergence(outputs, inputs, large);
    if (!output) return;
    std::set<std::string> kept;
    for (const Value value : computed_values(after_)) kept.insert(value.name());
    Strings shared;
    for (const Value value : computed_values(before_)) {
      if (kept.contains(value.name())) shared.push_back(value.name());
    }
    const std::optional<std::string> inner = shared.empty() ? output : first_divergence(shared, inputs, large);
    throw Finding(concat("the first value to diverge, ", inner.value_or(*output),
                         args_.tolerance ? "" : "; a pass that is lossy on purpose needs a --tolerance"));
  }

 private:
  /// Whether the two types are close enough in dtype and shape for their values to be compared.
  static bool are_alike(const Type& a, const Type& b) {
    const auto agree = [](Dim x, Dim y) { return !x.known() || !y.known() || x.value() == y.value(); };
    return (a.dtype == b.dtype || a.dtype == DType::unknown || b.dtype == DType::unknown ||
            (kFloats.contains(a.dtype) && kFloats.contains(b.dtype)) ||
            (kIntegers.contains(a.dtype) && kIntegers.contains(b.dtype))) &&
           (!a.ranked || !b.ranked || std::ranges::equal(a.shape, b.shape, agree));
  }

  Strings kept_outputs() const {
    Strings names = before_.output_names();
    std::erase_if(names, [&](const std::string& name) {
      return std::ranges::count(after_.output_names(), name) == 0 ||
             !are_alike(before_.value(name).type(), after_.value(name).type());
    });
    return names;
  }

  /// Converts `inputs` for the original graph. Returns nothing if one of its inputs is gone or incompatible.
  std::optional<Arrays> inputs_before(const Arrays& inputs) const {
    const Strings names = after_.input_names();
    Arrays old_inputs;
    for (const Value input : before_.inputs()) {
      const size_t index = std::ranges::find(names, input.name()) - names.begin();
      if (index == names.size() || !are_alike(input.type(), after_.inputs()[index].type())) return std::nullopt;
      old_inputs.push_back(as_dtype(inputs[index], input.dtype()));
    }
    return old_inputs;
  }

  Array as_dtype(const Array& array, DType dtype) const {
    return is_plain(array) && dtype != DType::unknown && dtype != array.dtype() ? array.cast(context_, dtype) : array;
  }

  CachedOp compile_for(const Graph& graph, const Strings& values) const {
    return compile(graph, {.device = args_.device, .optimize = {.default_passes = false, .outputs = values}});
  }

  Arrays run(const CachedOp& op, const Arrays& inputs) const {
    Arrays outputs = op.run(inputs, {.seed = args_.seed, .flags = FRL_RUN_SEEDED});
    for (Array& output : outputs) output = on_host(context_, output);
    return outputs;
  }

  std::optional<std::string> first_divergence(const Strings& values, const Arrays& inputs, bool large) const {
    const Arrays old_inputs = inputs_before(inputs).value_or(Arrays());
    Arrays expected, nudged;
    try {
      const CachedOp original = compile_for(before_, values);
      expected = run(original, old_inputs);
      // Large inputs can make a graph so ill-conditioned that any reordering changes its results. A run with slightly
      // perturbed inputs measures how much difference to allow.
      Random random(args_.seed);
      std::uniform_real_distribution<double> jitter(1 - rounding_.relative / 10, 1 + rounding_.relative / 10);
      if (large)
        nudged = run(original,
                     with_floats_changed(context_, old_inputs, [&](double value) { return value * jitter(random); }));
    } catch (const Error& error) {
      throw NotChecked(concat("the graph does not run before the pass: ", error.what()));
    }

    const Arrays actual = run(compile_for(after_, values), inputs);
    for (size_t i = 0; i < values.size(); ++i) {
      const Tolerance tolerance{.relative = args_.tolerance.value_or(rounding_.relative),
                                .absolute = large ? largest_gap(context_, expected[i], nudged[i]) : 0,
                                .integers_too = args_.tolerance.has_value(),
                                .finite_only = large};
      if (const auto found = difference(context_, actual[i], as_dtype(expected[i], actual[i].dtype()), tolerance)) {
        return concat("\"", values[i], "\", ", *found);
      }
    }
    return std::nullopt;
  }

  const CheckArgs& args_;
  Context context_;
  Graph before_;
  Graph after_;
  Tolerance rounding_;
};

/// Runs the pass at its place among the default passes, or alone if it is part of the clean-up.
Rewrite apply_pass(const CheckArgs& args, const frl_pass_desc& pass, const PassRequest& request, const Graph& graph) {
  for (const frl_attr* option : std::span(pass.options, pass.option_count)) {
    const auto is_it = [&](const Attr& given) { return given.name() == option->name; };
    if ((option->flags & FRL_ATTR_REQUIRED) != 0 && std::ranges::none_of(request.options, is_it)) {
      throw NotChecked(concat("it needs options: --pass ", pass.name, ":", option->name, "=..."));
    }
  }
  std::optional<Rewrite> rewrite;
  const Catalog catalog(graph.context());
  const bool is_for_another_device =
      pass.stage == FRL_STAGE_LOWERING && args.device == "cpu" &&
      std::ranges::any_of(catalog.devices(), [](std::string_view name) { return name != "cpu"; });
  OptimizeOptions options{.default_passes = pass.stage != FRL_STAGE_CLEAN_UP};
  if (pass.stage != FRL_STAGE_LOWERING || !request.options.empty()) options.passes = {request};
  std::string miss;
  options.observe = [&](const frl_pass_report& report) {
    if (report.name == request.name && report.miss_count > 0) miss = report.misses[0];
    // A pass may forget to count its matches, but an unchanged graph is the same handle.
    if (rewrite || report.name != request.name || report.before == report.after) return;
    rewrite.emplace(args, Graph::share(report.before), Graph::share(report.after));
  };
  if (pass.stage != FRL_STAGE_LOWERING) optimize(graph, options);
  // A default pass may act only when it knows the device.
  if (!rewrite && pass.stage != FRL_STAGE_ON_REQUEST) compile(graph, {.device = args.device, .optimize = options});
  if (rewrite) return *rewrite;
  if (!args.model.empty()) throw NotChecked("the pass matched nothing");
  if (is_for_another_device) throw NotChecked("the pass matched nothing on this device");
  throw Finding("the pass matched nothing in its own example" + (miss.empty() ? "" : "; it came closest " + miss));
}

void check_on_graph(const CheckArgs& args, const frl_pass_desc& pass, const PassRequest& request, const Graph& graph,
                    const std::string& label, const std::filesystem::path& evidence, Journal& journal) {
  std::optional<Rewrite> rewrite;
  journal.attempt("verifies", label, [&] { rewrite.emplace(apply_pass(args, pass, request, graph)); });
  if (!rewrite) return;

  const Context context = graph.context();
  Arrays inputs;
  try {
    inputs = inputs_for(args, rewrite->after());
  } catch (const Error& error) {
    if (!args.model.empty()) throw;
    return journal.record({Verdict::not_checked, "results", label, error.what()});
  }
  for (const bool large : {false, true}) {
    const char* check = large ? "large inputs" : "results";
    if (large) inputs = with_floats_changed(context, inputs, [](double value) { return value * kLargeMagnitude; });
    const auto save = [&] {
      return save_inputs(context, evidence, concat(pass.name, " ", label, " ", check), rewrite->after().input_names(),
                         inputs);
    };
    journal.attempt(check, label, [&] { rewrite->expect_same_results(inputs, large); }, save);
  }
  if (args.bench) journal.attempt("bench", label, [&] { time_pass(args, pass, request, graph, label, journal); });
}

}  // namespace

Arrays inputs_for(const CheckArgs& args, const Graph& graph) {
  Arrays inputs = read_inputs(graph, args.inputs.files);
  Random random(args.seed);
  draw_missing_inputs(graph, args.inputs.shapes, kOpenDim, random, inputs);
  return inputs;
}

void check_pass(const CheckArgs& args, const std::string& request, const std::filesystem::path& evidence,
                Journal& journal) {
  Sandbox::with(args, journal, [&](Sandbox& sandbox) {
    const Context& context = sandbox.context();
    const Catalog catalog(context);
    const PassRequest parsed = parse_pass(context, request);
    const frl_pass_desc& pass = find_pass(catalog, parsed.name);
    if (!args.model.empty()) {
      return check_on_graph(args, pass, parsed, Graph::load(context, args.model), "the model", evidence, journal);
    }
    if (pass.example_count == 0) {
      journal.record({Verdict::not_checked, "verifies", "", "the pass has no example; give it one, or use --model"});
    }
    for (int64_t i = 0; i < pass.example_count; ++i) {
      const std::string label = concat("example ", i);
      Graph graph;
      journal.attempt("examples", label, [&] {
        const GraphBuilder editor(context);
        check(pass.example(pass.user_data, editor.get(), i, args.seed + i));
        graph = editor.finish();
      });
      if (graph) check_on_graph(args, pass, parsed, graph, label, evidence, journal);
    }
  });
}

}  // namespace ferrule::cli
