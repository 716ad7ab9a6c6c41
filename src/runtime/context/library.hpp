/// Finding and opening a plugin's shared library.
#pragma once

#include <ferrule/plugin.h>

#include <array>
#include <optional>
#include <set>
#include <vector>

#include "runtime/io/posix_file.hpp"

namespace frl {

/// The canonical path of a library that is given by path or by name.
std::filesystem::path find_library(const std::string& library);

/// Where the first-party plugins are. Empty if the loader cannot tell.
std::filesystem::path first_party_folder();

/// Where plugins are sought by name, in order.
std::vector<std::filesystem::path> search_folders();

/// Whether `name` is a plain word, under which `find_library` finds something.
bool is_plugin_name(const std::string& name);

/// The plugin of this name in the folder beside the library.
std::optional<std::filesystem::path> find_first_party_plugin(const std::string& name);

struct AddressRange {
  uintptr_t begin = 0;
  uintptr_t size = 0;

  bool contains(uintptr_t address) const { return address - begin < size; }
};

class Library {
 public:
  /// Identifies one build of a file, by its device, inode, size and change time.
  using Identity = std::array<int64_t, 5>;
  static Identity identify(const InputFile& file);

  /// Opens a library that exports the plugin entry point or one of `foreign_symbols`. If the folder is writable, it
  /// opens a private copy: otherwise dlopen would return the old code for a rebuilt file, and overwriting the file
  /// would corrupt code in use. In a read-only folder it opens the file itself, under a name unique to that build.
  Library(const std::filesystem::path& path, InputFile& file, const std::vector<const char*>& foreign_symbols);

  const Identity& identity() const { return identity_; }
  const frl_plugin_desc* descriptor() const { return descriptor_; }
  /// If the library is not a Ferrule plugin, this is the index of the entry of `foreign_symbols` that it exports.
  std::optional<size_t> foreign_symbol() const { return foreign_symbol_; }
  AddressRange code() const { return code_; }
  /// Returns the handle, which is then never closed.
  void* keep_resident() { return handle_.release(); }

  /// For another framework's library, this keeps loaded the plugin that adapts it to the host.
  std::shared_ptr<const void> loader;

 private:
  struct Closer {
    void operator()(void* handle) const;
  };

  Identity identity_;
  std::unique_ptr<void, Closer> handle_;
  const frl_plugin_desc* descriptor_ = nullptr;
  std::optional<size_t> foreign_symbol_;
  AddressRange code_;
};

}  // namespace frl
