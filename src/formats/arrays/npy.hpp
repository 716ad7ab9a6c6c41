/// NumPy's .npy format, which holds one array.
#pragma once

#include "support/files.hpp"

namespace ferrule::formats {

/// The array in `file`, whose memory it shares where it can.
Array decode_npy(const Context& context, const Array& file);

/// A file in two pieces, so that the elements need no copy.
struct NpyFile {
  std::string header;
  Array elements;
};

NpyFile encode_npy(const Context& context, const Array& array);

}  // namespace ferrule::formats
