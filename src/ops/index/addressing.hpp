/// The one loop behind every gather and scatter.
#pragma once

#include "shape/movement.hpp"

namespace ferrule::ops::inline movement {

/// Which blocks of a data array an array of indices names. They are in the order of the compact side: the output of a
/// gather, or the updates of a scatter.
class Addressing {
 public:
  /// Each index names a whole slice across `axis`, as in Gather.
  static Addressing slices(const Ints& data, const Ints& indices, int64_t axis);
  /// Each index stands for its own position, with `axis` replaced, as in GatherElements.
  static Addressing elements(const Ints& data, const Ints& indices, int64_t axis);
  /// The last axis of the indices holds coordinates, as in GatherND.
  static Addressing coordinates(const Ints& data, const Ints& indices, int64_t batch_dims);

  int64_t block_count() const { return nest_.size(); }
  /// In elements.
  int64_t block_size() const { return block_size_; }

  /// Writes where in the data the blocks `[begin, end)` start. An index that is out of range is an error.
  template <class Index>
  void locate(const Index* indices, int64_t begin, int64_t end, int64_t* offsets) const;

 private:
  struct Axis {
    int64_t number;
    int64_t extent;
    int64_t stride;
  };

  /// The axes `[first, end)` of `data` are the indexed ones.
  Addressing(kernels::LoopNest nest, const Layout& data, int64_t first, int64_t end, int64_t block_size);

  // This loops over the blocks, and tracks two offsets: in the data before indexing, and in the indices.
  kernels::LoopNest nest_;
  std::vector<Axis> indexed_;
  int64_t block_size_;
};

enum class Reduction { none, add, mul, max, min };

/// Makes the kernel that reads the addressed blocks of input 0, by the indices in input 1.
void prepare_gather(Prepare& prepare, Addressing addressing);

/// Makes the kernel that combines the blocks of input 2 with the addressed ones of input 0, one after another.
void prepare_scatter(Prepare& prepare, Addressing addressing, Reduction reduction);

}  // namespace ferrule::ops::inline movement
