/// A libFuzzer target for the reader that `--reader=NAME` picks. What loads is then saved, compiled and run.
///
/// Any error is a good outcome. A finding is a sanitizer's report, a hang, memory that is taken outside the context's
/// limit or is never given back, or a saved file that does not load.
#include <unistd.h>

#include <cstring>
#include <ferrule/ferrule.hpp>
#include <filesystem>
#include <fstream>
#include <limits>

#include "mutators.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace ferrule::fuzz {
namespace {

constexpr int64_t kMemoryLimit = 4 << 20;
constexpr int64_t kTimeoutNs = 200'000'000;

struct Reader {
  std::string_view name;
  /// Null where only bytes are changed.
  std::string (*mutate)(std::string_view file, Random& random);
};

std::string mutate_safetensors(std::string_view file, Random& random) { return mutate_header(file, 0, 8, random); }
std::string mutate_npy(std::string_view file, Random& random) { return mutate_header(file, 8, 2, random); }

/// An input for `mxnet` is a symbol, then a NUL and its .params file. Or it is a .params file alone.
std::pair<std::string_view, std::string_view> split_symbol(std::string_view file) {
  if (!file.starts_with('{')) return {{}, file};
  const std::string_view symbol = file.substr(0, file.find('\0'));
  return {symbol, file.substr(std::min(symbol.size() + 1, file.size()))};
}

std::string mutate_symbol(std::string_view file, Random& random) {
  const std::string_view symbol = split_symbol(file).first;
  return mutate_text(symbol, random).append(file.substr(symbol.size()));
}

constexpr Reader kReaders[] = {{"onnx", mutate_message},
                               {"ferrule", mutate_safetensors},
                               {"json", mutate_text},
                               {"npy", mutate_npy},
                               {"npz", nullptr},
                               {"safetensors", mutate_safetensors},
                               {"pb", mutate_message},
                               {"mxnet", mutate_symbol},
                               // These read ONNX too, but their seeds have the ops of a plugin, which loads itself.
                               {"contrib", mutate_message},
                               {"ml", mutate_message},
                               {"preview", mutate_message},
                               {"regex", mutate_message},
                               {"ort_ops", mutate_message},
                               {"images", nullptr}};

constexpr std::string_view kPlugins[] = {"contrib", "images", "ml", "mxnet", "ort_ops", "preview", "regex"};

[[noreturn]] void report(const std::string& finding) {
  std::fprintf(stderr, "ERROR: %s\n", finding.c_str());
  std::abort();
}

/// Whether `body` ended without an error.
template <class Body>
bool succeeds(Body body) {
  try {
    body();
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Mostly small numbers, which suit indices and sizes too.
template <class T>
void fill(std::span<T> elements, Random& random) {
  using Limits = std::numeric_limits<T>;
  const T values[] = {
      T(1), T(0), T(2), T(-1), Limits::max(), Limits::lowest(), Limits::infinity(), Limits::quiet_NaN()};
  const size_t choices = random() % 4 == 0 ? std::size(values) : 3;
  const std::span<T> first = elements.first(std::min<size_t>(elements.size(), 256));
  for (T& element : first) element = values[random() % choices];
}

Array draw_input(const Context& context, const Type& type, int64_t open_size, Random& random) {
  Ints dims(type.ranked ? 0 : random() % 5, open_size);
  for (const Dim dim : type.shape) dims.push_back(dim.known() ? dim.value() : open_size);
  const DType dtype = type.dtype != DType::unknown ? type.dtype : DType::float32;
  Array array = Array::create(context, dtype == DType::string ? DType::int8 : dtype, dims);
  std::memset(array.data(), 0, array.byte_size());
  if (kNative.contains(array.dtype())) dispatch_native(array.dtype(), [&]<class T> { fill(array.span<T>(), random); });
  if (dtype == DType::string) array = array.cast(context, dtype);
  if (type.kind == Kind::dense) return array;
  if (is_map(type.kind)) {
    const Type keys(type.kind == Kind::int_map ? DType::int64 : DType::string, Shape{dims.empty() ? 1 : dims.back()});
    return Array::compose(context, {dtype, to_shape(dims), type.kind}, {array, draw_input(context, keys, 0, random)});
  }
  if (type.kind == Kind::optional) return Array::compose(context, Type(dtype, type.kind), {array});
  array = Array::compose(context, Type(dtype, Kind::sequence), {array, array});
  return type.kind == Kind::optional_sequence ? Array::compose(context, Type(dtype, type.kind), {array}) : array;
}

class Target {
 public:
  explicit Target(const Reader& reader)
      : reader_(reader),
        context_(Context::create({.threads = 1, .memory_limit = kMemoryLimit})),
        scratch_(std::filesystem::temp_directory_path() / concat("ferrule-fuzz-", getpid())) {
    // libFuzzer counts the branches only of the libraries that are loaded before it starts.
    if (std::ranges::count(kPlugins, reader.name) > 0) context_.load_plugin(std::string(reader.name));
    if (reader.name == "ort_ops") context_.load_plugin(ORT_CUSTOM_OPS);
  }
  Target(const Target&) = delete;
  ~Target() {
    std::remove(scratch_.c_str());
    std::fputs(concat(completed_, " files ran to the end\n").c_str(), stderr);
  }

  const Reader& reader() const { return reader_; }

  void test(std::string_view file) {
    Random random(std::hash<std::string_view>()(file));  // The same file meets the same choices.
    const int64_t before = context_.info().memory_in_use;
    succeeds([&] { completed_ += reader_.name == "images" ? decode_image(file) : test_model(file, random); });
    const int64_t kept = context_.info().memory_in_use - before;
    if (kept != 0) report(concat(kept, " bytes were not given back"));
  }

 private:
  std::string format_name() const {
    return std::ranges::count(kPlugins, reader_.name) > 0 ? "onnx" : std::string(reader_.name);
  }

  bool decode_image(std::string_view file) const {
    return run_op(context_, {"ImageDecoder"},
                  {Array::create(context_, DType::uint8, {std::ssize(file)}, file.data())})[0]
               .size() > 0;
  }

  bool test_model(std::string_view file, Random& random) const {
    const Graph graph = load(file);
    if (random() % 8 == 0) save_and_reload(graph);
    run(graph, random);
    return true;
  }

  Graph load(std::string_view file) const {
    if (reader_.name != "mxnet") return Graph::load_bytes(context_, file, {format_name()});
    const auto [symbol, params] = split_symbol(file);
    if (symbol.empty()) return Graph::load_bytes(context_, params, {"mxnet_params"});
    std::ofstream(scratch_, std::ios::binary) << params;
    return Graph::load_bytes(context_, symbol, {"mxnet", {{"params", params.empty() ? "" : scratch_}}});
  }

  void save_and_reload(const Graph& graph) const {
    const FileOptions format{reader_.name == "mxnet" ? "ferrule" : format_name()};
    if (!succeeds([&] { graph.save(scratch_, format); })) return;
    try {
      Graph::load(context_, scratch_, format);
    } catch (const Error& error) {
      if (error.code() != FRL_ERROR_OUT_OF_MEMORY) report(concat("a saved file does not load: ", error.what()));
    }
  }

  void run(const Graph& graph, Random& random) const {
    const CachedOp op = compile(graph, {.optimize = {.default_passes = random() % 4 != 0}});
    constexpr int64_t kOpenSizes[] = {0, 1, 2, 3, 3, 8};
    const int64_t open_size = kOpenSizes[random() % std::size(kOpenSizes)];
    std::vector<Array> inputs;
    for (const Value input : op.graph().inputs())
      inputs.push_back(draw_input(context_, input.type(), open_size, random));
    op.run(inputs, {.flags = FRL_RUN_SEEDED, .timeout_ns = kTimeoutNs});
  }

  const Reader& reader_;
  Context context_;
  std::string scratch_;
  int64_t completed_ = 0;
};

/// Made on the first call, which must name the reader.
Target& target(const Reader* reader = nullptr) {
  static Target instance(*reader);
  return instance;
}

}  // namespace
}  // namespace ferrule::fuzz

using namespace ferrule;
using namespace ferrule::fuzz;

#pragma GCC visibility push(default)
extern "C" {

int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::span<char*> arguments(*argv, *argc);
  for (const Reader& reader : kReaders) {
    if (std::ranges::count(arguments, concat("--reader=", reader.name)) > 0) return target(&reader), 0;
  }
  std::fputs("usage: fuzzer --reader=NAME [libFuzzer's flags] [FOLDER or FILE]...\n", stderr);
  std::exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target().test({reinterpret_cast<const char*>(data), size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  Random random(seed);
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  if (const auto mutate = target().reader().mutate; mutate != nullptr && random() % 4 != 0) {
    const std::string changed = mutate(file, random);
    if (changed != file && !changed.empty()) return changed.copy(reinterpret_cast<char*>(data), max_size);
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer's own hook.
const char* __ubsan_default_options() { return "halt_on_error=1:print_stacktrace=1"; }
}
#pragma GCC visibility pop
