/// Exceptions escape from the op libraries of MXNet and ONNX Runtime. Catching them with another copy of libstdc++ than
/// the one that threw would corrupt its count of those in flight, so this is a library of its own, which links to the
/// process's copy.
#pragma once

#include <cstddef>

extern "C" {

/// Runs `body`. If that throws, writes why to `message` and returns false.
[[gnu::visibility("default")]] bool ferrule_try(void (*body)(void*), void* data, char* message, size_t capacity);

/// Leaves the `body` that is running, from within a callback that has no other way to fail.
[[noreturn, gnu::visibility("default")]] void ferrule_throw();
}
