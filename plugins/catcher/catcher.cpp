#include "catcher.hpp"

#include <cstdio>
#include <exception>

bool ferrule_try(void (*body)(void*), void* data, char* message, size_t capacity) {
  try {
    body(data);
    return true;
  } catch (const std::exception& error) {
    std::snprintf(message, capacity, "%s", error.what());
  } catch (...) {
    std::snprintf(message, capacity, "an unknown exception");
  }
  return false;
}

void ferrule_throw() { throw std::exception(); }
