/// Inference of one node: the schema's checks, the op's callback, and the services that it may call.
#pragma once

#include "graph/editor.hpp"

namespace frl {

/// Sets the types and elements of the node's outputs.
void infer_node(Editor& editor, Node& node);

/// Replaces each FRL_DIM_UNKNOWN by a new symbol, so that later uses of it are known to be equal.
void name_unknown_dims(std::vector<Dim>& dims, DimTable& table, bool sizes);

/// A constant with the value's elements, which are all numbers.
Ref<Array> array_of_elements(const Value& value);

/// The host's object behind the `frl_infer` that an op's `infer` receives.
class Inference : public frl_infer, public TaggedAs<Tag::infer> {
 public:
  Inference(Editor& editor, Node& node);
  Inference(const Inference&) = delete;

  /// Calls the op's `infer`, and stores what it says in the node's outputs.
  void run();

  Array* require(int64_t input);
  void set_elements(int64_t output, std::span<const Dim> elements);
  void infer_subgraph(const Graph& graph, const frl_type* const* given, std::span<frl_type* const> results);

 private:
  Editor& editor_;
  Node& node_;
  std::unique_ptr<frl_type[]> types_;
  std::vector<frl_type*> type_list_;  // The inputs, and then the outputs.
  std::vector<Ref<Array>> made_;
  int64_t allowance_ = 0;  // See `Editor::inference_allowance`. Only an outermost node uses its own.
};
/// Writes numbers to an array of int64, int32 or bool.
void store_elements(std::span<const Dim> elements, const View& to);

}  // namespace frl
