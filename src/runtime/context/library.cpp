#include "runtime/context/library.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <vector>

#include "core/error.hpp"
#include "core/locks.hpp"
#include "platform/library_file.hpp"
#include "runtime/io/wrong_file.hpp"

namespace frl {
namespace {

namespace fs = std::filesystem;
namespace platform = ferrule::platform;

constexpr const char* kEntryPoint = "frl_plugin_init";

/// A library is often mapped where an unloaded one was. ThreadSanitizer cannot see the dynamic loader's lock, and would
/// report races between the two. Incrementing this before dlclose and after dlopen shows it the order.
std::atomic<int64_t> loader_calls{0};

[[noreturn]] void fail_as_no_plugin() {
  fail(FRL_ERROR_PLUGIN, "it is not a Ferrule plugin: it does not export ", kEntryPoint,
       ". A library for another framework needs that framework's plugin to be loaded first");
}

/// Checks a file before dlopen, and returns how much address space it needs. It rejects a truncated file, which would
/// crash the dynamic loader, and a library that is not a plugin, whose initialisers should not run.
uintptr_t examine(std::string_view bytes, const std::vector<const char*>& foreign_symbols) {
  if (!platform::is_library(bytes)) {
    const std::string kind = describe_wrong_file(bytes);
    fail(FRL_ERROR_PLUGIN, "it is not a shared library", kind.empty() ? "" : ": ", kind);
  }
  try {
    if (!platform::is_for_this_machine(bytes)) fail(FRL_ERROR_PLUGIN, "it was built for another kind of CPU");
    const uintptr_t size = platform::loaded_size(bytes);
    const auto mentions = [&](const char* symbol) { return bytes.find(symbol) != std::string_view::npos; };
    if (!mentions(kEntryPoint) && std::ranges::none_of(foreign_symbols, mentions)) fail_as_no_plugin();
    return size;
  } catch (const platform::TruncatedLibrary& error) {
    fail(FRL_ERROR_CORRUPT, error.what());
  }
}

struct Build {
  std::pair<dev_t, ino_t> inode;
  std::array<int64_t, 3> contents;  // The size, and the time of the last write.

