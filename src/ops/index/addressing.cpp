#include "index/addressing.hpp"

#include <bit>
#include <numeric>

namespace ferrule::ops {
namespace {

using kernels::BFloat16;
using kernels::Float16;

enum NestOperand { kData, kIndexArray };

/// Blocks at `offsets` in the data, which match consecutive blocks in a gather's output or a scatter's updates.
struct Blocks {
  std::span<const int64_t> offsets;
  int64_t size;
};

/// Sizes and offsets are counted in elements, whose type is fixed by the particular function.
using Transfer = void (*)(const void* from, void* to, Blocks blocks);

template <class Word>
void gather_blocks(const void* from, void* to, Blocks blocks) {
  const auto* data = static_cast<const Word*>(from);
  auto* next = static_cast<Word*>(to);
  if (blocks.size == 1) {
    for (const int64_t offset : blocks.offsets) std::memcpy(next++, data + offset, sizeof(Word));
    return;
  }
  for (const int64_t offset : blocks.offsets) {
    std::memcpy(std::exchange(next, next + blocks.size), data + offset, blocks.size * sizeof(Word));
  }
}

template <class Word>
void scatter_blocks(const void* from, void* to, Blocks blocks) {
  const auto* next = static_cast<const Word*>(from);
  auto* data = static_cast<Word*>(to);
  if (blocks.size == 1) {
    for (const int64_t offset : blocks.offsets) std::memcpy(data + offset, next++, sizeof(Word));
    return;
  }
  for (const int64_t offset : blocks.offsets) {
    std::memcpy(data + offset, std::exchange(next, next + blocks.size), blocks.size * sizeof(Word));
  }
}

/// Integers wrap around on overflow, and NaN propagates through max and min.
template <Reduction kReduction, class T>
T reduce(T a, T b) {
  using Wide = std::conditional_t<std::integral<T>, uint64_t, std::conditional_t<sizeof(T) == 8, double, float>>;
  if constexpr (kReduction == Reduction::add) {
    return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
  } else if constexpr (kReduction == Reduction::mul) {
    return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
  } else {
    return (kReduction == Reduction::max ? b > a : b < a) || b != b ? b : a;
  }
}

template <Reduction kReduction, class T>
void reduce_blocks(const void* from, void* to, Blocks blocks) {
  const auto* next = static_cast<const T*>(from);
  for (const int64_t offset : blocks.offsets) {
    for (T& element : std::span(static_cast<T*>(to) + offset, blocks.size))
      element = reduce<kReduction>(element, *next++);
  }
}

/// Returns log2 of the element size: 0 to 3 for elements of 1 to 8 bytes.
int width_rank(DType dtype) { return std::countr_zero(static_cast<uint64_t>(bytes_of(dtype))); }

Transfer scatter_transfer(DType dtype, Reduction reduction) {
  constexpr Transfer kByWidth[] = {scatter_blocks<uint8_t>, scatter_blocks<uint16_t>, scatter_blocks<uint32_t>,
                                   scatter_blocks<uint64_t>};
  if (reduction == Reduction::none) return kByWidth[width_rank(dtype)];
  const auto choose = [reduction]<class T>() -> Transfer {
    switch (reduction) {
      case Reduction::add: return reduce_blocks<Reduction::add, T>;
      case Reduction::mul: return reduce_blocks<Reduction::mul, T>;
      case Reduction::max: return reduce_blocks<Reduction::max, T>;
      default: return reduce_blocks<Reduction::min, T>;
    }
  };
  return kHalves.contains(dtype) ? dispatch<Float16, BFloat16>(dtype, choose) : dispatch_native(dtype, choose);
}

/// The blocks of one plan. Constant indices are resolved here, once; others on each call, a chunk at a time.
class BlockList {
 public:
  BlockList(const Prepare& prepare, Addressing addressing)
      : addressing_(std::move(addressing)),
        count_(addressing_.block_size() == 0 ? 0 : addressing_.block_count()),
        size_(addressing_.block_size()),
        element_bytes_(bytes_of(prepare.dtype())) {
    const Array indices = prepare.constant(1);
    if (!indices || count_ == 0 || count_ > kMostResolved) return;
    resolved_.resize(count_);
    locate(indices, 0, count_, resolved_.data());
    if (count_ * block_bytes() <= kMostMergedBytes) merge_neighbours();
  }

  int64_t count() const { return count_; }
  int64_t block_bytes() const { return size_ * element_bytes_; }

  /// Calls `body(byte, blocks)` for the blocks `[begin, end)` in order, with their place on the compact side.
  template <class Body>
  void for_each(View indices, int64_t begin, int64_t end, Body body) const {
    if (!resolved_.empty())
      return body(begin * block_bytes(), {std::span(resolved_).subspan(begin, end - begin), size_});
    int64_t offsets[kChunk];
    for (; begin < end; begin += kChunk) {
      const int64_t count = std::min(kChunk, end - begin);
      locate(indices, begin, begin + count, offsets);
      body(begin * block_bytes(), {std::span(offsets, count), size_});
    }
  }

 private:
  static constexpr int64_t kChunk = 512;
  static constexpr int64_t kMostResolved = 1 << 16;
  // Larger transfers are not merged, so that threads still have blocks to share.
  static constexpr int64_t kMostMergedBytes = 1 << 20;

