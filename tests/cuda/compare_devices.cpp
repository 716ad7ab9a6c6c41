// compare_devices DEVICE CASE...
//
// Runs each case on the device and on the CPU, and compares the results. A case is a folder with model.onnx and
// test_data_set_0/input_N.pb, as ONNX ships them. It needs no Python, so it runs wherever the library does.
#include <cmath>
#include <ferrule/ferrule.hpp>
#include <filesystem>
#include <map>
#include <set>

using namespace ferrule;

namespace {

using Arrays = std::vector<Array>;

bool is_numeric(const Array& array) { return array.kind() == Kind::dense && array.dtype() != DType::string; }

/// As a share of the largest magnitude in a result. It goes by the narrowest floats in the model.
double tolerance_of(const Graph& graph) {
  std::set<DType> dtypes;
  for (const Value input : graph.inputs()) dtypes.insert(input.dtype());
  for (const Node node : graph.nodes()) {
    for (const Value output : node.outputs()) dtypes.insert(output ? output.dtype() : DType::unknown);
  }
  return dtypes.contains(DType::bfloat16) ? 4e-2 : dtypes.contains(DType::float16) ? 1e-2 : 1e-4;
}

void compare(const Context& context, const Array& actual, const Array& expected, double tolerance) {
  require(to_string(actual.type()) == to_string(expected.type()) && actual.part_count() == expected.part_count(),
          "the type is ", actual.type(), ", not ", expected.type());
  for (int64_t i = 0; i < expected.part_count(); ++i) compare(context, actual.part(i), expected.part(i), tolerance);
  if (!is_numeric(expected)) return;

  const auto numbers = [&](const Array& array) {
    return array.copy(context).cast(context, DType::float64).to_vector<double>();
  };
  const Floats got = numbers(actual), wanted = numbers(expected);
  double largest = 0;
  for (const double number : wanted) largest = std::isfinite(number) ? std::max(largest, std::abs(number)) : largest;
  const double bound = kFloats.contains(expected.dtype()) ? tolerance * largest : 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const bool agree =
        got[i] == wanted[i] || std::abs(got[i] - wanted[i]) <= bound || (std::isnan(got[i]) && std::isnan(wanted[i]));
    require(agree, "element ", i, " is ", got[i], ", not ", wanted[i]);
  }
}

/// Returns how the case went, or throws.
const char* run_case(const Context& context, const std::string& device, const std::filesystem::path& folder,
                     bool must_run) {
  constexpr frl_run_options kSeeded{.seed = 1, .flags = FRL_RUN_SEEDED};
  Graph graph;
  Arrays inputs, expected;
  try {
    graph = Graph::load(context, folder / "model.onnx");
    for (size_t i = 0; i < graph.inputs().size(); ++i)
      inputs.push_back(Array::load(context, folder / concat("test_data_set_0/input_", i, ".pb")));
    expected = compile(graph).run(inputs, kSeeded);
  } catch (const Error&) {
    if (must_run) throw;
    return "not run: the CPU cannot, or an input is no tensor";
  }

  const CachedOp op = compile(graph, {.device = device});
  const auto run_and_compare = [&](const frl_run_options& options) {
    const Arrays outputs = op.run(inputs, options);
    for (size_t i = 0; i < outputs.size(); ++i) compare(context, outputs[i], expected[i], tolerance_of(graph));
  };
  std::set<bool> on_cpu;
  frl_run_options traced = kSeeded;
  traced.trace_data = &on_cpu;
  traced.trace = [](void* places, const frl_trace_event* event) {
    return guard([&] { static_cast<std::set<bool>*>(places)->insert(event->device == std::string_view("cpu")); });
  };
  run_and_compare(traced);
  // With inputs on the device: plainly, then recorded, then replayed.
  for (int call = 0; call < 3; ++call) {
    for (Array& input : inputs) input = is_numeric(input) ? input.copy(context, device) : input;
    run_and_compare(kSeeded);
  }
  if (on_cpu.empty()) return "agree, with no kernel";
  return !on_cpu.contains(true) ? "agree, wholly on the device" : "agree, with some or all kernels on the CPU";
}

}  // namespace

int main(int argc, char** argv) {
  static Strings warnings;
  const frl_logger logger{sizeof logger, [](void*, int32_t level, const char* message) {
                            if (level >= FRL_LOG_WARNING) warnings.emplace_back(message);
                          }};
  const Context context = Context::create({.logger = &logger});
  std::map<std::string, int> counts;
  for (int i = 2; i < argc; ++i) {
    try {
      warnings.clear();
      const char* verdict = run_case(context, argv[1], argv[i], /*must_run=*/argc == 3);
      require(warnings.empty(), "it warns: ", warnings);
      ++counts[verdict];
    } catch (const Error& error) {
      std::printf("FAILED %s: %s\n", argv[i], error.what());
      ++counts["failed"];
    }
    std::fflush(stdout);
  }
  for (const auto& [verdict, count] : counts) std::printf("%d %s\n", count, verdict.c_str());
  return counts.contains("failed") || !counts.contains("agree, wholly on the device");
}
