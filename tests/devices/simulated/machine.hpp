/// A device that punishes every liberty: its addresses fault in the host, and queued work runs as late as it may.
#pragma once

#include <deque>
#include <ferrule/plugin.hpp>
#include <list>
#include <map>
#include <mutex>

namespace sim {

constexpr int64_t kAlignment = 16;

/// A stream's work, which may still be waited for after the stream is destroyed.
struct Queue {
  std::deque<std::function<void()>> work;
  int64_t done = 0;
};

class Machine;

struct Stream {
  Machine& machine;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
};

/// A place in a queue.
struct Event {
  std::shared_ptr<Queue> queue;
  int64_t position = 0;
};

class Machine {
 public:
  void* allocate(int64_t size);
  void deallocate(void* memory, int64_t size);

  /// Where `count` elements at a device address really are. Only for queued work.
  template <class T>
  T* resolve(const T* address, int64_t count) {
    return reinterpret_cast<T*>(resolve_bytes(address, count * sizeof(T)));
  }

  Stream* create_stream();
  void enqueue(const Stream& stream, std::function<void()> work);
  Event mark(const Stream& stream);
  /// Runs the work before `event`.
  void reach(const Event& event);

 private:
  std::byte* resolve_bytes(const void* address, int64_t size);

  std::recursive_mutex mutex_;
  std::map<const std::byte*, std::vector<std::byte>> blocks_;
  std::list<std::shared_ptr<Queue>> queues_;
};

}  // namespace sim
