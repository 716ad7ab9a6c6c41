/// Whether two results agree, and if not, where.
#pragma once

#include "arrays.hpp"

namespace ferrule::cli {

/// The default is an exact match.
struct Tolerance {
  /// Returns the tolerance of the least precise float type among `dtypes`.
  static Tolerance of(DTypes dtypes);

  /// A float may differ by `relative * (|expected| + root mean square of the expected array) + absolute`.
  double relative = 0;
  double absolute = 0;
  bool integers_too = false;
  /// Passes over elements that were expected to be infinite or NaN.
  bool finite_only = false;
};

DTypes dtypes_in(const Arrays& arrays);
/// Values whose squares are not finite are ignored.
double root_mean_square(const Floats& values);

/// The index of an element, such as "[1,0,2]".
std::string position(const Array& array, int64_t element);

/// Describes how `actual` departs from `expected`, if it does. Both are in host memory.
std::optional<std::string> difference(const Context& context, const Array& actual, const Array& expected,
                                      const Tolerance& tolerance = {});

}  // namespace ferrule::cli
