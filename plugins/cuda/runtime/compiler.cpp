#include "runtime/compiler.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "runtime/libraries.hpp"

#include "platform/system.hpp"

namespace ferrule::cuda {
namespace {

namespace fs = std::filesystem;

std::string digest(const std::string& bytes) { return concat(std::hash<std::string>()(bytes)); }

/// A disk cache entry, holding its whole key, the compiled image and the image's digest. Any failure is a cache miss.
class CacheFile {
 public:
  explicit CacheFile(std::string key) : key_(std::move(key)), folder_(find_folder()), path_(folder_ / digest(key_)) {}

  /// Empty if there is none.
  std::string read() const {
    std::ostringstream stream;
    if (!folder_.empty()) stream << std::ifstream(path_, std::ios::binary).rdbuf();
    const std::string bytes = stream.str();
    const size_t end = bytes.rfind('\n');
    if (!bytes.starts_with(key_) || end < key_.size() || end == std::string::npos) return {};
    std::string image = bytes.substr(key_.size(), end - key_.size());
    return bytes.substr(end + 1) == digest(image) ? image : "";
  }

  void write(const std::string& image) const {
    if (folder_.empty()) return;
    std::error_code ignored;
    fs::create_directories(folder_, ignored);
    const std::string temporary = concat(path_.native(), ".", platform::thread_id());
    std::ofstream(temporary, std::ios::binary) << key_ << image << '\n' << digest(image);
    fs::rename(temporary, path_, ignored);
  }

 private:
  static fs::path find_folder() {
    if (const char* chosen = std::getenv("FERRULE_CUDA_CACHE")) return chosen;
    if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches && *caches) return fs::path(caches) / "ferrule/cuda";
    const char* home = std::getenv("HOME");
    return home != nullptr ? fs::path(home) / ".cache/ferrule/cuda" : fs::path();
  }

  std::string key_;
  fs::path folder_, path_;
};

/// Returns the newest architecture that NVRTC supports and that is not newer than `architecture`.
int known_architecture(int architecture) {
  int count = 0;
  nvrtc().nvrtcGetNumSupportedArchs(&count);
  std::vector<int> known(count);
  nvrtc().nvrtcGetSupportedArchs(known.data());
  std::erase_if(known, [&](int other) { return other > architecture; });
  if (known.empty())
    throw Error(FRL_ERROR_UNSUPPORTED, concat("the GPU, sm_", architecture, ", is too old for this NVRTC"));
  return std::ranges::max(known);
}

template <class Size, class Read>
std::string fetch(nvrtcProgram program, const Size& size_of, const Read& read) {
  size_t size = 0;
  size_of(program, &size);
  std::string bytes(size, '\0');
  read(program, bytes.data());
  return bytes;
}

/// Machine code, or for a GPU that is newer than NVRTC, PTX for the driver to finish.
std::string run_nvrtc(const std::string& source, int architecture) {
  const Nvrtc& rtc = nvrtc();
  const int known = known_architecture(architecture);
  const std::string target = concat("--gpu-architecture=", known == architecture ? "sm_" : "compute_", known);
  const char* const options[] = {target.c_str(), "--std=c++17", "--device-as-default-execution-space"};

  nvrtcProgram program = nullptr;
  rtc.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const Owned<nvrtcProgram*, nvrtcResult> owner(&program, {&rtc.nvrtcDestroyProgram});
  if (!rtc.nvrtcCompileProgram.succeeds_unless(NVRTC_ERROR_COMPILATION, program, std::ssize(options), options)) {
    const std::string log = fetch(program, rtc.nvrtcGetProgramLogSize, rtc.nvrtcGetProgramLog);
    throw Error(FRL_ERROR_PLUGIN, "NVRTC cannot compile its kernel:\n" + log);
  }
  return known == architecture ? fetch(program, rtc.nvrtcGetCUBINSize, rtc.nvrtcGetCUBIN)
                               : fetch(program, rtc.nvrtcGetPTXSize, rtc.nvrtcGetPTX);
}

}  // namespace

std::string kernel_file(const std::string& name) {
  static const std::map<std::string_view, const char*> files{
#include "kernels.inc"
  };
  return files.at(name);
}

std::string compile_kernel(const std::string& source, int architecture) {
  const std::string whole = kernel_file("arguments.hpp") + kernel_file("prelude.cuh") + source;
  int major = 0, minor = 0;
  nvrtc().nvrtcVersion(&major, &minor);
  const CacheFile file(
      concat("// NVRTC ", major, ".", minor, " sm_", architecture, " ", Library::stand_in(), whole, "\n// Image\n"));
  std::string image = file.read();
  if (image.empty()) file.write(image = run_nvrtc(whole, architecture));
  return image;
}

}  // namespace ferrule::cuda
