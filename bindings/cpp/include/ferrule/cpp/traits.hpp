/// How an op takes part in mixed precision, training, constant folding and epilogues. This wraps the interfaces in
/// traits.h and epilogue.h. Define FRL_TARGET_ABI as 2 or more to see it.
#pragma once

#include <ferrule/cpp/offered.hpp>

#if FRL_TARGET_ABI >= 2
namespace ferrule {

/// What the pass `mixed_precision` does with an op: it keeps the op in float32, lets it follow its inputs, or casts its
/// inputs to 16 bits. See FRL_PRECISION_*.
enum class Precision : uint8_t {
  full = FRL_PRECISION_FULL,
  as_inputs = FRL_PRECISION_AS_INPUTS,
  narrow = FRL_PRECISION_NARROW
};

/// The argument of an op's training form, which returns the value or values for the node's outputs.
class TrainingForm : public Rule {
 public:
  explicit TrainingForm(const frl_training_form* raw) : Rule(raw->editor, raw->node), raw_(raw) {}

  /// Inside a subgraph, the only random numbers that the form may use. Otherwise false. See `frl_training_form`.
  Value noise() const { return Value(raw_->noise); }
  /// Gives the value that a statistic has in the next step.
  void update(int64_t input, Value next) const {
    require(0 <= input && input < input_count(), "the node has no input ", input);
    raw_->next_inputs[input] = next.get();
  }

 private:
  const frl_training_form* raw_;
};

/// Asks whether constant folding should leave the node `source` alone. That node reads constants, and gives input
/// number `input` of `node`, directly or through one further node. See `frl_unfolded_v1`.
struct Folding {
  Node node;
  int64_t input;
  Node source;
  std::string_view device;
};

namespace detail {

inline Offered offer_training(std::function<Values(TrainingForm&)> form, uint64_t statistics) {
  const auto expand = [](void* function, const frl_training_form* raw) {
    return guard([&] {
      TrainingForm request(raw);
      deliver((*static_cast<const decltype(form)*>(function))(request), raw->outputs, request.output_count());
    });
  };
  return Offered::of(FRL_TRAINING_V1, frl_training_v1{sizeof(frl_training_v1), statistics, expand}, std::move(form));
}

inline Offered offer_unfolded(std::function<bool(const Folding&)> test) {
  const auto keeps = [](void* function, const frl_node* node, int64_t input, const frl_node* source, const char* device,
                        int32_t* kept) {
    return guard(
        [&] { *kept = (*static_cast<const decltype(test)*>(function))({Node(node), input, Node(source), device}); });
  };
  return Offered::of(FRL_UNFOLDED_V1, frl_unfolded_v1{sizeof(frl_unfolded_v1), keeps}, std::move(test));
}

inline Offered offer_epilogue(std::function<bool(Node)> test) {
  const auto accepts = [](void* function, const frl_node* node, int32_t* accepted) {
    return guard([&] { *accepted = (*static_cast<const decltype(test)*>(function))(Node(node)); });
  };
  const frl_epilogue_v1 table{sizeof table, test ? +accepts : nullptr};
  return Offered::of(FRL_EPILOGUE_V1, table, std::move(test));
}

}  // namespace detail
}  // namespace ferrule
#endif
