/// An open device, with its streams and events.
#pragma once

#include <functional>

#include "core/memory.hpp"
#include "core/view.hpp"
#include "graph/plugin.hpp"

namespace frl {

class Device final : public Memory {
 public:
  /// A stream, an event or a recording. It must not outlive its device.
  using Handle = std::unique_ptr<void, std::function<void(void*)>>;

  Device(const DeviceEntry& entry, int32_t index);
  ~Device() override;

  void* allocate(int64_t size) override;
  void deallocate(void* memory, int64_t size) noexcept override;
  DLDevice location() const override { return {static_cast<DLDeviceType>(table_.device_type), index_}; }

  const DeviceEntry& entry() const { return entry_; }
  /// Such as "cuda:0".
  const std::string& name() const { return name_; }
  void* handle() const { return handle_; }
  bool holds(const View& view) const { return view.device_type == table_.device_type && view.device_id == index_; }

  bool is_aligned(const void* address) const {
    return (reinterpret_cast<uintptr_t>(address) & (table_.alignment - 1)) == 0;
  }

  Handle create_stream() const;
  Handle create_event() const;
  void synchronize(void* stream) const { call(table_.synchronize, stream); }
  void record(void* event, void* stream) const { call(table_.record_event, event, stream); }
  void wait(void* event, void* stream) const { call(table_.wait_event, event, stream); }

  /// Runs `body`, which may prepare kernels and run them on `stream`.
  template <class Body>
  void use(void* stream, Body body) const {
    if (table_.enter == nullptr) return body();
    call(table_.enter, stream);
    run_then(body, [&] { call(table_.leave, stream); });
  }

  bool can_record() const { return table_.record != nullptr; }
  /// Records the work that `queue(stream)` enqueues, without running it, for a later `replay`.
  Handle record_work(std::function<void(void*)> queue) const;
  void replay(void* recording, void* stream) const { call(table_.replay, recording, stream); }

  /// Copies between two contiguous views of one type, at least one of them on this device, in the stream's order.
  void copy(const View& from, const View& to, void* stream) const;
  /// Like `copy`, but returns only when the copy is complete.
  void copy_now(const View& from, const View& to) const;

 private:
  template <class Function, class... Args>
  void call(Function function, Args... args) const {
    within([&] { return "device " + name_; }, [&] { check(function(handle_, args...)); });
  }

  std::shared_ptr<const void> plugin_;
  const DeviceEntry& entry_;
  const frl_device_v1& table_;
  int32_t index_;
  std::string name_;
  void* handle_ = nullptr;
};

/// Copies between two plain views of one type, each in host memory or on `device`.
inline void transfer(const View& from, const View& to, const Device* device, void* stream) {
  if (on_host(from) && on_host(to)) return copy_elements(from, to);
  device->copy(from, to, stream);
}

}  // namespace frl
