// The pass `quantize`. It writes standard ONNX, and measures its work by running the model.
#include <bit>
#include <ferrule/cpp/catalog.hpp>

#include "comparison.hpp"
#include "copying.hpp"
#include "progress.hpp"
#include "quantizer.hpp"

namespace ferrule::quantize {
namespace {

Settings read_settings(const Pass& pass) {
  const bool has_samples = !pass.option<std::string>("calibration").empty();
  const auto name = pass.option<std::string>("method");
  const bool is_static = name == "static" || (name.empty() && has_samples);
  require(is_static || name.empty() || name == "dynamic" || name == "4bit", "method is \"", name,
          "\", not static, dynamic or 4bit");
  require(has_samples || !is_static, "the static method needs samples; give the option calibration");

  const auto tolerance = pass.option<double>("tolerance");
  require(tolerance >= 0, "tolerance is ", tolerance, ", not a share such as 0.02");
  require(has_samples || tolerance == 0, "a tolerance is measured on samples; give the option calibration");
  require(pass.option<int64_t>("probes") >= (tolerance > 0 ? 1 : 0), "probes cannot be ",
          pass.option<int64_t>("probes"), tolerance > 0 ? " with a tolerance" : "");
  const auto block_size = pass.option<int64_t>("block_size");
  require(block_size >= 16 && block_size <= 256 && std::has_single_bit<uint64_t>(block_size), "block_size is ",
          block_size, ", not 16, 32, 64, 128 or 256");
  return {.method = is_static        ? Method::static_int8
                    : name == "4bit" ? Method::weights_4_bit
                                     : Method::dynamic_int8,
          .weight_limit = pass.option<bool>("reduce_range") ? 63 : 127,
          .block_size = block_size,
          .kept = pass.option<Strings>("keep")};
}

bool names_a_node(const std::string& entry, const Graph& graph) {
  const auto in_subgraph = [&](AttrView attr) {
    return attr.type() == FRL_ATTR_GRAPH && names_a_node(entry, attr.as<Graph>());
  };
  return std::ranges::any_of(graph.nodes(), [&](Node node) {
    return Settings::names(entry, node) || std::ranges::any_of(node.attrs(), in_subgraph);
  });
}

/// A misspelt name would quietly quantise what the user wants in float. An op that this model does not use is allowed.
void check_kept_names(const Settings& settings, const Graph& given, const Graph& cleaned) {
  const Catalog catalog(given.context());
  for (const std::string& entry : settings.kept) {
    const bool is_op = std::ranges::any_of(catalog.ops(), [&](const frl_op_desc* op) { return entry == op->name; });
    require(is_op || names_a_node(entry, given) || names_a_node(entry, cleaned), "keep has \"", entry,
            "\", which is neither an op nor a node of the model");
  }
}

std::string show_error(double error) {
  char text[32];
  std::snprintf(text, sizeof text, "%.3g", error);
  return text;
}

/// Quantises with samples, and so can measure what each choice costs.
class Tuner {
 public:
  Tuner(const Pass& pass, const Graph& model, Quantizer& quantizer)
      : pass_(pass),
        model_(model),
        quantizer_(quantizer),
        nodes_(quantizer.candidates()),
        samples_(model, pass.option<std::string>("calibration")),
        comparison_(model, samples_, pass.option<int64_t>("probes")) {}

  /// Returns the nodes to quantise.
  std::span<const Candidate> tune() {
    choose_ranges();
    const bool measures_nodes = pass_.option<int64_t>("probes") > 0;
    if (measures_nodes) rank_nodes();
    if (const auto tolerance = pass_.option<double>("tolerance"); tolerance > 0) meet(tolerance);
    if (measures_nodes) report_nodes();
    tell(pass_.context(), concat("the outputs have an error of ", show_error(error_), ", with ",
                                 nodes_.size() - in_float_, " of ", nodes_.size(), " nodes quantised"));
    pass_.set_metadata("quantize.error", show_error(error_));
    return std::span(nodes_).subspan(in_float_);
  }

