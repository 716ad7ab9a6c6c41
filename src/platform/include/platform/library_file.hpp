/// Reading the file of a shared library without loading it. On Linux, that is a file in the format ELF.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::platform {

/// What the functions below throw when a file points past its own end.
struct TruncatedLibrary : std::runtime_error {
  TruncatedLibrary() : std::runtime_error("the library is truncated or corrupt") {}
};

/// Whether the bytes start as those of a shared library do. The other functions need that.
bool is_library(std::string_view bytes);

/// Whether the library is for the architecture of this process.
bool is_for_this_machine(std::string_view bytes);

/// How much address space the library takes once it is loaded.
uint64_t loaded_size(std::string_view bytes);

/// What a library needs from the process that loads it.
struct Linkage {
  std::vector<std::string> libraries;
  std::vector<std::string> versions;  ///< The newest of each family of symbol versions, such as "GLIBC_2.28".
  std::vector<std::string> imported_symbols;
  std::vector<std::string> unique_symbols;  ///< The loader keeps one of each for the life of the process.
};

/// None if the library has no section headers, or is not for a 64-bit machine.
std::optional<Linkage> read_linkage(std::string_view bytes);

/// Whether two symbol versions are of one family, and `version` is the newer.
bool is_newer_version(const std::string& version, const std::string& other);

}  // namespace ferrule::platform
