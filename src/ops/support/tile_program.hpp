/// Elementwise nodes as one loop. Each tile of elements goes through all of them before the next is read.
#pragma once

#include <unordered_map>

#include "kernels/strided.hpp"
#include "support/op.hpp"

namespace ferrule::ops {

/// The inputs of a call, or those of the following node that its kernel has absorbed as an epilogue.
using Views = const frl_view* const*;

/// A node whose attribute "body" has the elementwise nodes, and where its operands are.
struct FusedNode {
  struct Operand {
    Ints dims;
    const void* constant = nullptr;
    int64_t view = -1;  ///< The operand's index in `Views`, or -1 for a constant.

    const void* data(Views views) const { return constant != nullptr ? constant : View(views[view]).data(); }
  };

  /// Whether a TileProgram can run the body, which clean-up may have changed since it was made.
  static bool can_run(Node node);

  /// The node's dims must all be known. `views` maps each input to its index in `Views`; the default is the identity.
  explicit FusedNode(Node node, const Ints& views = {});

  Graph body;
  Ints dims;                                               ///< The shape of the output.
  std::unordered_map<const frl_value*, Operand> operands;  ///< The body's inputs and constants.
};

class TileProgram {
 public:
  /// `nodes` are a subset of the body's nodes that includes its last. `in_place`, if given, is a value that the output
  /// buffer already holds when the program starts.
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
    int64_t period = 0;  ///< The operand's size if it is broadcast only along leading axes, and otherwise 0.
    bool is_whole = false;
    kernels::Broadcast nest;
    /// A periodic constant, extended by one tile so that every tile can be read from it without wrapping around.
    std::vector<std::byte> repeated;
    int64_t buffer = 0;
  };

  struct Step {
    Tile tile;
    /// Value numbers: 0 is an omitted input and 1 is the output, followed by the sources and then the steps' results.
    Ints inputs;
    int64_t buffer = 0;
  };

  Graph body_;  // This keeps alive the nodes that the tiles refer to.
  std::vector<Source> sources_;
  std::vector<Step> steps_;
  int64_t tile_ = 0;
};

}  // namespace ferrule::ops
