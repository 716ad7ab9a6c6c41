/// The arrays that go into a model, and a look at those that come out.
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
/// The array itself if it is in host memory, and else a copy.
Array on_host(const Context& context, const Array& array);
/// The elements of a plain array of any dtype, on any device.
Floats numbers_of(const Context& context, const Array& array);
/// The first few elements, such as "[0.5, 1, 2, ...]".
std::string preview(const Context& context, const Array& array);

/// The arrays with `change` applied to each element of those that hold floats.
Arrays with_floats_changed(const Context& context, Arrays arrays, const std::function<double(double)>& change);

/// Floats between -2 and 2. Integers are 0 or 1, which suit indices and masks alike.
Array random_array(const Context& context, DType dtype, const Ints& dims, Random& random);

/// One entry for each input of `graph`, which is false where no file gives it.
Arrays read_inputs(const Graph& graph, const Strings& files);

/// Which of the inputs that have a default those `files` give.
Strings defaults_given(const Graph& model, const Strings& files);
/// Fills the gaps in `inputs`. A symbolic dim that `shapes` does not settle gets the size `open_dim`.
void draw_missing_inputs(const Graph& graph, const Strings& shapes, int64_t open_dim, Random& random, Arrays& inputs);

}  // namespace ferrule::cli