  template <class Indices>
  void locate(const Indices& indices, int64_t begin, int64_t end, int64_t* offsets) const {
    if (indices.dtype() == DType::int64) {
      addressing_.locate(indices.template data<const int64_t>(), begin, end, offsets);
    } else {
      addressing_.locate(indices.template data<const int32_t>(), begin, end, offsets);
    }
  }

  /// Exporters write an assignment to a slice as a scatter of single elements, which this turns back into rows.
  void merge_neighbours() {
    int64_t factor = count_;
    for (int64_t i = 1; i < count_ && factor > 1; ++i) {
      if (resolved_[i] != resolved_[i - 1] + size_) factor = std::gcd(factor, i);
    }
    count_ /= factor;
    size_ *= factor;
    Ints starts(count_);
    for (int64_t i = 0; i < count_; ++i) starts[i] = resolved_[i * factor];
    resolved_ = std::move(starts);
  }

  Addressing addressing_;
  int64_t count_;
  int64_t size_;
  int64_t element_bytes_;
  Ints resolved_;
};

kernels::LoopNest block_nest(const Ints& shape, Ints data_strides, Ints index_strides) {
  const Ints strides[] = {std::move(data_strides), std::move(index_strides)};
  return {shape, strides};
}

}  // namespace

inline namespace movement {

Addressing::Addressing(kernels::LoopNest nest, const Layout& data, int64_t first, int64_t end, int64_t block_size)
    : nest_(std::move(nest)), block_size_(block_size) {
  for (int64_t axis = first; axis < end; ++axis) indexed_.push_back({axis, data.dims[axis], data.strides[axis]});
}

Addressing Addressing::slices(const Ints& data, const Ints& indices, int64_t axis) {
  const std::span dims(data);
  const Layout layout(data);
  return {block_nest({product(dims.first(axis)), product(indices)}, {product(dims.subspan(axis)), 0}, {0, 1}), layout,
          axis, axis + 1, layout.strides[axis]};
}

Addressing Addressing::elements(const Ints& data, const Ints& indices, int64_t axis) {
  const Layout layout(data);
  Ints others = layout.strides;
  others[axis] = 0;
  return {block_nest(indices, others, Layout(indices).strides), layout, axis, axis + 1, 1};
}

Addressing Addressing::coordinates(const Ints& data, const Ints& indices, int64_t batch_dims) {
  const std::span dims(data);
  const int64_t depth = indices.back();
  const int64_t count = product(std::span(indices).first(indices.size() - 1).subspan(batch_dims));
  return {block_nest({product(dims.first(batch_dims)), count}, {product(dims.subspan(batch_dims)), 0},
                     {count * depth, depth}),
          Layout(data), batch_dims, batch_dims + depth, product(dims.subspan(batch_dims + depth))};
}

template <class Index>
void Addressing::locate(const Index* indices, int64_t begin, int64_t end, int64_t* offsets) const {
  const int64_t data_step = nest_.inner_stride(kData), index_step = nest_.inner_stride(kIndexArray);
  const auto place = [](int64_t index, Axis axis) {
    const int64_t position = index < 0 ? index + axis.extent : index;
    if (static_cast<uint64_t>(position) >= static_cast<uint64_t>(axis.extent)) [[unlikely]]
      fail("index ", +index, " is out of range for axis ", +axis.number, " of size ", +axis.extent);
    return position * axis.stride;
  };
  nest_.for_each_run(begin, end, [&](const kernels::LoopNest::Run& run) {
    const Index* first = indices + run.offsets[kIndexArray];
    const int64_t base = run.offsets[kData], count = run.count;
    int64_t* out = offsets + (run.start - begin);
    if (indexed_.size() == 1) {
      const Axis axis = indexed_[0];
      for (int64_t i = 0; i < count; ++i) out[i] = base + i * data_step + place(first[i * index_step], axis);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      int64_t offset = base + i * data_step;
      for (int64_t at = i * index_step; const Axis& axis : indexed_) offset += place(first[at++], axis);
      out[i] = offset;
    }
  });
}

template void Addressing::locate(const int64_t*, int64_t, int64_t, int64_t*) const;

void prepare_gather(Prepare& prepare, Addressing addressing) {
  constexpr Transfer kByWidth[] = {gather_blocks<uint8_t>, gather_blocks<uint16_t>, gather_blocks<uint32_t>,
                                   gather_blocks<uint64_t>};
  constexpr int64_t kBytesWorthOneLookup = 8;
  BlockList list(prepare, std::move(addressing));
  const int64_t grain = kGrainBytes / (list.block_bytes() + kBytesWorthOneLookup) + 1;
  prepare.run([list = std::move(list), grain, transfer = kByWidth[width_rank(prepare.dtype())]](Call& call) {
    call.parallel_for(list.count(), grain, [&](int64_t begin, int64_t end) {
      list.for_each(call.input(1), begin, end, [&](int64_t byte, Blocks blocks) {
        transfer(call.input().data(), call.output().data<std::byte>() + byte, blocks);
      });
    });
  });
}

void prepare_scatter(Prepare& prepare, Addressing addressing, Reduction reduction) {
  prepare.run([start = copy_unless_in_place(prepare), list = BlockList(prepare, std::move(addressing)),
               transfer = scatter_transfer(prepare.dtype(), reduction)](Call& call) {
    start(call);
    list.for_each(call.input(1), 0, list.count(), [&](int64_t byte, Blocks blocks) {
      transfer(call.input(2).data<std::byte>() + byte, call.output().data(), blocks);
    });
  });
}

}  // namespace movement
}  // namespace ferrule::ops
