/// Two emulated GPUs, which punish every liberty: the host faults on their memory, queued work runs as late as it may,
/// and a block is unmapped as early as it may be.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace emulator {

constexpr int kDevices = 2;

struct Failure {
  CUresult status;
  std::string reason;
};

inline void require(bool condition, const char* reason, CUresult status = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Failure{status, reason};
}

using Work = std::function<void()>;

struct Queue {
  std::deque<Work> work;
  int64_t done = 0;
};

/// A place in a queue.
struct Mark {
  std::shared_ptr<Queue> queue;
  int64_t position = 0;
};

struct Stream {
  Mark end() const { return {queue, queue->done + std::ssize(queue->work)}; }

  int device = 0;
  bool follows_legacy = false;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::optional<std::vector<Work>> capture;
};

/// Every function needs `mutex`, which `call` takes.
class Machine {
 public:
  /// The device of the thread's current context.
  static int current();
  static std::vector<int>& context_stack();
  /// For calls that a thread may not make while it captures.
  static void forbid_in_capture();
  static inline thread_local bool is_capturing = false;

  CUstream create_stream(bool follows_legacy);
  void destroy_stream(CUstream handle);
  /// It must exist, and be the current device's.
  Stream& stream(CUstream handle);
  void enqueue(CUstream handle, Work work);
  /// A mark behind all the work of the current device. It is refused while any of its streams is being captured.
  Mark end_of_all_work();
  /// Runs the work before `mark`.
  void reach(const Mark& mark);

  void* allocate(size_t size);
  void free(void* memory);
  /// Fails unless these bytes are in one block of the current device.
  void require_on_device(const void* first, size_t size) const;

  std::recursive_mutex mutex;
  std::map<void*, size_t> pinned;
  std::map<std::string, int64_t> counts;  ///< Of calls, by name, for tests.

 private:
  struct Block {
    int device;
    size_t size;
    char* pages;
    size_t page_bytes;
  };
  void protect(int access) const;

  std::map<CUstream, std::unique_ptr<Stream>> streams_;
  Stream legacy_[kDevices] = {{0}, {1}};
  std::map<const char*, Block> blocks_;
  size_t in_use_ = 0;
  bool running_ = false;
};

Machine& machine();

/// Runs the body of an entry point, and prints what it refuses.
CUresult call(const char* name, const Work& body);

/// A library's own function, which one of the emulator's hides.
#define EMULATOR_REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

}  // namespace emulator
