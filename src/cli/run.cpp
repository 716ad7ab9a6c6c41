/// `ferrule run` and `ferrule bench`.
#include <chrono>
#include <cmath>
#include <csignal>
#include <set>

#include "arrays.hpp"
#include "outputs.hpp"
#include "records.hpp"

namespace ferrule::cli {
namespace {

volatile int32_t interrupted = 0;

/// Makes Ctrl-C cancel the run. A second Ctrl-C ends the process, in case a kernel never checks for cancellation.
frl_run_options interruptible_run(const RunArgs& args) {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  return {.seed = args.seed.value_or(0),
          .flags = args.seed ? uint64_t{FRL_RUN_SEEDED} : 0,
          .cancel = &interrupted,
          .timeout_ns = static_cast<int64_t>(std::ceil(args.timeout * 1e9))};
}

CachedOp compile_as_asked(const Graph& graph, const RunArgs& args) {
  OptimizeOptions optimize = parse_passes(graph.context(), args.passes);
  optimize.fed_defaults = defaults_given(graph, args.inputs.files);
  return compile(graph, {.device = args.device, .optimize = optimize, .cpu_fallback = !args.no_cpu_fallback});
}

/// Prints the `limit` slowest of the groups that `key` puts the profile's nodes in.
void print_slowest(const Profile& profile, Row heading, size_t limit, Row (*key)(const frl_profile_row&)) {
  std::map<Row, frl_profile_row> groups;
  double all_ns = 0;
  std::vector<const frl_profile_row*> nodes(profile.rows().begin(), profile.rows().end());
  if (profile.planning().calls > 0) nodes.push_back(&profile.planning());
  for (const frl_profile_row* node : nodes) {
    frl_profile_row& group = groups[key(*node)];
    group.calls += node->calls, group.duration_ns += node->duration_ns, group.operations += node->operations;
    all_ns += static_cast<double>(node->duration_ns);
  }
  std::vector<std::pair<Row, frl_profile_row>> sorted(groups.begin(), groups.end());
  std::ranges::sort(sorted, std::greater(), [](const auto& group) { return group.second.duration_ns; });
  sorted.resize(std::min(sorted.size(), limit));

  const std::string alignment = std::string(heading.size(), 'l') + "rrrr";
  heading.insert(heading.end(), {"calls", "time", "share", "GFLOP/s"});
  std::vector<Row> rows{heading};
  for (auto& [row, total] : sorted) {
    const auto ns = static_cast<double>(std::max<int64_t>(total.duration_ns, 1));
    row.insert(row.end(), {concat(total.calls), format_seconds(ns / 1e9),
                           concat(std::lround(100 * ns / std::max(all_ns, ns)), "%"),
                           total.operations > 0 ? concat(std::round(10 * total.operations / ns) / 10) : ""});
    rows.push_back(row);
  }
  print();
  print_table(std::move(rows), "", alignment);
}

void report(const Profile& profile, const std::string& path) {
  print_slowest(profile, {"op", "device", "plugin"}, SIZE_MAX, [](const frl_profile_row& node) {
    return Row{op_name(node.domain, node.op_name), node.device, node.plugin};
  });
  print_slowest(profile, {"node", "op", "plugin"}, 20, [](const frl_profile_row& node) {
    return Row{node.node_name, op_name(node.domain, node.op_name), node.plugin};
  });
  std::set<std::string> remarks;
  for (const frl_profile_row* node : profile.rows()) {
    if (*node->remark != '\0') remarks.insert(concat(node->node_name, ": ", node->remark));
  }
  if (!remarks.empty()) print();
  for (const std::string& remark : remarks) print(remark);
  profile.save_trace(path);
}

void save_outputs(const Graph& graph, Arrays outputs, const std::string& path) {
  for (Array& output : outputs) output = on_host(graph.context(), output);
  Array::save(graph.context(), path, graph.output_names(), outputs);
}

template <class Work>
double seconds_for(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The sorted times of warm calls that write into arrays like `first_outputs`.
Floats measure(const CachedOp& op, const Arrays& inputs, const Arrays& first_outputs, const frl_run_options& options,
               const RunArgs& args) {
  constexpr size_t kFewestCalls = 5;
  Arrays bound;
  for (const Array& output : first_outputs) {
    bound.push_back(is_plain(output) ? output.copy(op.graph().context(), args.device) : Array());
  }
  Floats times;
  double spent = 0;
  while (spent < args.seconds || times.size() < kFewestCalls) {
    require(interrupted == 0, "the benchmark was cancelled");
    Arrays outputs = bound;
    spent += times.emplace_back(seconds_for([&] { op.run_into(inputs, outputs, options); }));
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

void run_model(const RunArgs& args) {
  protect_inputs(args);
  const Context context = open_context(args.plugins, {.threads = args.threads});
  const CachedOp op = compile_as_asked(load_model(context, args.model, args.load_options), args);
  const Graph graph = op.graph();

  const Arrays inputs = read_inputs(graph, args.inputs.files);
  Strings missing;
  for (size_t i = 0; const Value input : graph.inputs()) {
    if (!inputs[i++]) missing.push_back(concat("\"", input.name(), "\" (", input.type(), ")"));
  }
  require(missing.empty(), "no array was given for ", join(missing), "; use --input NAME=FILE");

  const Profile profile;
  const frl_run_options options = interruptible_run(args);
  const Arrays outputs = op.run(inputs, args.profile.empty() ? options : profile.attach(options));

  std::vector<Row> rows;
  for (const std::string& name : graph.output_names()) {
    const Array& output = outputs[rows.size()];
    rows.push_back({name, to_string(output.type()), preview(context, output)});
  }
  print_table(std::move(rows));
  if (!args.output.empty()) save_outputs(graph, outputs, args.output);
  if (!args.profile.empty()) report(profile, args.profile);
}

void bench_model(const RunArgs& args) {
  protect_inputs(args);
  const Context context = open_context(args.plugins, {.threads = args.threads});
  Graph model;
  CachedOp op;
  const double load = seconds_for([&] { model = load_model(context, args.model, args.load_options); });
  const double compile = seconds_for([&] { op = compile_as_asked(model, args); });
  const Graph graph = op.graph();

  Arrays inputs = read_inputs(graph, args.inputs.files);
  Random random(args.seed.value_or(0));
  draw_missing_inputs(graph, args.inputs.shapes, 1, random, inputs);
  std::vector<Row> rows;
  for (const std::string& name : graph.input_names()) {
    Array& input = inputs[rows.size()];
    if (is_plain(input)) input = input.copy(context, args.device);
    rows.push_back({"input", concat(name, " ", input.type())});
  }

  // A fixed seed keeps outputs of random size the same size, so that they fit the preallocated arrays.
  frl_run_options options = interruptible_run(args);
  options.flags |= FRL_RUN_SEEDED;
  Arrays outputs;
  const double first = seconds_for([&] { outputs = op.run(inputs, options); });
  const Floats times = measure(op, inputs, outputs, options, args);
  const auto quartile = [&](size_t which) { return format_seconds(times[(times.size() - 1) * which / 4]); };

  rows.push_back({"device", concat(op.info().device, ", ", counted(op.info().threads, "thread"))});
  rows.push_back({"load", format_seconds(load)});
  rows.push_back({"compile", format_seconds(compile)});
  rows.push_back({"first call", format_seconds(first)});
  rows.push_back({"median", concat(quartile(2), " (quartiles ", quartile(1), " to ", quartile(3), ", ",
                                   counted(std::ssize(times), "call"), ")")});
  rows.push_back({"peak memory", format_bytes(context.info().memory_peak)});
  print_table(std::move(rows));

  if (!args.output.empty()) save_outputs(graph, outputs, args.output);
  if (!args.profile.empty()) {
    // In a single call, one interruption could make any node look like the slowest.
    constexpr size_t kMostProfiledCalls = 20;
    const Profile profile;
    for (size_t i = 0; i < std::min(times.size(), kMostProfiledCalls); ++i) op.run(inputs, profile.attach(options));
    report(profile, args.profile);
  }
}

}  // namespace ferrule::cli
