/// Running a frame's steps on a device by replaying a recording, such as a CUDA graph, where that is safe and faster.
#pragma once

#include "runtime/plan/plan.hpp"

namespace frl {

class Frame;

/// A recording holds fixed addresses. It uses the caller's arrays directly while their addresses stay the same. Once an
/// address has changed, that array is always copied through a buffer of the frame's, so a caller that passes new arrays
/// on every call does not cause a new recording each time.
class Replayer {
 public:
  /// Runs the steps of the frame's plan, whose inputs and outputs are linked.
  void run(Frame& frame);

 private:
  /// The calls of one plan in this frame.
  struct History {
    std::weak_ptr<const Plan> plan;
    bool recordable = false, has_run = false;
    std::vector<size_t> uploads;  // The steps that copy an input from the host. They run before the recording.
    // For each link, inputs first: the address of the caller's array in the last call, and whether it has ever changed.
    std::vector<void*> given;
    std::vector<bool> moves;
    std::vector<void*> recorded;  // The addresses that the recording holds.
    Device::Handle recording;
  };

  History& history_of(const Frame& frame);
  /// Notes where the caller's arrays are. Returns whether to replay.
  static bool observe(const Frame& frame, History& history);
  /// Substitutes the frame's own buffers for arrays that are misaligned or, with a `history`, whose addresses change.
  void redirect(Frame& frame, const History* history);
  /// Records the steps, unless the recording already holds the current addresses. Returns false if recording fails.
  bool record(Frame& frame, History& history);

  std::vector<History> histories_;
  std::vector<Buffer> input_buffers_;  // By input.
  std::vector<void*> addresses_;
};

}  // namespace frl
