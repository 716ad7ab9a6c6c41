// AMX has eight registers, each a tile of 16 rows. Here 0 to 3 hold two by two tiles of sums, 4 and 5 the input, and 6
// and 7 the weights.
#include "quantized/amx.hpp"

#include "platform/system.hpp"

#if defined(__x86_64__)
namespace ferrule::kernels {
namespace {

constexpr int64_t kTileLanes = 16, kCacheLine = 64;
constexpr int64_t kSumsStride = kBlockVectors * kTileLanes;

template <int kTile>
void load_tile(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
void store_tile(int32_t* to) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(4 * kSumsStride), "i"(kTile) : "memory");
}

/// Adds the products of unsigned and signed bytes to a tile of sums.
template <int kSums, int kInput, int kWeights>
void multiply_tiles() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kInput), "i"(kWeights));
}

/// Multiplies one or two tiles of rows by one or two strips of weights. Each step prefetches `lines` cache lines,
/// starting at `ahead`.
template <bool kTall, bool kWide>
void multiply_square(const IntegerBlock& block, int64_t strip, uintptr_t& ahead, int64_t lines) {
  const int64_t last_row = block.rows - kAmxRows, first_row = kTall ? 0 : last_row;
  const int64_t stride = block.row_stride, strip_size = block.runs * block.run_words * kTileLanes;
  const int32_t* initial = block.initial + strip * kTileLanes;
  load_tile<0>(initial, 0);
  if (kWide) load_tile<1>(initial + kTileLanes, 0);
  if (kTall) load_tile<2>(initial, 0);
  if (kTall && kWide) load_tile<3>(initial + kTileLanes, 0);

  const int32_t* weights = block.weights + strip * strip_size;
  const int64_t runs = block.runs, run_bytes = 4 * block.run_words, step = block.tile_words;
  for (int64_t run = 0; run < runs; ++run) {
    const uint8_t* input = block.input + block.run_offsets[run];
    for (const uint8_t* const end = input + run_bytes; input != end; input += 4 * step, weights += step * kTileLanes) {
      // The CPU does not rename tile registers, so each is loaded as late as possible, after its previous use.
      load_tile<4>(input + first_row * stride, stride);
      load_tile<6>(weights, kCacheLine);
      multiply_tiles<0, 4, 6>();
      if (kWide) load_tile<7>(weights + strip_size, kCacheLine), multiply_tiles<1, 4, 7>();
      if (kTall) load_tile<5>(input + last_row * stride, stride), multiply_tiles<2, 5, 6>();
      if (kTall && kWide) multiply_tiles<3, 5, 7>();
      for (int64_t i = 0; i < lines; ++i, ahead += kCacheLine) prefetch_to_second_level(ahead);
    }
  }

  int32_t* sums = block.sums + strip * kTileLanes;
  store_tile<0>(sums + first_row * kSumsStride);
  if (kWide) store_tile<1>(sums + first_row * kSumsStride + kTileLanes);
  if (kTall) store_tile<2>(sums + last_row * kSumsStride);
  if (kTall && kWide) store_tile<3>(sums + last_row * kSumsStride + kTileLanes);
}

template <bool kTall>
void multiply_rows(const IntegerBlock& block) {
  const int64_t steps = ceil_div(block.strips, 2) * block.runs * (block.run_words / block.tile_words);
  const int64_t lines = block.ahead_bytes > 0 ? ceil_div(block.ahead_bytes, steps * kCacheLine) : 0;
  auto ahead = reinterpret_cast<uintptr_t>(block.ahead);
  int64_t strip = 0;
  for (; strip + 2 <= block.strips; strip += 2) multiply_square<kTall, true>(block, strip, ahead, lines);
  if (strip < block.strips) multiply_square<kTall, false>(block, strip, ahead, lines);
}

}  // namespace

bool may_use_amx() {
  static const bool granted = __builtin_cpu_supports("amx-int8") != 0 && platform::request_amx();
  return granted;
}

AmxTiles::AmxTiles(int64_t tile_words) {
  const auto input_bytes = static_cast<uint16_t>(4 * tile_words);
  const auto weight_rows = static_cast<uint8_t>(tile_words);
  const struct alignas(64) {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } shapes{.palette = 1,
           .row_bytes = {64, 64, 64, 64, input_bytes, input_bytes, 64, 64},
           .rows = {kAmxRows, kAmxRows, kAmxRows, kAmxRows, kAmxRows, kAmxRows, weight_rows, weight_rows}};
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}

AmxTiles::~AmxTiles() { asm volatile("tilerelease"); }

void multiply_amx_block(const IntegerBlock& block) {
  block.rows > kAmxRows ? multiply_rows<true>(block) : multiply_rows<false>(block);
}

}  // namespace ferrule::kernels
#else
namespace ferrule::kernels {

AmxTiles::AmxTiles(int64_t /*tile_words*/) {}
AmxTiles::~AmxTiles() = default;

}  // namespace ferrule::kernels
#endif
