/// Descriptions of the inputs of an op's examples.
#pragma once

#include <ferrule/cpp/editor.hpp>

namespace ferrule {

/// Describes one input of an op's example. The array is made only when the example is asked for. A default-constructed
/// sample is an optional input that is left out.
struct Sample {
  /// Random numbers, uniform between `low` and `high`. For integers and bool, both bounds are included.
  static Sample random(Ints dims, double low = -2, double high = 2, DType dtype = DType::float32) {
    return {dtype, std::move(dims), {}, low, high};
  }
  /// Small numbers of either sign, as far as the dtype has them.
  static Sample random(Ints dims, DType dtype) {
    constexpr DTypes kUnsigned = dtypes_of<uint8_t, uint16_t, uint32_t, uint64_t> | DType::uint4 | DType::uint2;
    if (dtype == DType::boolean) return random(std::move(dims), 0, 1, dtype);
    return random(std::move(dims), kUnsigned.contains(dtype) ? 0 : -3, 3, dtype);
  }
  /// An array of these values.
  static Sample of(Ints dims, Floats values, DType dtype = DType::float32) {
    return {dtype, std::move(dims), std::move(values)};
  }
  /// An array of rank 0.
  static Sample scalar(double value, DType dtype = DType::float32) { return of({}, {value}, dtype); }
  /// An int64 vector, of numbers that a double holds exactly.
  static Sample ints(const Ints& values) {
    return of({std::ssize(values)}, Floats(values.begin(), values.end()), DType::int64);
  }

  /// Makes the array, and advances `seed` by the random numbers that it draws.
  Array make(const Context& context, uint64_t& seed) const {
    if (dtype == DType::unknown) return {};
    if (!values.empty()) return Array::from_numbers(context, dtype, dims, values);
    const bool whole = (kIntegers | DType::boolean).contains(dtype);
    Floats drawn(product(dims));
    for (double& value : drawn) {
      seed = seed * 6364136223846793005U + 1442695040888963407U;  // Knuth's linear congruential generator
      const double unit = static_cast<double>(seed >> 11) * 0x1p-53;
      value = low + (whole ? static_cast<double>(static_cast<int64_t>(unit * (high - low + 1))) : unit * (high - low));
    }
    return Array::from_numbers(context, dtype, dims, drawn);
  }

  /// Makes the array, and adds it to `editor` as a constant.
  Value add_to(const Editor& editor, uint64_t& seed) const {
    const Array array = make(editor.context(), seed);
    return array ? editor.constant(array) : Value();
  }

  /// The array has the elements in `values`. If there are none, it has random ones between `low` and `high`.
  DType dtype = DType::unknown;
  Ints dims;
  Floats values;
  double low = 0;
  double high = 0;
};

}  // namespace ferrule
