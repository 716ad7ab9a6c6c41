/// Catches the exceptions that escape from MXNet and ONNX Runtime op libraries. It is a separate library, linked to the
/// process's libstdc++, because catching with a different copy than the thrower's would corrupt its exception count.
#pragma once

#include <cstddef>

extern "C" {

/// Runs `body`. If that throws, writes why to `message` and returns false.
[[gnu::visibility("default")]] bool ferrule_try(void (*body)(void*), void* data, char* message, size_t capacity);

/// Unwinds out of the running `body`. Call it from a callback that has no other way to report failure.
[[noreturn, gnu::visibility("default")]] void ferrule_throw();
}
