/// From a kernel's source to an image that the driver loads.
#pragma once

#include <string>

namespace ferrule::cuda {

/// The text of a file of the folder `kernels`.
std::string kernel_file(const std::string& name);

/// Compiles `source`, after the prelude, for a compute capability such as 90. Images are kept on disk.
std::string compile_kernel(const std::string& source, int architecture);

}  // namespace ferrule::cuda
