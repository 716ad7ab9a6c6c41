#include "check/compare.hpp"

#include <cmath>
#include <cstring>
#include <ranges>

namespace ferrule::cli {
namespace {

/// Formats `value` with enough digits to distinguish it from its neighbours in `dtype`.
std::string spell_exactly(double value, DType dtype) {
  char digits[32];
  const bool single = bits_of(dtype) <= 32 && !kIntegers.contains(dtype);
  return {digits, single ? std::to_chars(digits, std::end(digits), static_cast<float>(value)).ptr
                         : std::to_chars(digits, std::end(digits), value).ptr};
}

std::optional<std::string> difference_of_elements(const Context& context, const Array& actual, const Array& expected,
                                                  const Tolerance& tolerance) {
  const auto same_bytes = [&](int64_t offset, int64_t size) {
    return size == 0 || std::memcmp(actual.data<char>() + offset, expected.data<char>() + offset, size) == 0;
  };
  if (same_bytes(0, expected.byte_size())) return std::nullopt;

  const DType dtype = expected.dtype();
  const bool rounded = kFloats.contains(dtype) || tolerance.integers_too;
  const Floats found = numbers_of(context, actual);
  const Floats wanted = numbers_of(context, expected);
  const double typical = root_mean_square(wanted);
  const auto agrees = [&](int64_t i) {
    // Integers are compared as bytes, because a double cannot hold every 64-bit integer.
    if (!rounded && kIntegers.contains(dtype)) return same_bytes(bytes_of(dtype, i), bytes_of(dtype));
    if (found[i] == wanted[i] || (std::isnan(found[i]) && std::isnan(wanted[i]))) return true;
    if (!std::isfinite(wanted[i])) return tolerance.finite_only;
    const double allowed = tolerance.relative * (std::abs(wanted[i]) + typical) + tolerance.absolute;
    return rounded && std::abs(found[i] - wanted[i]) <= allowed;
  };

  int64_t first = 0, count = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (!agrees(i) && count++ == 0) first = i;
  }
  if (count == 0) return std::nullopt;
  return concat("is ", spell_exactly(found[first], dtype), " at ", position(expected, first), ", not ",
                spell_exactly(wanted[first], dtype), " (", count, " of ", expected.size(), " elements differ)");
}

}  // namespace

Tolerance Tolerance::of(DTypes dtypes) {
  if (dtypes.contains(DType::bfloat16)) return {5e-2};
  if (dtypes.contains(DType::float16)) return {1e-2};
  return {dtypes.contains(DType::float32) ? 1e-4 : 1e-7};
}

double root_mean_square(const Floats& values) {
  double sum = 0;
  int64_t count = 0;
  for (const double value : values) {
    if (!std::isfinite(value * value)) continue;
    sum += value * value;
    ++count;
  }
  return count == 0 ? 0 : std::sqrt(sum / static_cast<double>(count));
}

DTypes dtypes_in(const Arrays& arrays) {
  DTypes dtypes;
  for (const Array& array : arrays) {
    if (array) dtypes = dtypes | array.dtype();
  }
  return dtypes;
}

std::string position(const Array& array, int64_t element) {
  Ints index = dims_of(array);
  for (int64_t& dim : index | std::views::reverse) element /= std::exchange(dim, element % dim);
  return concat(index);
}

std::optional<std::string> difference(const Context& context, const Array& actual, const Array& expected,
                                      const Tolerance& tolerance) {
  if (actual.dtype() != expected.dtype() || actual.kind() != expected.kind() || dims_of(actual) != dims_of(expected)) {
    return concat("is ", actual.type(), ", not ", expected.type());
  }
  if (is_plain(expected)) return difference_of_elements(context, actual, expected, tolerance);
  if (actual.part_count() != expected.part_count()) {
    return concat("has ", counted(actual.part_count(), "part"), ", not ", expected.part_count());
  }
  for (int64_t i = 0; i < expected.part_count(); ++i) {
    // Offsets, indices and text are never approximate.
    const bool holds_elements = expected.part(i).dtype() == expected.dtype();
    const auto found = difference(context, actual.part(i), expected.part(i), holds_elements ? tolerance : Tolerance());
    if (found) return concat("has a part ", i, " that ", *found);
  }
  return std::nullopt;
}

}  // namespace ferrule::cli
