#include "runtime/execute/executable.hpp"
#include "runtime/plan/execution.hpp"

namespace frl {

std::shared_ptr<Executable> make_executable(Program& program, Segment segment) {
  return std::make_shared<Executable>(program, std::move(segment));
}

const Segment& segment_of(const Executable& executable) { return executable.segment; }

frl_error* run_copy(void* /*unused*/, const frl_call* raw) {
  const Call& call = Call::of(raw);
  return guard([&] { call.frame->transfer(*call.inputs[0], *call.outputs[0]); });
}

frl_error* run_subgraph(void* executable, const frl_call* raw) {
  const Call& call = Call::of(raw);
  return guard([&] {
    call.call_subgraph(*static_cast<Executable*>(executable), std::span(call.inputs, call.input_count), nullptr,
                       call.output_count);
  });
}

int64_t cache_length(const frl_call* call) { return Call::of(call).frame->growth->length; }

}  // namespace frl
