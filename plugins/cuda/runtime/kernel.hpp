/// One of the plugin's own kernels, ready to be launched.
#pragma once

#include <cstring>
#include <ferrule/cpp/kernel.hpp>

#include "runtime/compiler.hpp"
#include "runtime/gpu.hpp"

namespace ferrule::cuda {

/// The alignment of every array that a kernel gets.
/// The widest load needs it, as do the fast kernels of cuBLASLt and cuDNN.
constexpr int64_t kAlignment = 16;

inline Gpu& gpu_of(const Prepare& prepare) { return *static_cast<Gpu*>(prepare.get()->device); }
inline CUstream stream_of(const Call& call) { return static_cast<CUstream>(call.stream()); }

/// Null if it is left out.
inline void* data_of(View view) { return view ? view.data() : nullptr; }

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Grid {
  /// See `item_index` in the prelude.
  static Grid for_items(int64_t count) { return {divide_up(count, 256), 256, 1}; }
  /// See `row_index`. `lanes` is 1, or a multiple of 32 up to 512.
  static Grid for_rows(int64_t rows, int lanes) {
    const int in_block = lanes <= 32 ? 128 / lanes : 1;
    return {divide_up(rows, in_block), lanes, in_block};
  }

  int64_t blocks = 0;
  int width = 1, height = 1;
};

/// A kernel's parameters are the pointers given at each launch, then a Fault if it `reports`, then the fixed ones.
class Kernel {
 public:
  Kernel() = default;

  /// Integers are passed as i64, floats as double, and the structs of arguments.hpp as they are.
  template <class... Arguments>
  Kernel(const Prepare& prepare, const std::string& source, Grid grid, const Arguments&... fixed)
      : gpu_(&gpu_of(prepare)), function_(grid.blocks > 0 ? gpu_->function(source) : nullptr), grid_(grid) {
    require(grid.blocks <= INT32_MAX, "the array is too large for one launch");
    (add(fixed), ...);
  }

  template <class Argument>
  void add(const Argument& argument) {
    if constexpr (std::integral<Argument> || std::is_enum_v<Argument>) {
      fixed_.push_back(static_cast<i64>(argument));
    } else if constexpr (std::same_as<Argument, float>) {
      add(static_cast<double>(argument));
    } else {
      static_assert(alignof(Argument) == sizeof(i64) && std::is_trivially_copyable_v<Argument>);
      constexpr size_t kWords = sizeof(Argument) / sizeof(i64);
      fixed_.resize(fixed_.size() + kWords);
      std::memcpy(&fixed_.back() + 1 - kWords, &argument, sizeof argument);
    }
  }

  /// Adds a Fault parameter. If the kernel raises it, the error names this node and `problem`.
  void reports(Node node, const std::string& problem);

  void operator()(const Call& call, std::span<const void* const> pointers) const;
  void operator()(const Call& call, std::initializer_list<const void*> pointers) const {
    (*this)(call, std::span(pointers.begin(), pointers.size()));
  }

 private:
  Gpu* gpu_ = nullptr;
  CUfunction function_ = nullptr;  // Null if there is nothing to do.
  Grid grid_;
  i64 fault_code_ = 0;
  std::vector<i64> fixed_;
};

}  // namespace ferrule::cuda
