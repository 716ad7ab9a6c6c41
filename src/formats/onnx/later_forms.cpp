/// Opsets after the canonical one changed some existing ops. Plugins expect the canonical form under ONNX's names, so a
/// node that uses one of the new features becomes the op of the same name in the domain `ferrule`.
#include "onnx/draft.hpp"

namespace ferrule::formats::onnx {
namespace {

/// The coefficients that HammingWindow had before they became attributes, with other defaults.
constexpr float kOldHammingAlpha = 25.0F / 46, kOldHammingBeta = 21.0F / 46;

/// Removes a new attribute if it is absent or has the value that the canonical form implies, and returns whether so.
template <class T>
bool drop_if_implied(Draft& node, const char* name, const T& implied) {
  if (node.attr_or(name, implied) != implied) return false;
  node.drop(name);
  return true;
}

bool has_old_coefficients(Draft& node) {
  if (node.attr_or("alpha", 0.0F) != kOldHammingAlpha || node.attr_or("beta", 0.0F) != kOldHammingBeta) return false;
  node.drop("alpha");
  node.drop("beta");
  return true;
}

bool has_no_mean(Draft& node) { return node.attr_or<std::string>("reduction", "") != "mean"; }

struct LaterForm {
  std::string_view op;
  int64_t opset;
  /// Gives the node the canonical form if that can express it, and returns whether it can.
  bool (*make_canonical)(Draft&);
};

constexpr LaterForm kLaterForms[] = {
    {"BitShift", 28,
     [](Draft& node) { return dtypes_of<uint8_t, uint16_t, uint32_t, uint64_t>.contains(node.input().dtype()); }},
    {"SpaceToDepth", 28, [](Draft& node) { return drop_if_implied<std::string>(node, "mode", "DCR"); }},
    {"CausalConvWithState", 29, [](Draft& node) { return drop_if_implied<int64_t>(node, "dilation", 1); }},
    {"Gemm", 29, [](Draft& node) { return node.input().type().shape.size() == 2; }},
    {"HammingWindow", 29, has_old_coefficients},
    {"LinearAttention", 29,
     [](Draft& node) { return node.desc.output_names.size() < 3 && drop_if_implied<int64_t>(node, "v_num_heads", 0); }},
    {"MeanVarianceNormalization", 29, [](Draft& node) { return drop_if_implied(node, "epsilon", 1e-9F); }},
    {"ScatterElements", 29, has_no_mean},
    {"ScatterND", 29, has_no_mean},
};

const LaterForm* find_later_form(std::string_view op) {
  const auto* found = std::ranges::find(kLaterForms, op, &LaterForm::op);
  return found != std::end(kLaterForms) ? found : nullptr;
}

}  // namespace

void read_later_form(Draft& node, int64_t opset) {
  const LaterForm* form = find_later_form(node.desc.op);
  if (form == nullptr || opset < form->opset || form->make_canonical(node)) return;
  node.desc.op.insert(0, "ferrule::");
  node.desc.version = 1;
}

std::optional<int64_t> opset_of_later_form(std::string_view name) {
  const LaterForm* form = find_later_form(name);
  return form != nullptr ? std::optional(form->opset) : std::nullopt;
}

void keep_meaning(Draft& node, int64_t opset) {
  if (opset >= 29 && node.desc.op == "HammingWindow") {
    node.set({"alpha", kOldHammingAlpha});
    node.set({"beta", kOldHammingBeta});
  }
  if (opset >= 28 && OpSet(" ReduceLogSum ReduceLogSumExp ").contains(node.desc.op) &&
      kIntegers.contains(node.input().dtype())) {
    unsupported("from opset 28 on, ", node.desc.op, " takes no integers; set the option opset to 27 or less");
  }
}

}  // namespace ferrule::formats::onnx
