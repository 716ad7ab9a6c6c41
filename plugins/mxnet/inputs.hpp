/// Inferring the types of a symbol's inputs, which its file rarely states.
#pragma once

#include "operators/rules.hpp"
#include "params.hpp"

namespace ferrule::mxnet {

class InputTypes {
 public:
  /// `rules` has the rule of each node that the outputs need, where it has one.
  InputTypes(const Source& source, const Symbol& symbol, const Weights& weights, const std::vector<const Rule*>& rules);

  /// Whether the caller has described the variable, which makes it an input though it may look like a weight.
  bool is_given(const std::string& name) const { return shapes_.contains(name) || dtypes_.contains(name); }
  Strings given_names() const;

  /// What the caller gives, or else what the variable's users need, or else what the file hints at.
  Type type_of(const Editor& editor, const SymbolNode& variable, size_t index) const;

 private:
  struct Need {
    Dims dims;
    DType dtype = DType::unknown;
  };

  std::map<std::string, Strings> shapes_, dtypes_;
  std::vector<Need> needs_;  // Of the first output of each node.
};

}  // namespace ferrule::mxnet
