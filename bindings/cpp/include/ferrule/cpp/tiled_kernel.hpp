/// A kernel made from a tile: it broadcasts the inputs, and shares the work among the threads.
#pragma once

#include <array>
#include <cstring>
#include <ferrule/cpp/kernel.hpp>
#include <ferrule/cpp/simd/loops.hpp>
#include <ferrule/cpp/tile.hpp>

namespace ferrule::detail {

constexpr size_t kMaxArity = 8;

/// The inputs have one dtype. The output is seen as rows, along each of which an input either runs or stands still. A
/// piece of work is a part of one row, or else some whole rows.
class TiledKernel {
 public:
  TiledKernel(const Prepare& prepare, Tile tile)
      : tile_(std::move(tile)), bytes_(bytes_of(prepare.dtype())), input_count_(prepare.input_count()) {
    merge_axes(prepare);
    row_ = axes_.front().size;
    size_ = product(prepare.output_dims());
    const auto runs = [&](int64_t stride) { return stride != 0; };
    const bool needs_buffer = !std::ranges::all_of(std::span(axes_.front().strides).first(input_count_), runs);
    piece_ =
        row_ < kShortRow ? 2 * kShortRow / row_ * row_ : std::min(row_, needs_buffer ? kBufferBytes / bytes_ : kGrain);
    pieces_per_row_ = (row_ + piece_ - 1) / piece_;
    for (int64_t k = 0; k < input_count_; ++k) {
      is_whole_[k] = prepare.size(k) == size_;
      is_periodic_[k] =
          std::all_of(axes_.begin() + 1, axes_.end(), [&](const Axis& axis) { return axis.strides[k] == 0; });
    }
    is_one_piece_ = size_ <= kGrain && std::ranges::count(is_whole_, true) == input_count_;
  }

  void operator()(Call& call) const {
    if (!is_one_piece_) return run_pieces(call);
    const void* inputs[kMaxArity];
    for (int64_t k = 0; k < input_count_; ++k) inputs[k] = call.input(k).data<const char>();
    tile_(inputs, call.output().data<char>(), size_);
  }

 private:
  [[gnu::noinline]] void run_pieces(Call& call) const {
    const bool splits_rows = piece_ <= row_;
    const int64_t pieces = splits_rows ? size_ / row_ * pieces_per_row_ : (size_ + piece_ - 1) / piece_;
    call.parallel_for(pieces, std::max<int64_t>(kGrain / piece_, 1), [&](int64_t begin, int64_t end) {
      Buffer buffers[kMaxArity];
      Cursor cursor(axes_, splits_rows ? begin / pieces_per_row_ : begin * (piece_ / row_));
      int64_t column = splits_rows ? begin % pieces_per_row_ * piece_ : 0;
      for (int64_t piece = begin; piece < end; ++piece) {
        const int64_t at = cursor.row * row_ + column,
                      count = std::min(piece_, splits_rows ? row_ - column : size_ - at);
        const void* inputs[kMaxArity];
        for (int64_t k = 0; k < input_count_; ++k) {
          const auto* data = call.input(k).data<const char>();
          inputs[k] = is_whole_[k]  ? data + at * bytes_
                      : splits_rows ? part_of_row(data, k, cursor, column, buffers[k])
                                    : whole_rows(data, k, cursor, count, buffers[k]);
        }
        tile_(inputs, call.output().data<char>() + at * bytes_, count);
        for (column += count; column >= row_; column -= row_) cursor.advance(axes_);
      }
    });
  }

  static constexpr int64_t kBufferBytes = 8192;  // What a broadcast input is written out to.
  static constexpr int64_t kShortRow = 256;      // A piece has several rows that are shorter than this.
  static constexpr int64_t kGrain = 1 << 14;     // The fewest elements that are worth another thread.
  using Offsets = std::array<int64_t, kMaxArity>;

