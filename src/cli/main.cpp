/// The command line: its grammar, and the exit status.
#include <ferrule/base.h>

#include <CLI/CLI.hpp>

#include "commands.hpp"
#include "text.hpp"

namespace ferrule::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

CLI::Option* add_text(CLI::App& command, const char* name, const char* placeholder, std::string& text,
                      const char* help) {
  return command.add_option(name, text, help)->type_name(placeholder);
}

/// An option that may be repeated. Each use takes one word, exactly as it is typed.
CLI::Option* add_list(CLI::App& command, const char* name, const char* placeholder, std::vector<std::string>& list,
                      const char* help) {
  return command.add_option(name, list, help)->type_name(placeholder)->allow_extra_args(false);
}

void add_plugin_options(CLI::App& command, PluginArgs& args) {
  add_list(command, "--plugin", "LIB", args.libraries, "Load a plugin: a path, or a name on FERRULE_PLUGIN_PATH");
  add_list(command, "--override", "LIB", args.overrides, "Load a plugin that may replace ops and passes");
  command.add_flag("--no-autoload", args.no_autoload,
                   "Do not load Ferrule's own plugins for the ops that a model needs");
}

void add_load_option(CLI::App& command, std::vector<std::string>& settings) {
  add_list(command, "--load-option", "KEY=VALUE", settings, "An option of MODEL's format, such as params=m.params");
}

void add_pass_options(CLI::App& command, PassArgs& args) {
  add_list(command, "--pass", "NAME[:KEY=VALUE,...]", args.requests, "Run a pass; a list is written KEY=A,B,C");
  add_list(command, "--disable", "PASS", args.disabled, "Skip a default pass");
  command.add_flag("--no-default-passes", args.no_default_passes, "Skip every default pass");
  add_list(command, "--value", "NAME", args.values, "Make this value an output, in place of the model's own");
}

void add_input_option(CLI::App& command, InputArgs& args) {
  add_list(command, "-i,--input", "[NAME=]FILE", args.files, "An array file; NAME may be left to the file");
}

void add_shape_option(CLI::App& command, InputArgs& args) {
  add_list(command, "--shape", "NAME=D0,D1,...", args.shapes, "The shape of a random input");
}

void add_device_option(CLI::App& command, std::string& device) {
  add_text(command, "--device", "NAME[:N]", device, "Where to run, such as cuda:1")->capture_default_str();
}

void add_run_options(CLI::App& command, RunArgs& args) {
  add_text(command, "MODEL", "", args.model, "The model file")->required();
  add_load_option(command, args.load_options);
  add_plugin_options(command, args.plugins);
  add_pass_options(command, args.passes);
  add_input_option(command, args.inputs);
  add_text(command, "-o,--output", "FILE", args.output, "Write the outputs to an array file");
  add_device_option(command, args.device);
  command.add_flag("--no-cpu-fallback", args.no_cpu_fallback, "Refuse a node that has no kernel on the device");
  command.add_option("--threads", args.threads, "How many threads; by default, one for each CPU")
      ->check(CLI::PositiveNumber.description(""));
  command.add_option("--seed", args.seed, "Make random numbers repeatable");
  command.add_option("--timeout", args.timeout, "Fail a run that takes longer")
      ->type_name("SECONDS")
      ->check(CLI::Range(1e-9, 1e9).description(""));
  add_text(command, "--profile", "TRACE.json", args.profile, "Print the time of each op, and write a Perfetto trace");
}

/// Adds a subcommand, and returns it with the arguments that it will hand to `action`.
template <class Args>
std::pair<CLI::App&, Args&> add_command(CLI::App& app, const char* name, const char* help,
                                        void (*action)(const Args&)) {
  const auto args = std::make_shared<Args>();
  return {*app.add_subcommand(name, help)->callback([args, action] { action(*args); }), *args};
}

void add_run(CLI::App& app) {
  const auto [command, args] = add_command(app, "run", "Run a model on arrays from files", run_model);
  add_run_options(command, args);
}

void add_bench(CLI::App& app) {
  const auto [command, args] = add_command(app, "bench", "Time a model; inputs not given are random", bench_model);
  add_run_options(command, args);
  add_shape_option(command, args.inputs);
  command.add_option("--seconds", args.seconds, "How long to measure")
      ->check(CLI::PositiveNumber.description(""))
      ->capture_default_str();
}

