#include "runtime/context/device.hpp"

namespace frl {

Device::Device(const DeviceEntry& entry, int32_t index)
    : entry_(entry), table_(entry.desc), index_(index), name_(concat(entry.desc.name, ":", index)) {
  plugin_ = entry.plugin.hold("the open device " + name_ + ", which an array or a cached op uses");
  within([&] { return "cannot open the device " + name_; },
         [&] { check(table_.open(entry.user_data.get(), index, &handle_)); });
}

Device::~Device() { table_.close(handle_); }

void* Device::allocate(int64_t size) {
  void* memory = nullptr;
  call(table_.allocate, size, &memory);
  return memory;
}

void Device::deallocate(void* memory, int64_t size) noexcept { table_.deallocate(handle_, memory, size); }

Device::Handle Device::create_stream() const {
  Handle stream(nullptr, [this](void* raw) { table_.destroy_stream(handle_, raw); });
  void* raw = nullptr;
  call(table_.create_stream, &raw);
  stream.reset(raw);
  return stream;
}

Device::Handle Device::create_event() const {
  Handle event(nullptr, [this](void* raw) { table_.destroy_event(handle_, raw); });
  void* raw = nullptr;
  call(table_.create_event, &raw);
  event.reset(raw);
  return event;
}

Device::Handle Device::record_work(std::function<void(void*)> queue) const {
  Handle recording(nullptr, [this](void* raw) { table_.destroy_recording(handle_, raw); });
  const frl_queue_fn relay = [](void* queue, void* stream) {
    return guard([&] { (*static_cast<std::function<void(void*)>*>(queue))(stream); });
  };
  void* raw = nullptr;
  call(table_.record, relay, &queue, &raw);
  recording.reset(raw);
  return recording;
}

void Device::copy(const View& from, const View& to, void* stream) const {
  if (from.strides != nullptr || to.strides != nullptr) invalid("an array on a device must be contiguous");
  if (from.element_count == 0) return;
  const int32_t direction = on_host(from) ? FRL_COPY_TO_DEVICE
                            : on_host(to) ? FRL_COPY_TO_HOST
                                          : FRL_COPY_WITHIN_DEVICE;
  call(table_.copy, stream, direction, to.data, from.data, byte_size(from));
}

void Device::copy_now(const View& from, const View& to) const {
  const Handle stream = create_stream();
  copy(from, to, stream.get());
  synchronize(stream.get());
}

}  // namespace frl
