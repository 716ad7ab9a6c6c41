/// Running a frame's steps on a device: by replaying a recording of them, where that is safe and pays.
#pragma once

#include "runtime/plan/plan.hpp"

namespace frl {

class Frame;

/// A recording holds addresses. It uses the caller's arrays for as long as they stay where they are. One that has moved
/// is from then on copied to or from a place of the frame's, so a caller with ever new arrays causes no new recordings.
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
    // By link, those of the inputs first: where the caller's array was, and whether that has ever changed.
    std::vector<void*> given;
    std::vector<bool> moves;
    std::vector<void*> recorded;  // The addresses that the recording holds.
    Device::Handle recording;
  };

  History& history_of(const Frame& frame);
  /// Notes where the caller's arrays are. Returns whether to replay.
  static bool observe(const Frame& frame, History& history);
  /// Links the frame's own places instead of arrays that are misaligned, or that move if there is a `history`.
  void redirect(Frame& frame, const History* history);
  /// Returns whether there is a recording for the present addresses.
  bool record(Frame& frame, History& history);

  std::vector<History> histories_;
  std::vector<Buffer> places_;  // By input.
  std::vector<void*> addresses_;
};

}  // namespace frl