void add_inspect(CLI::App& app) {
  const auto [command, args] = add_command(app, "inspect", "Describe a model, an array file or a plugin", inspect);
  add_text(command, "MODEL|LIB", "", args.target, "A file, the name of a plugin, or builtin")->required();
  add_load_option(command, args.load_options);
  add_plugin_options(command, args.plugins);
  CLI::Option* json = command.add_flag("--json", args.json, "Print JSON");
  CLI::Option* svg = add_text(command, "--svg", "FILE", args.svg, "Draw the graph with Graphviz");
  CLI::Option* find =
      add_text(command, "--find", "PATTERN", args.pattern, "List where a pattern matches; --svg draws that");
  find->excludes(json);
  add_text(command, "--around", "NODE", args.centre, "Draw only near this node or value")
      ->needs(svg)
      ->excludes(find, json);
  command.add_option("--steps", args.steps, "How many nodes far to draw around the node or the matches")
      ->check(CLI::Range(0, 1 << 20).description(""))
      ->needs(svg);
  add_text(command, "--device", "NAME", args.device, "Show where the model's nodes would run; the device may be absent")
      ->excludes(json, svg, find);
  add_pass_options(command, args.passes);
  for (const char* name : {"--pass", "--disable", "--no-default-passes", "--value"})
    command.get_option(name)->needs("--device");
}

void add_optimize(CLI::App& app) {
  const auto [command, args] = add_command(app, "optimize", "Run passes on a model and save it", optimize_model);
  add_text(command, "MODEL", "", args.model, "The model file")->required();
  add_text(command, "-o,--output", "OUT", args.output, "The file to write; its suffix picks the format")->required();
  add_load_option(command, args.load_options);
  add_plugin_options(command, args.plugins);
  add_pass_options(command, args.passes);
  command.add_flag("--diff", args.diff, "Print the nodes that each pass removes and adds");
  command.add_flag("--explain", args.explain, "Print where patterns came closest to matching");
  add_text(command, "--svg", "FILE", args.svg, "Draw what the passes changed, with Graphviz");
  add_list(command, "--dump-after", "PASS", args.dump_after, "Print the graph after this pass");
  add_list(command, "--format-option", "KEY=VALUE", args.format_options, "An option of OUT's format, such as opset=21");
}

void add_check(CLI::App& app) {
  const auto [command, args] = add_command(app, "check", "Test the ops and passes of a plugin", check_plugin);
  add_text(command, "LIB", "", args.library, "A path, a name on FERRULE_PLUGIN_PATH, or builtin")->required();
  add_plugin_options(command, args.plugins);
  add_list(command, "--op", "NAME", args.ops, "Check only this op");
  add_list(command, "--pass", "NAME[:KEY=VALUE,...]", args.passes, "Check only this pass, with these options");
  add_text(command, "--model", "MODEL", args.model, "Try passes, and ops that have no examples, on this model");
  add_input_option(command, args.inputs);
  add_shape_option(command, args.inputs);
  command.get_option("--input")->needs("--model");
  command.get_option("--shape")->needs("--model");
  add_device_option(command, args.device);
  command.add_option("--tolerance", args.tolerance, "The relative error that a lossy pass may add")
      ->check(CLI::NonNegativeNumber.description(""));
  command.add_option("--timeout", args.timeout, "Seconds after which one check counts as hung")
      ->check(CLI::PositiveNumber.description(""))
      ->capture_default_str();
  command.add_option("--seed", args.seed, "Varies the inputs")->capture_default_str();
  command.add_flag("--bench", args.bench, "Also time each op against its decomposition, and each pass's result");
  command.add_flag("-v,--verbose", args.verbose, "Also list the checks that passed");
}

void add_new(CLI::App& app) {
  const auto [command, args] = add_command(app, "new", "Start a plugin project", create_project);
  add_text(command, "DIR", "", args.folder, "A new or empty folder, which names the plugin")->required();
  add_text(command, "--lang", "", args.language, "The plugin's language")
      ->check(CLI::IsMember({"c", "cpp", "rust", "cuda"}))
      ->capture_default_str();
  add_text(command, "--kind", "", args.kind, "What the plugin adds")
      ->check(CLI::IsMember({"op", "pass"}))
      ->capture_default_str();
}

}  // namespace
}  // namespace ferrule::cli

int main(int argc, char** argv) {
  using namespace ferrule::cli;
  CLI::App app("Runs, inspects and optimises tensor graphs, and checks plugins.", "ferrule");
  app.set_version_flag("--version", std::string("ferrule ") + frl_version());
  app.require_subcommand(0, 1);
  for (const auto add : {add_run, add_bench, add_inspect, add_optimize, add_check, add_new}) add(app);
  try {
    app.parse(argc, argv);
    // The subcommand is required only after parsing, so that the error for a mistyped one can name it.
    if (app.get_subcommands().empty()) throw CLI::RequiredError::Subcommand(1);
    flush_output();
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  } catch (const UsageError& error) {
    print_error(error.what());
    return kWrongUsage;
  } catch (const std::exception& error) {
    print_error(error.what());
    return kFailed;
  }
}
