/// Two settings that a provider should follow, but that ONNX Runtime's C API has no function to read.
#pragma once

#include "convert.hpp"

namespace ferrule::ort {

/// The size of the session's intra-op thread pool, up to `most`. It takes some milliseconds if that is below `most`.
int64_t count_threads(Ort::KernelContext call, int64_t most);

/// Whether `RunOptionsSetTerminate` has been called on `options`.
bool is_terminated(const OrtRunOptions* options);

}  // namespace ferrule::ort
