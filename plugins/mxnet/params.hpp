/// A model's weights: reading a `.params` file, and finding the one that goes with a symbol.
#pragma once

#include "symbol.hpp"

namespace ferrule::mxnet {

bool looks_like_params(std::string_view bytes);
/// Reads MXNet's own list of arrays.
void read_params(const Source& source, Editor& editor);

struct Weights {
  /// From the file that the option `params` names, or else from the one beside the symbol, if there is any.
  static Weights load(const Context& context, const Source& source, const Symbol& symbol);

  /// Returns an empty Array if there is none of that name.
  Array find(const std::string& name) const;

  std::string path;
  std::map<std::string, Array> arrays;  ///< Without "arg:" and "aux:".
};

/// Whether MXNet and Gluon name a layer's weights in this way, so that it is unlikely to be meant as an input.
bool names_a_weight(const SymbolNode& variable);

}  // namespace ferrule::mxnet
