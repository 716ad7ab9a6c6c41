#pragma once

#include "gemm/panel.hpp"
#include "kernels/conv.hpp"

namespace ferrule::kernels {

/// Points in a transformed tile.
inline constexpr int64_t kPoints = 36;

/// How many tiles are multiplied together in registers. Their sums for a row of six points take 24 of the 32.
inline constexpr int64_t kGroupTiles = 4;

/// The sizes and buffer layouts of Winograd's method for one group of one batch item.
/// Packed weights are [panel][point][input channel][panel column]. A thread's scratch holds a block of transformed
/// input, [point][tile][channel], and then a workspace: first for strips of input, then for one panel of products,
/// [tile][point][panel column].
struct WinogradPlan {
  explicit WinogradPlan(const ConvShape& shape)
      : y(shape.window[0]),
        x(shape.window[1]),
        inputs(shape.group_inputs()),
        outputs(shape.group_outputs()),
        input_pixel(shape.channels_last ? shape.input_channels : 0),
        output_pixel(shape.channels_last ? shape.output_channels : 0) {}

  float* workspace(float* scratch) const { return scratch + input_floats; }

  /// Where the first point of a vector of channels of one of a block's tiles lies in the transformed input.
  int64_t input_offset(int64_t tile, int64_t channel) const {
    if (!in_registers) return tile * input_tile_stride + channel;
    return (tile / kGroupTiles * round_up(inputs, lanes) + channel) * kPoints * kGroupTiles +
           tile % kGroupTiles * lanes;
  }

  /// Rounds up to an odd number of cache lines, so that the points of a tile fall into different cache sets.
  static int64_t skewed(int64_t floats) { return (ceil_div(floats, kMaxLanes) | 1) * kMaxLanes; }

  WindowAxis y, x;
  int64_t inputs, outputs;
  int64_t input_pixel, output_pixel;  ///< The floats from one pixel to the next if the channels are last, or else 0.
  int64_t input_channel = input_pixel > 0 ? 1 : y.input* x.input;  ///< From one channel to the next.
  int64_t output_channel = output_pixel > 0 ? 1 : y.output* x.output;
  int64_t width = panel_width(), lanes = vector_lanes();
  int64_t tiles_across = ceil_div(x.output, 4);
  int64_t tiles = ceil_div(y.output, 4) * tiles_across;
  /// A block needs enough tiles to pay for reading all the weights, and few enough to stay in the L2 cache.
  static constexpr int64_t kBlockTiles = 30;
  /// From this many pairs of channels on, the transformed weights (2.25 MiB or more) are unlikely to stay in the cache.
  static constexpr int64_t kManyChannelPairs = 128 * 128;
  int64_t block = std::min(round_up(even_piece(tiles, kBlockTiles), kTileRows), std::max<int64_t>(tiles, 1));
  /// Transformed weights are four times the size of the 3x3 taps, and a single block of tiles has too little work to
  /// hide the time of reading them. Large weights are then packed untransformed, and transformed piece by piece as they
  /// are used. Their layout is [panel][input channel][tap][panel column].
  bool from_taps = tiles <= kBlockTiles && (inputs * outputs) >= kManyChannelPairs;
  /// On a target with 32 registers, those pieces stay in registers. A panel of taps is then one vector wide, and the
  /// transformed input is [group of tiles][vector of channels][point][tile][lane].
  bool in_registers = from_taps && width == 4 * lanes;
  int64_t input_tile_stride = skewed(inputs);
  int64_t input_point_stride = in_registers ? kGroupTiles * lanes : skewed(block * input_tile_stride);
  int64_t input_floats =
      in_registers ? kPoints * round_up(block, kGroupTiles) * round_up(inputs, lanes) : kPoints * input_point_stride;
  int64_t product_tile_stride = skewed(kPoints * width);
  int64_t packed_floats = (from_taps ? 9 : kPoints) * inputs * round_up(outputs, from_taps ? width : lanes);
  int64_t scratch_floats = input_floats + round_up(block, kGroupTiles) * product_tile_stride;
};

/// Some of the tiles of a block, as one bit for each.
using TileSet = uint64_t;

/// Finds the tiles of a block in which a huge or non-finite input would spoil outputs that do not depend on it.
TileSet find_outlier_tiles(const WinogradPlan& plan, const float* input, Span tiles, float* workspace);

/// Computes some channels of the `chosen` tiles of the block at `first_tile` by direct convolution, from
/// `arrays.plain_weights`.
void convolve_tiles_directly(const WinogradPlan& plan, const ConvArrays& arrays, int64_t first_tile, TileSet chosen,
                             Span channels);

}  // namespace ferrule::kernels
