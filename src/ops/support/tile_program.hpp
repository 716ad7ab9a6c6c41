/// Elementwise nodes as one loop. Each tile of elements goes through all of them before the next is read.
#pragma once

#include <unordered_map>

#include "kernels/strided.hpp"
#include "support/op.hpp"

namespace ferrule::ops {

/// The inputs of a call, or those of its follower.
using Views = const frl_view* const*;

/// A node whose attribute "body" has the elementwise nodes, and where its operands are.
struct FusedNode {
  struct Operand {
    Ints dims;
    const void* constant = nullptr;
    int64_t view = -1;  ///< Its place in `Views`, unless it is a constant.

    const void* data(Views views) const { return constant != nullptr ? constant : View(views[view]).data(); }
  };

  /// Whether a TileProgram can run the body, which clean-up may have changed since it was made.
  static bool can_run(Node node);

  /// All dims must be numbers. `views` has the place of each of the node's inputs, which by default is its position.
  explicit FusedNode(Node node, const Ints& views = {});

  Graph body;
  Ints dims;                                               ///< Of the output.
  std::unordered_map<const frl_value*, Operand> operands;  ///< The body's inputs and constants.
};

class TileProgram {
 public:
  /// `nodes` are some of the body's, up to its last. `in_place`, if given, is a value that the output holds beforehand.
  TileProgram(const FusedNode& fused, std::span<const Node> nodes, Value in_place = {});

  /// Computes the `count` outputs from `position` on, which lie at `output`. It allocates nothing.
  void run(Views views, float* output, int64_t position, int64_t count) const;

 private:
  /// An operand, broadcast to the output.
  struct Source {
    Source(FusedNode::Operand given, DType dtype, const Ints& target);
    const void* read(Views views, int64_t position, int64_t count, std::byte* tile) const;

    FusedNode::Operand operand;
    int64_t bytes;
    int64_t period = 0;  ///< If it runs along the last axes alone: its size.
    bool is_whole = false;
    kernels::Broadcast nest;
    std::vector<std::byte> repeated;  ///< A periodic constant and a tile more of it, so that any tile lies within.
    int64_t buffer = 0;
  };

  struct Step {
    Tile tile;
    Ints inputs;  ///< 0 is one that is left out, and 1 the output. Then come the sources, and then the steps' results.
    int64_t buffer = 0;
  };

  Graph body_;  // The tiles need its nodes.
  std::vector<Source> sources_;
  std::vector<Step> steps_;
  int64_t tile_ = 0;
};

}  // namespace ferrule::ops