  bool operator==(const Build&) const = default;
};

/// The builds of each file that was opened without a private copy. The list is process-wide, like the dynamic loader's.
std::map<fs::path, std::vector<Build>> uncopied_builds;
Mutex uncopied_mutex;

/// Another spelling of `path` for each `number`, whose bits are written as "./" and ".//" in front of the file's name.
std::string respelled(const fs::path& path, size_t number) {
  std::string name = path.parent_path().native() + "/";
  for (++number; number != 0; number /= 2) name += number % 2 != 0 ? "./" : ".//";
  return name + path.filename().native();
}

/// Returns the name under which to open a file that cannot be copied. dlopen reuses a loaded library that has the same
/// name or inode, so each build of a file gets its own name, and must have its own inode.
std::string name_of_build(const fs::path& path, const struct stat& status) {
  const Build build{{status.st_dev, status.st_ino}, {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec}};
  const auto is_overwritten = [&](const Build& old) { return old.inode == build.inode && old != build; };

  std::unique_lock lock(uncopied_mutex);
  std::vector<Build>& builds = uncopied_builds[path];
  if (std::ranges::count(builds, build) == 0 && std::ranges::any_of(builds, is_overwritten)) {
    const std::string unused_name = respelled(path, builds.size());
    lock.unlock();
    // The inode number may merely have been reused after the old library was closed, so check whether it is loaded.
    if (void* old = dlopen(unused_name.c_str(), RTLD_NOW | RTLD_NOLOAD)) {
      dlclose(old);
      fail(FRL_ERROR_PLUGIN, "it was overwritten while it was loaded, in a folder where no private copy can be made; ",
           "install it as a new file, or restart the program");
    }
    lock.lock();
  }
  const size_t number = std::ranges::find(builds, build) - builds.begin();
  if (number == builds.size()) builds.push_back(build);
  return respelled(path, number);
}

}  // namespace

fs::path first_party_folder() {
  Dl_info own;
  return dladdr(reinterpret_cast<void*>(&find_library), &own) != 0 ? fs::path(own.dli_fname).parent_path() / "ferrule"
                                                                   : "";
}

std::vector<fs::path> search_folders() {
  std::vector<fs::path> folders;
  const std::string variable = text_or_empty(std::getenv("FERRULE_PLUGIN_PATH"));
  for (const auto folder : std::views::split(variable, ':')) {
    if (!folder.empty()) folders.emplace_back(folder.begin(), folder.end());
  }
  const fs::path own = first_party_folder();
  if (own.empty()) return folders;
  folders.push_back(own);
  // In a wheel, the library is in the folder lib of the Python package, and other wheels put their plugins beside that.
  const fs::path package = own / ".." / "..";
  if (std::error_code error; fs::exists(package / "__init__.py", error))
    folders.push_back(fs::weakly_canonical(package / ".." / "ferrule_plugins", error));
  return folders;
}

fs::path find_library(const std::string& library) {
  const bool bare_name = library.find('/') == std::string::npos;
  const bool file_name = library.ends_with(".so") || library.find(".so.") != std::string::npos;
  std::error_code error;
  if (!bare_name || (file_name && fs::exists(library, error))) {
    const fs::path path = fs::canonical(library, error);
    return error ? fs::path(library) : path;  // If the path cannot be resolved, opening it will report why.
  }
  std::vector<std::string> searched;
  for (const fs::path& folder : search_folders()) {
    for (const std::string& name : {library + (file_name ? "" : ".so"), "lib" + library + ".so"}) {
      if (fs::is_regular_file(folder / name, error)) return fs::canonical(folder / name);
    }
    searched.push_back(folder);
  }
  fail(FRL_ERROR_NOT_FOUND, "cannot find the plugin ", quote(library), " in ", listed(searched),
       "; give its path, or add its folder to FERRULE_PLUGIN_PATH");
}

bool is_plugin_name(const std::string& name) {
  if (name.find_first_of("./") != std::string::npos) return false;
  try {
    find_library(name);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::optional<fs::path> find_first_party_plugin(const std::string& name) {
  const fs::path folder = first_party_folder(), path = folder / (name + ".so");
  std::error_code error;
  const bool exists = !folder.empty() && name.find('/') == std::string::npos && fs::is_regular_file(path, error);
  return exists ? std::optional(path) : std::nullopt;
}

Library::Identity Library::identify(const InputFile& file) {
  const struct stat& status = file.status();
  return {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size,
          status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

Library::Library(const fs::path& path, InputFile& file, const std::vector<const char*>& foreign_symbols)
    : identity_(identify(file)) {
  std::string bytes(file.size(), '\0');
  file.read(bytes.data());
  code_.size = examine(bytes, foreign_symbols);

  // The copy goes beside the original, so that dependencies are still found through $ORIGIN.
  std::optional<TemporaryFile> copy;
  if (access(path.parent_path().c_str(), W_OK) == 0) {
    const platform::FileAccess own{geteuid(), getegid(), S_IRUSR};
    copy.emplace(Destination{path, own}).write(bytes);
    copy->flush(false);
  }
  const std::string opened = copy ? copy->path().native() : name_of_build(path, file.status());
  errno = 0;
  handle_.reset(dlopen(opened.c_str(), RTLD_NOW | RTLD_LOCAL));
  ++loader_calls;
  if (!handle_) {
    const int32_t code = errno == ENOMEM ? FRL_ERROR_OUT_OF_MEMORY : FRL_ERROR_PLUGIN;
    const std::string reason = text_or_empty(dlerror());
    fail(code, reason.starts_with(opened + ": ") ? reason.substr(opened.size() + 2) : reason);
  }

  void* entry = dlsym(handle_.get(), kEntryPoint);
  for (size_t i = 0; entry == nullptr && i < foreign_symbols.size(); ++i) {
    entry = dlsym(handle_.get(), foreign_symbols[i]);
    foreign_symbol_ = i;
  }
  Dl_info info;
  if (entry == nullptr || dladdr(entry, &info) == 0) fail_as_no_plugin();
  code_.begin = reinterpret_cast<uintptr_t>(info.dli_fbase);
  if (!foreign_symbol_) descriptor_ = reinterpret_cast<decltype(&frl_plugin_init)>(entry)();
}

void Library::Closer::operator()(void* handle) const { ++loader_calls, dlclose(handle); }

}  // namespace frl
