/// Reading and generating a model's input arrays, and previewing its outputs.
#pragma once

#include <random>

#include "setup.hpp"

namespace ferrule::cli {

using Arrays = std::vector<Array>;
using Random = std::mt19937_64;

/// Whether it is one block of numbers or bools, and not made of parts.
bool is_plain(const Array& array);
bool is_float(const Array& array);
Ints dims_of(const Array& array);
/// Returns the array itself if it is contiguous and in host memory, or else a copy that is.
Array on_host(const Context& context, const Array& array);
/// The elements of a plain array of any dtype, on any device.
Floats numbers_of(const Context& context, const Array& array);
/// The first few elements, such as "[0.5, 1, 2, ...]".
std::string preview(const Context& context, const Array& array);

/// The arrays with `change` applied to each element of those that hold floats.
Arrays with_floats_changed(const Context& context, Arrays arrays, const std::function<double(double)>& change);

/// Floats are drawn between -2 and 2. Integers are 0 or 1, which are valid both as indices and as masks.
Array random_array(const Context& context, DType dtype, const Ints& dims, Random& random);

/// Returns one array for each input of `graph`. The entry is empty if no file provides that input.
Arrays read_inputs(const Graph& graph, const Strings& files);

/// Returns the names of the inputs that have a default value and that `files` provide.
Strings defaults_given(const Graph& model, const Strings& files);
/// Fills the empty entries of `inputs` with random arrays. A symbolic dim that nothing determines gets size `open_dim`.
void draw_missing_inputs(const Graph& graph, const Strings& shapes, int64_t open_dim, Random& random, Arrays& inputs);

}  // namespace ferrule::cli
