/// The subcommands and their arguments, as plain data. Each command throws if it fails.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ferrule::cli {

struct PluginArgs {
  std::vector<std::string> libraries;
  std::vector<std::string> overrides;
  bool no_autoload = false;
};

struct PassArgs {
  std::vector<std::string> requests;  ///< NAME[:KEY=VALUE,...]
  std::vector<std::string> disabled;
  std::vector<std::string> values;  ///< The values to output in place of the model's own outputs.
  bool no_default_passes = false;
};

struct InputArgs {
  std::vector<std::string> files;   ///< [NAME=]FILE
  std::vector<std::string> shapes;  ///< NAME=D0,D1,...
};

struct RunArgs {
  std::string model;
  std::vector<std::string> load_options;  ///< KEY=VALUE
  PluginArgs plugins;
  PassArgs passes;
  InputArgs inputs;
  std::string output;
  std::string device = "cpu";
  bool no_cpu_fallback = false;
  int64_t threads = 0;
  std::optional<uint64_t> seed;
  double timeout = 0;  ///< In seconds.
  std::string profile;
  double seconds = 1;  ///< How long `bench` measures.
};

struct InspectArgs {
  std::string target;
  std::vector<std::string> load_options;
  PluginArgs plugins;
  std::string device;  ///< If set, show where the nodes would run with this device.
  PassArgs passes;
  bool json = false;
  std::string pattern;  ///< The pattern that `--find` searches for.
  std::string svg;
  std::string centre;            ///< If any: the name of the node to draw around.
  std::optional<int64_t> steps;  ///< How far to draw around that node, or around the matches.
};

struct OptimizeArgs {
  std::string model;
  std::vector<std::string> load_options;
  std::string output;
  PluginArgs plugins;
  PassArgs passes;
  bool diff = false;
  bool explain = false;
  std::string svg;
  std::vector<std::string> dump_after;
  std::vector<std::string> format_options;  ///< KEY=VALUE
};

struct CheckArgs {
  std::string library;
  PluginArgs plugins;  ///< The other plugins that the library needs.
  std::string model;
  InputArgs inputs;
  std::vector<std::string> ops;
  std::vector<std::string> passes;  ///< NAME[:KEY=VALUE,...]
  std::string device = "cpu";
  double timeout = 30;
  std::optional<double> tolerance;
  uint64_t seed = 1;
  bool verbose = false;
  bool bench = false;
};

struct NewArgs {
  std::string folder;
  std::string language = "cpp";
  std::string kind = "op";
};

void run_model(const RunArgs& args);
void bench_model(const RunArgs& args);
void inspect(const InspectArgs& args);
void optimize_model(const OptimizeArgs& args);
void check_plugin(const CheckArgs& args);
void create_project(const NewArgs& args);

}  // namespace ferrule::cli
