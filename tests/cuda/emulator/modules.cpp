// Kernels that are compiled at run time. The real NVRTC compiles each for sm_90, but the image that the plugin gets is
// a shared library from the host's compiler, made of the same source.
#include <nvrtc.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "machine.hpp"
#include "threads.hpp"

using namespace emulator;

struct CUmod_st {
  int device;
  std::shared_ptr<void> library;
};

namespace {

std::map<nvrtcProgram, std::string> sources, images;

class TemporaryFolder {
 public:
  TemporaryFolder() { require(mkdtemp(path_.data()) != nullptr, "cannot make a temporary folder"); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  std::string operator/(const char* name) const { return path_ + "/" + name; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "ferrule-emulator-XXXXXX";
};

/// A misaligned access, an index beyond a fixed array and a signed overflow all trap.
std::string compile_for_host(const std::string& source) {
  const TemporaryFolder folder;
  std::ofstream(folder / "kernel.cpp") << "#include \"intrinsics.cuh\"\nnamespace kernel {\n"
                                       << source << "\n}\nEMULATOR_ENTRY(kernel::run)\n";
  Dl_info self;
  dladdr(&sources, &self);
  const std::string command = "'" HOST_COMPILER "' -I'" EMULATOR_SOURCES
                              "' -std=c++17 -O0 -w -pipe -fPIC -shared -nostartfiles -nostdlib++ "
                              "-fno-exceptions -fno-gnu-unique -fno-semantic-interposition -fno-strict-aliasing "
                              "-fsanitize-undefined-trap-on-error "
                              "-fsanitize=alignment,bounds,signed-integer-overflow,integer-divide-by-zero '" +
                              folder / "kernel.cpp" + "' '" + self.dli_fname + "' -lm -o '" + folder / "kernel.so" +
                              "'";
  // NOLINTNEXTLINE(bugprone-command-processor): the paths are the test's own.
  require(std::system(command.c_str()) == 0, "the host's compiler refuses the kernel");
  std::ostringstream bytes;
  bytes << std::ifstream(folder / "kernel.so", std::ios::binary).rdbuf();
  return std::to_string(bytes.view().size()) + " " + bytes.str();
}

template <class T>
T symbol(const CUmod_st& module, const char* name) {
  return reinterpret_cast<T>(dlsym(module.library.get(), name));
}

}  // namespace

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int count,
                               const char* const* headers, const char* const* names) {
  const nvrtcResult result = EMULATOR_REAL(nvrtcCreateProgram)(program, source, name, count, headers, names);
  call(__func__, [&] { sources[*program] = source; });
  return result;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  if (EMULATOR_REAL(nvrtcGetCUBINSize)(program, size) != NVRTC_SUCCESS || *size == 0)
    return NVRTC_ERROR_INVALID_PROGRAM;
  const CUresult status =
      call(__func__, [&] { *size = (images[program] = compile_for_host(sources.at(program))).size(); });
  return status == CUDA_SUCCESS ? NVRTC_SUCCESS : NVRTC_ERROR_INTERNAL_ERROR;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  call(__func__, [&] { images.extract(program).mapped().copy(image, std::string::npos); });
  return NVRTC_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call(__func__, [&] {
    Machine::forbid_in_capture();
    char* space = nullptr;
    const long size = std::strtol(static_cast<const char*>(image), &space, 10);
    const TemporaryFolder folder;
    std::ofstream(folder / "kernel.so", std::ios::binary).write(space + 1, size);
    void* library = dlopen((folder / "kernel.so").c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw Failure{CUDA_ERROR_INVALID_IMAGE, dlerror()};
    *module = new CUmod_st{Machine::current(), {library, dlclose}};
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call(__func__, [&] {
    require(module->device == Machine::current(), "the module is another device's");
    delete module;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = reinterpret_cast<CUfunction>(module);
  return symbol<void*>(*module, name) != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  return call(__func__, [&] {
    const auto& module = *reinterpret_cast<CUmodule>(function);
    require(module.device == Machine::current(), "the kernel is another device's", CUDA_ERROR_INVALID_HANDLE);
    // NOLINTBEGIN(performance-no-int-to-ptr)
    require(parameters == nullptr && shared_bytes == 0 && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER &&
                extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == CU_LAUNCH_PARAM_END,
            "only packed arguments are emulated");
    // NOLINTEND(performance-no-int-to-ptr)
    const size_t size = *static_cast<size_t*>(extra[3]);
    require(std::cmp_equal(size, *symbol<int*>(module, "argument_bytes")) && size <= 4096,
            "the kernel takes other arguments");
    require(block_x * block_y <= 512, "the block is beyond the kernel's bounds", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    auto* const* pointers = static_cast<void**>(extra[1]);
    for (int i = 0; i < *symbol<int*>(module, "pointer_count"); ++i) {
      // The host gives an empty array the address of a static.
      if (Dl_info owner; pointers[i] != nullptr && dladdr(pointers[i], &owner) == 0)
        machine().require_on_device(pointers[i], 0);
    }
    void* copy = std::memcpy(std::malloc(size), extra[1], size);
    const int status = launch(stream, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                              symbol<void (*)(const void*)>(module, "run_thread"), copy, std::free);
    require(status == CUDA_SUCCESS, "", static_cast<CUresult>(status));
  });
}
