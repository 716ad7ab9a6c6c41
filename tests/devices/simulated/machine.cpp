#include "machine.hpp"

#include <sys/mman.h>

#include <cstring>

namespace sim {

using namespace ferrule;

void* Machine::allocate(int64_t size) {
  if (size > int64_t{1} << 30) throw Error(FRL_ERROR_OUT_OF_MEMORY, "the device is out of memory");
  void* address = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  const std::scoped_lock lock(mutex_);
  blocks_[static_cast<std::byte*>(address)].assign(size, std::byte{0xFF});  // NaNs, until they are written.
  return address;
}

void Machine::deallocate(void* memory, int64_t size) {
  const std::scoped_lock lock(mutex_);
  for (const auto& queue : queues_) reach({queue, queue->done + std::ssize(queue->work)});
  std::erase_if(queues_, [](const auto& queue) { return queue.use_count() == 1; });
  blocks_.erase(static_cast<std::byte*>(memory));
  munmap(memory, size);
}

std::byte* Machine::resolve_bytes(const void* address, int64_t size) {
  if (size == 0) return nullptr;
  const auto* first = static_cast<const std::byte*>(address);
  auto block = blocks_.upper_bound(first);
  require(block != blocks_.begin(), "the address is not the device's");
  --block;
  require(first - block->first + size <= std::ssize(block->second), "the address is not the device's");
  return block->second.data() + (first - block->first);
}

Stream* Machine::create_stream() {
  const std::scoped_lock lock(mutex_);
  return new Stream{*this, queues_.emplace_back(std::make_shared<Queue>())};
}

void Machine::enqueue(const Stream& stream, std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  stream.queue->work.push_back(std::move(work));
}

Event Machine::mark(const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  return {stream.queue, stream.queue->done + std::ssize(stream.queue->work)};
}

void Machine::reach(const Event& event) {
  const std::scoped_lock lock(mutex_);
  while (event.queue && event.queue->done < event.position) {
    const std::function<void()> work = std::move(event.queue->work.front());
    event.queue->work.pop_front();
    ++event.queue->done;
    work();
  }
}

namespace {

Machine& machine(void* device) { return *static_cast<Machine*>(device); }
Stream& stream(void* handle) { return *static_cast<Stream*>(handle); }

void copy(Machine& on, Stream& queue, int32_t direction, char* target, const char* source, int64_t size) {
  if (direction == FRL_COPY_TO_DEVICE) {
    on.enqueue(queue, [=, &on, staged = std::string(source, size)] { staged.copy(on.resolve(target, size), size); });
  } else if (direction == FRL_COPY_WITHIN_DEVICE) {
    on.enqueue(queue, [=, &on] { std::memcpy(on.resolve(target, size), on.resolve(source, size), size); });
  } else {
    on.enqueue(queue, [=, &on] { std::memcpy(target, on.resolve(source, size), size); });
    on.reach(on.mark(queue));
  }
}

using Recording = decltype(Queue::work);

frl_error* record(void* device, frl_queue_fn queue, void* user_data, void** out) {
  return guard([&] {
    Stream recorder{machine(device)};
    check(queue(user_data, &recorder));
    require(recorder.queue->done == 0, "the stream was waited for while it was being recorded");
    *out = new Recording(std::move(recorder.queue->work));
  });
}

frl_error* replay(void* device, void* recording, void* queue) {
  return guard([&] {
    for (const auto& work : *static_cast<Recording*>(recording)) machine(device).enqueue(stream(queue), work);
  });
}

constexpr frl_device_v1 kDevice{
    .struct_size = sizeof kDevice,
    .name = "sim",
    .device_type = kDLExtDev,
    .open =
        [](void*, int32_t index, void** out) {
          return guard([&] {
            require(index < 2, "there are only 2 simulated devices");
            *out = new Machine;
          });
        },
    .close = ferrule::detail::destroy<Machine>,
    .allocate = [](void* device, int64_t size,
                   void** out) { return guard([&] { *out = machine(device).allocate(size); }); },
    .deallocate = [](void* device, void* memory, int64_t size) { machine(device).deallocate(memory, size); },
    .copy =
        [](void* device, void* queue, int32_t direction, void* target, const void* source, int64_t size) {
          return guard([&] {
            copy(machine(device), stream(queue), direction, static_cast<char*>(target),
                 static_cast<const char*>(source), size);
          });
        },
    .create_stream = [](void* device, void** out) { return guard([&] { *out = machine(device).create_stream(); }); },
    .destroy_stream = [](void*, void* queue) { delete &stream(queue); },
    .synchronize =
        [](void* device, void* queue) {
          return guard([&] { machine(device).reach(machine(device).mark(stream(queue))); });
        },
    .create_event = [](void*, void** out) { return guard([&] { *out = new Event; }); },
    .destroy_event = [](void*, void* event) { delete static_cast<Event*>(event); },
    .record_event =
        [](void* device, void* event, void* queue) {
          return guard([&] { *static_cast<Event*>(event) = machine(device).mark(stream(queue)); });
        },
    .wait_event =
        [](void* device, void* event, void* queue) {
          Machine& on = machine(device);
          return guard(
              [&] { on.enqueue(stream(queue), [&on, mark = *static_cast<Event*>(event)] { on.reach(mark); }); });
        },
    .alignment = kAlignment,
    .record = record,
    .replay = replay,
    .destroy_recording = [](void*, void* recording) { delete static_cast<Recording*>(recording); },
};

}  // namespace

FERRULE_PLUGIN(simulated, plugin) { plugin.offer(FRL_DEVICE_V1, &kDevice); }

}  // namespace sim
