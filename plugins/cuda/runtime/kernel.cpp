#include "runtime/kernel.hpp"

namespace ferrule::cuda {

void Kernel::reports(Node node, const std::string& problem) {
  const std::string name =
      node.name().empty() ? concat("for \"", node.output().name(), "\"") : concat("\"", node.name(), "\"");
  fault_code_ = gpu_->faults.code_for(concat("node ", name, " (", node.op(), "): ", problem));
}

void Kernel::operator()(const Call& call, std::span<const void* const> pointers) const {
  if (function_ == nullptr) return;
  i64 words[4096 / sizeof(i64)];  // Every GPU accepts 4096 bytes of kernel arguments.
  require(pointers.size() + fixed_.size() + 2 <= std::size(words), "the kernel has too many arguments");
  i64* end = std::ranges::transform(pointers, words, address).out;
  if (fault_code_ != 0) {
    *end++ = reinterpret_cast<i64>(gpu_->faults.word_of(stream_of(call)));
    *end++ = fault_code_;
  }
  end = std::ranges::copy(fixed_, end).out;
  size_t size = (end - words) * sizeof(i64);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, words, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  driver().cuLaunchKernel(function_, grid_.blocks, 1, 1, grid_.width, grid_.height, 1, 0, stream_of(call), nullptr,
                          extra);
}

}  // namespace ferrule::cuda
