/// Helpers that the CUDA ops share, for registering kernels, naming types and computing strides.
#pragma once

#include <ferrule/plugin.hpp>

#include "runtime/kernel.hpp"

namespace ferrule::cuda {

/// The domain of the ops that the lowering passes create. Like `ferrule.internal`, it may change in any release.
constexpr const char* kDomain = "ferrule.cuda";

constexpr DTypes kHalves = DType::float16 | DType::bfloat16;

using Runner = std::function<void(Call&)>;

struct Traits {
  DTypes dtypes = kNumbersAndBool;
  uint64_t in_place = 0;
  uint64_t host_inputs = 0;  ///< A mask of the inputs that `prepare` reads as constants, so that they are not uploaded.
  bool (*accepts)(Node) = nullptr;
};

/// Adds a kernel that is safe to capture, for nodes that pass `has_plain_values`.
OpBuilder& add_kernel(OpBuilder& op, Runner (*prepare)(Prepare&), const Traits& traits = {});

/// Whether all inputs and outputs are dense arrays of numbers or bools, with no more axes than a Walk has.
bool has_plain_values(Node node);

/// The type that stores an element in a kernel.
std::string c_type(DType dtype);
/// Names a type of 1, 2, 4, 8 or 16 bytes, for kernels that only move data.
std::string cell_type(int64_t bytes);

// These make the definitions that are placed before a kernel's source.
inline std::string with_type(const char* name, const std::string& type) {
  return concat("using ", name, " = ", type, ";\n");
}
inline std::string with_type(const char* name, DType dtype) { return with_type(name, c_type(dtype)); }
inline std::string with_flag(const char* name, bool value) {
  return concat("constexpr bool ", name, " = ", +value, ";\n");
}

Ints row_major_strides(const Ints& dims);
/// The strides of an array of `dims` along the axes of `target`, which it is broadcast to.
Ints broadcast_strides(const Ints& dims, const Ints& target);
/// Makes a Walk from axes that are listed outermost first. Adjacent axes that are contiguous in memory are merged.
Walk make_walk(std::span<const int64_t> dims, std::span<const int64_t> strides);

/// An array as [outer, length, inner].
struct Lines {
  Lines(const Ints& dims, int64_t axis);

  int64_t rows() const { return outer * inner; }
  /// Returns a grid with coalesced reads: adjacent threads share a row if it is contiguous, or else take adjacent rows.
  Grid grid() const;

  int64_t outer, length, inner;
};

/// How many threads share a contiguous row.
int lanes_for(int64_t length);

inline Ints constant_ints(const Prepare& prepare, int64_t input) {
  return prepare.constant(input).to_vector<int64_t>();
}
inline Ints dims_of(const Array& array) { return {array.dims().begin(), array.dims().end()}; }

using axes::order_of, axes::permuted, axes::transposed;

}  // namespace ferrule::cuda