 private:
  /// Chooses between full and clipped ranges. Clipping helps most CNNs, but hurts transformers, whose outliers matter.
  void choose_ranges() {
    const auto [full, clipped] = calibrate(model_, quantizer_.calibrated_values(), samples_);
    quantizer_.ranges = full;
    error_ = comparison_.error_on_all(quantizer_.with(nodes_), "comparing");
    if (clipped.empty()) return;
    quantizer_.ranges = clipped;
    const double with_clipping = comparison_.error_on_all(quantizer_.with(nodes_), "comparing with clipped ranges");
    if (with_clipping >= error_) quantizer_.ranges = full;
    error_ = std::min(error_, with_clipping);
  }

  void rank_nodes() {
    Progress progress(pass_.context(), "measuring node", std::ssize(nodes_));
    for (Candidate& node : nodes_) {
      node.error = comparison_.error_on_probes(quantizer_.with_only(node));
      progress.advance();
    }
    std::ranges::stable_sort(nodes_, std::greater(), &Candidate::error);
  }

  /// Bisects for how many of the worst nodes to leave in float. The upper bound always meets the tolerance.
  void meet(double tolerance) {
    if (error_ <= tolerance) return;
    in_float_ = nodes_.size();
    error_ = 0;
    for (size_t too_few = 0; in_float_ - too_few > 1;) {
      const size_t tried = (too_few + in_float_) / 2;
      const Graph quantized = quantizer_.with(std::span(nodes_).subspan(tried));
      const double error = comparison_.error_on_all(quantized, concat("comparing with ", tried, " nodes in float"));
      if (error <= tolerance) {
        in_float_ = tried;
        error_ = error;
      } else {
        too_few = tried;
      }
    }
    if (in_float_ == nodes_.size()) {
      pass_.context().log(FRL_LOG_WARNING,
                          concat("quantize: no node can be quantised within the tolerance ", tolerance));
    }
  }

  void report_nodes() const {
    tell(pass_.context(), "the error that each node adds to the outputs by itself, from the worst:");
    std::string table;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Candidate& node = nodes_[i];
      const std::string error = show_error(node.error);
      tell(pass_.context(),
           concat("  ", error, " node \"", node.name, "\" (", node.op, ")", i < in_float_ ? ", left in float" : ""));
      table += concat(error, "\t", i < in_float_ ? "float" : "quantized", "\t", node.op, "\t", node.name, "\n");
    }
    pass_.set_metadata("quantize.nodes", table);
  }

  const Pass& pass_;
  const Graph& model_;
  Quantizer& quantizer_;
  std::vector<Candidate> nodes_;
  Samples samples_;
  Comparison comparison_;
  size_t in_float_ = 0;  // How many nodes at the start of `nodes_` stay in float.
  double error_ = 0;
};

void quantize_model(Pass& pass) {
  const Settings settings = read_settings(pass);
  const Graph given = pass.finish();
  // BatchNormalization is folded into the weights first, or each convolution's output would have to return to float.
  const Graph model = optimize(given, {.passes = {{"fold_into_conv"}}});
  check_kept_names(settings, given, model);
  Quantizer quantizer(model, settings);

  std::vector<Candidate> nodes;
  if (pass.option<std::string>("calibration").empty()) {
    nodes = quantizer.candidates();
  } else {
    Tuner tuner(pass, model, quantizer);
    std::ranges::copy(tuner.tune(), std::back_inserter(nodes));
  }
  replace_contents(pass, optimize(quantizer.with(nodes)));
  for (size_t i = 0; i < nodes.size(); ++i) pass.count_match();
}

}  // namespace
}  // namespace ferrule::quantize

FERRULE_PLUGIN(quantize, plugin) {
  using namespace ferrule;
  plugin.pass("quantize")
      .doc("Quantises a float32 model to int8, or its weights to 4 bits, in standard ONNX ops.")
      .option("method", "", "static, dynamic or 4bit. By default it is static with samples, and dynamic without.")
      .option("calibration", "",
              "A file of arrays with samples of the inputs, or a folder with a file for each sample.")
      .option("tolerance", 0.0,
              "If positive, the worst nodes stay in float until the outputs' relative error is within it.")
      .option("probes", 2, "On how many samples the error of each node is measured. 0 leaves that out.")
      .option("keep", Strings(), "Ops, or the names of nodes, that stay in float.")
      .option("block_size", 32, "How many 4-bit weights share a scale.")
      .option("reduce_range", false,
              "Keeps int8 weights within 7 bits, for runtimes that saturate on CPUs without VNNI.")
      .flags(FRL_PASS_MAIN_GRAPH_ONLY)
      .run(quantize::quantize_model);
}
