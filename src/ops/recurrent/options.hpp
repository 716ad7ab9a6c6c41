/// What the kernel and the decomposition of RNN, GRU and LSTM share.
#pragma once

#include "recurrent/activation.hpp"

namespace ferrule::ops::recurrent {

/// Each enumerator's value is the cell's number of gates.
enum class Cell { kRnn = 1, kGru = 3, kLstm = 4 };
enum Input { kX, kW, kR, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };
enum Output { kY, kFinalHidden, kFinalCell };

/// A node's attributes, checked.
struct Options {
  Options(Node node, Cell cell)
      : cell(cell),
        gates(static_cast<int64_t>(cell)),
        batch_first(node.attr<bool>("layout")),
        couple_gates(node.attr_or("input_forget", false)),
        reset_first(!node.attr_or("linear_before_reset", true)),
        clip(node.attr_or("clip", HUGE_VAL)) {
    const auto direction = node.attr<std::string>("direction");
    reverse = direction == "reverse";
    directions = direction == "bidirectional" ? 2 : 1;
    require(reverse || directions == 2 || direction == "forward",
            "direction must be forward, reverse or bidirectional, not \"", direction, "\"");
    require(clip > 0, "clip must be positive, not ", clip);

    Strings usual{"Sigmoid", "Tanh", "Tanh"};
    if (cell == Cell::kGru) usual.pop_back();
    if (cell == Cell::kRnn) usual = {"Tanh"};
    roles = std::ssize(usual);
    Strings twice = usual;
    twice.insert(twice.end(), usual.begin(), usual.end());
    activations = Activation::parse(node, node.attr_or("activations", twice));
    require(std::ssize(activations) == directions * roles || std::ssize(activations) == 2 * roles, "expected ",
            directions * roles, " activations, not ", activations.size());
    plain = std::isinf(clip) && !couple_gates && !reset_first && !node.input(kPeepholes) &&
            std::equal(activations.begin(), activations.end(), twice.begin(), std::mem_fn(&Activation::is));
  }

  Cell cell;
  int64_t gates;
  bool batch_first, couple_gates, reset_first;
  double clip;
  bool reverse = false;
  int64_t directions = 1;
  int64_t roles = 0;  ///< The number of activations for each direction.
  std::vector<Activation> activations;
  bool plain = false;  ///< Whether the options are the defaults that the fused cell kernels support.
};

Values decompose_layer(Decomposition& d, Cell cell);

}  // namespace ferrule::ops::recurrent
