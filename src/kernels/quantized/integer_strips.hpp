// The packed weights of an integer product.
#pragma once

#include "quantized/integer_block.hpp"

namespace ferrule::kernels {

/// After the filters' totals come the strips of each group. A strip has the weights in the order in which a row of the
/// input is read: run by run, then tap by tap, then channel by channel. Zeros fill up each run. None of this depends on
/// the size of the input.
struct StripLayout {
  StripLayout(const ConvShape& shape, const IntegerConvOptions& options);

  int64_t strip_size() const { return runs * run_words * lanes; }  ///< In words.
  /// Where a strip starts, in words.
  int64_t strip_offset(int64_t group, int64_t strip) const {
    return FilterTotals<int32_t>::words(groups * filters) + (group * strips + strip) * strip_size();
  }
  /// If `sums_rows`, a last strip has one filter of ones, which sums each row of the input.
  int64_t ones_offset() const { return strip_offset(groups, 0); }
  size_t packed_size() const {
    return round_up(ones_offset() + (sums_rows ? strip_size() : 0), kMaxLanes) * sizeof(int32_t);
  }

  void pack(const IntegerWeights& weights, void* packed) const;

  IntegerUnit unit;
  int64_t lanes = vector_lanes();
  int64_t element_size = unit == IntegerUnit::kPairs ? 2 : 1;  ///< In bytes, of inputs and weights alike.
  /// A weight minus its zero point may not fit in a byte. If so, the kernel corrects for the zero points afterwards,
  /// using the sum of each input row.
  bool sums_rows;
  int64_t groups, channels, filters;  ///< `channels` and `filters` are per group.
  int64_t strips = ceil_div(filters, lanes);
  int64_t taps_per_run;  ///< Taps whose pixels are neighbours in memory make one run.
  int64_t runs, run_words, tile_words;
};

/// Subtracts `row_sums[i] * zero_points[j]` from each sum of a block.
void subtract_row_sums(int32_t* sums, int64_t rows, const int32_t* row_sums, const int32_t* zero_points);

/// Copies bytes into 16-bit integers.
void widen_bytes(const uint8_t* from, int64_t count, int16_t* to);

}  // namespace ferrule::kernels
