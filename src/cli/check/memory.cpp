/// Whether a kernel writes all that it should, and nothing else.
#include "check/trial.hpp"

namespace ferrule::cli {
namespace {

/// One run in which the plain inputs and outputs lie between guard bands.
class GuardedRun {
 public:
  /// `round` selects the fill byte for the outputs and the host's memory. The inputs' guard bands get the other byte,
  /// so that a kernel that copies past the end is noticed.
  GuardedRun(const Trial& trial, int round, bool bind_outputs) {
    const auto guard = [&](const Array& model, bool is_input, const std::string& label) {
      if (!is_plain(model)) return is_input && model ? model.copy(trial.context()) : Array();
      const uint8_t fill = kFills[is_input ? 1 - round : round];
      guarded_.emplace_back(label, GuardedArray(trial.context(), trial.args().device, model, is_input, fill));
      return guarded_.back().second.array();
    };
    for (const Array& input : trial.inputs()) inputs_.push_back(guard(input, true, trial.input_label(inputs_.size())));
    for (const Array& output : bind_outputs ? trial.outputs() : Arrays()) {
      outputs_.push_back(guard(output, false, trial.output_label(outputs_.size())));
    }
    trial.sandbox().fill_with(kFills[round]);
    const std::unique_ptr<Sandbox, void (*)(Sandbox*)> restore(&trial.sandbox(),
                                                               [](Sandbox* box) { box->fill_with(kFills[0]); });
    outputs_ = trial.program().run_on(inputs_, outputs_);
  }

  const Arrays& inputs() const { return inputs_; }
  const Arrays& outputs() const { return outputs_; }

  void expect_bands_intact() const {
    for (const auto& [label, array] : guarded_) {
      if (const auto where = array.damage()) throw Finding(concat("the kernel wrote ", *where, " of ", label));
    }
  }

 private:
  std::vector<std::pair<std::string, GuardedArray>> guarded_;
  Arrays inputs_;
  Arrays outputs_;
};

/// Describes the elements that still hold the fill after both runs, if there are any.
std::optional<std::string> find_unwritten(const Array& first, const Array& second) {
  if (!is_plain(first) || dims_of(first) != dims_of(second) || bits_of(first.dtype()) < 8) return std::nullopt;
  const int64_t width = bytes_of(first.dtype());
  const auto holds = [&](const Array& array, int64_t element, uint8_t fill) {
    const uint8_t* bytes = array.data<const uint8_t>() + element * width;
    return std::count(bytes, bytes + width, fill) == width;
  };
  int64_t earliest = 0, count = 0;
  for (int64_t i = 0; i < first.size(); ++i) {
    if (holds(first, i, kFills[0]) && holds(second, i, kFills[1]) && count++ == 0) earliest = i;
  }
  if (count == 0) return std::nullopt;
  return concat(count, " of ", first.size(), " elements unwritten, the first at ", position(first, earliest));
}

}  // namespace

void check_inputs_unchanged(const Trial& trial) {
  const GuardedRun run(trial, 0, false);
  for (size_t i = 0; i < trial.inputs().size(); ++i) {
    if (!trial.inputs()[i]) continue;
    if (const auto found = difference(trial.context(), on_host(trial.context(), run.inputs()[i]), trial.inputs()[i])) {
      throw Finding(concat("the kernel changed ", trial.input_label(i), ", which now ", *found));
    }
  }
}

void check_outputs_written(const Trial& trial) {
  // Both ways are needed: outputs that the host allocates are pre-filled only in host memory, and preallocated outputs
  // work only if their size is the same on every run.
  for (const bool bound : {false, true}) {
    const GuardedRun first(trial, 0, bound);
    const GuardedRun second(trial, 1, bound);
    for (size_t i = 0; i < trial.outputs().size(); ++i) {
      if (const auto found = find_unwritten(first.outputs()[i], second.outputs()[i])) {
        throw Finding(concat(trial.output_label(i), " has ", *found));
      }
    }
    trial.need_repeatable();
    trial.expect_equal("the result depends on memory that the kernel has not written: with other bytes there",
                       second.outputs(), first.outputs(), trial.rounding());
  }
}

void check_bounds(const Trial& trial) {
  for (const int round : {0, 1}) GuardedRun(trial, round, true).expect_bands_intact();
  if (const auto where = trial.sandbox().take_damage()) {
    throw Finding(concat("the kernel wrote ", *where, " that holds its scratch, its packed weights or an output"));
  }
}

}  // namespace ferrule::cli