  struct Axis {
    int64_t size;
    Offsets strides;  // In bytes.
  };

  /// Where each input is at the start of a row.
  struct Cursor {
    Cursor(const std::vector<Axis>& axes, int64_t first_row) : row(first_row) {
      for (size_t axis = 1; axis < axes.size(); first_row /= axes[axis++].size)
        move(axes[axis], index[axis] = first_row % axes[axis].size);
    }

    void advance(const std::vector<Axis>& axes) {
      ++row;
      for (size_t axis = 1; axis < axes.size(); ++axis) {
        if (++index[axis] < axes[axis].size) return move(axes[axis], 1);
        move(axes[axis], 1 - std::exchange(index[axis], 0));
      }
    }

    void move(const Axis& axis, int64_t steps) {
      for (size_t k = 0; k < kMaxArity; ++k) offsets[k] += steps * axis.strides[k];
    }

    int64_t row;
    Offsets offsets{};
    int64_t index[FRL_MAX_RANK + 1];
  };

  struct Buffer {
    alignas(64) char bytes[kBufferBytes + 64];
    const char* source = nullptr;  // What it was last filled from.
  };

  /// Lists the axes from the innermost on, and joins neighbours wherever every input allows it.
  void merge_axes(const Prepare& prepare) {
    const Ints dims = prepare.output_dims();
    std::vector<Axis> given(dims.size());
    for (int64_t k = 0; k < input_count_; ++k) {
      const Ints own = prepare.dims(k);
      int64_t stride = bytes_;
      for (size_t i = 0; i < own.size(); stride *= own.rbegin()[i++])
        given[i].strides[k] = own.rbegin()[i] == 1 ? 0 : stride;
    }
    for (size_t i = 0; i < dims.size(); ++i) {
      Axis& axis = given[i];
      axis.size = dims.rbegin()[i];
      if (axis.size <= 1) continue;
      const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * axes_.back().size; };
      if (!axes_.empty() && std::ranges::equal(axis.strides, axes_.back().strides, continues)) {
        axes_.back().size *= axis.size;
      } else {
        axes_.push_back(axis);
      }
    }
    if (axes_.empty()) axes_.push_back({1, {}});
  }

  const char* part_of_row(const char* data, int64_t input, const Cursor& cursor, int64_t column, Buffer& buffer) const {
    const char* row = data + cursor.offsets[input];
    if (axes_.front().strides[input] != 0) return row + column * bytes_;
    if (std::exchange(buffer.source, row) != row) repeat(row, piece_, buffer.bytes);
    return buffer.bytes;
  }

  const char* whole_rows(const char* data, int64_t input, Cursor cursor, int64_t count, Buffer& buffer) const {
    if (std::exchange(buffer.source, data) != nullptr && is_periodic_[input]) return buffer.bytes;
    for (char* to = buffer.bytes; to < buffer.bytes + count * bytes_; to += row_ * bytes_, cursor.advance(axes_)) {
      if (axes_.front().strides[input] != 0) {
        std::memcpy(to, data + cursor.offsets[input], row_ * bytes_);
      } else {
        repeat(data + cursor.offsets[input], row_, to);
      }
    }
    return buffer.bytes;
  }

  /// It writes up to 64 bytes more.
  void repeat(const char* element, int64_t count, char* to) const {
    const void* from = element;
    repeat_loop_(simd::RepeatLoop{bytes_}, &from, to, count);
  }

  Tile tile_;
  int64_t bytes_, input_count_;
  simd::Loop<simd::RepeatLoop> repeat_loop_ = simd::loop_for<simd::RepeatLoop>(simd::widest_vector_bytes());
  std::vector<Axis> axes_;
  int64_t size_ = 0, row_ = 1, piece_ = 1, pieces_per_row_ = 1;
  std::array<bool, kMaxArity> is_whole_{}, is_periodic_{};
  bool is_one_piece_ = false;
};

}  // namespace ferrule::detail
