#include "outputs.hpp"

#include <ferrule/plugin.hpp>
#include <fstream>

#include "setup.hpp"

namespace ferrule::cli {
namespace {

using Path = std::filesystem::path;

bool is_same_file(const Path& a, const Path& b) {
  std::error_code ignored;
  return equivalent(a, b, ignored);
}

/// Empty if the path cannot be followed, which opening it will report.
Path real_path(const Path& path) {
  std::error_code ignored;
  return weakly_canonical(absolute(path, ignored), ignored);
}

/// The names that follow the key "location" in a protobuf file, which is how ONNX points to external data. The library
/// does not say which files a reader has opened.
Strings external_data_locations(const Path& model) {
  constexpr std::string_view kLocationKey = "\x0A\x08location\x12";
  constexpr size_t kBlockSize = 1 << 20, kLongestEntry = 1 << 13;
  Strings locations;
  std::string block(kBlockSize + kLongestEntry, '\0');
  std::ifstream file(model, std::ios::binary);
  for (std::streamoff start = 0; file.seekg(start) && file.peek() != EOF; start += kBlockSize, file.clear()) {
    const std::string_view bytes(block.data(), file.read(block.data(), std::ssize(block)).gcount());
    for (size_t at = bytes.find(kLocationKey); at < kBlockSize; at = bytes.find(kLocationKey, at + 1)) {
      const std::string_view value = bytes.substr(at + kLocationKey.size());
      if (value.size() < 2) break;
      // Its length is a varint, for which two bytes are enough.
      const size_t low = static_cast<unsigned char>(value[0]), high = static_cast<unsigned char>(value[1]);
      const std::string_view name = low < 0x80 ? value.substr(1, low) : value.substr(2, (low & 0x7F) | high << 7);
      if (locations.empty() || locations.back() != name) locations.emplace_back(name);
    }
  }
  return locations;
}

/// The files that a command reads.
class InputFiles {
 public:
  InputFiles(const PluginArgs& plugins, const PassArgs& passes, const Strings& load_options) {
    for (const Strings& libraries : {plugins.libraries, plugins.overrides}) {
      files_.insert(files_.end(), libraries.begin(), libraries.end());
    }
    for (const std::string& setting : load_options) add_argument(setting);
    for (const std::string& request : passes.requests) {
      for (const std::string& setting : split(request, ',')) add_argument(setting);
    }
  }

  /// FILE or NAME=FILE, where either part may hold a '=' too.
  void add_argument(const std::string& argument) {
    files_.emplace_back(argument);
    for (size_t at = argument.find('='); at != std::string::npos; at = argument.find('=', at + 1)) {
      files_.emplace_back(argument.substr(at + 1));
    }
  }

  void add_model(const Path& model) { files_.push_back(model_ = model); }

  void require_spared(const char* option, const Path& output) const {
    if (std::error_code ignored; !exists(output, ignored)) return;
    for (const Path& file : files_) {
      require(!is_same_file(file, output), option, " would replace ", file.native(),
              ", which is an input; choose another name");
    }
    if (std::error_code ignored; !is_regular_file(model_, ignored)) return;
    for (const std::string& location : external_data_locations(model_)) {
      for (const Path& model : {model_, real_path(model_)}) {
        require(!is_same_file(model.parent_path() / location, output), option, " would replace ", output.native(),
                ", which holds the weights of ", model_.native(), "; choose another name");
      }
    }
  }

 private:
  std::vector<Path> files_;
  Path model_;
};

void offer_raw_format(Plugin& plugin) {
  plugin.format("raw").arrays().write([](const Graph& graph, Sink& sink) {
    const Array bytes = graph.outputs().front().constant();
    sink.write({static_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.size())});
  });
}

}  // namespace

void write_file(const Path& path, std::string_view contents) {
  const Context context = Context::create();
  context.add_plugin(Plugin::describe("raw_files", offer_raw_format));
  const GraphBuilder file(context);
  file.add_output(file.constant(Array::create(context, DType::uint8, {std::ssize(contents)}, contents.data())),
                  "bytes");
  file.finish().save(path.native(), {.format = "raw"});
}

void protect_inputs(const RunArgs& args) {
  InputFiles inputs(args.plugins, args.passes, args.load_options);
  inputs.add_model(args.model);
  for (const std::string& argument : args.inputs.files) inputs.add_argument(argument);
  inputs.require_spared("--output", args.output);
  inputs.require_spared("--profile", args.profile);
  if (args.output.empty() || args.profile.empty()) return;
  require(real_path(args.output) != real_path(args.profile), "--output and --profile name the same file");
}

void protect_inputs(const InspectArgs& args) {
  InputFiles inputs(args.plugins, args.passes, args.load_options);
  inputs.add_model(args.target);
  inputs.require_spared("--svg", args.svg);
}

void protect_inputs(const OptimizeArgs& args) {
  InputFiles inputs(args.plugins, args.passes, args.load_options);
  if (real_path(args.model) != real_path(args.output)) inputs.add_model(args.model);
  inputs.require_spared("--output", args.output);
  inputs.require_spared("--svg", args.svg);
  require(args.svg.empty() || real_path(args.svg) != real_path(args.output), "--output and --svg name the same file");
  // Saving may also write OUT.data, which a renamed input model may still use as its external data.
  inputs.require_spared("--output", real_path(args.output).native() + ".data");
}

}  // namespace ferrule::cli
