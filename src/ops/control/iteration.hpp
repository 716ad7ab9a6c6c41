/// What Loop and Scan share: a body that is run again and again, on values that it carries from one run to the next.
#pragma once

#include <mutex>

#include "containers/collector.hpp"
#include "containers/types.hpp"
#include "control/subgraphs.hpp"

namespace ferrule::ops {

/// Where the values are. The node's inputs line up with the body's, and its outputs with the body's last ones: first
/// the carried values, then those of which every iteration's is kept, stacked.
struct BodyLayout {
  int64_t first_input = 0;   ///< The first carried value among the inputs.
  int64_t first_output = 0;  ///< The same among the body's outputs.
  int64_t carried = 0;
};

/// The types that the carried values have in any iteration, then those of one item of each stacked output. `inputs` are
/// those of the first iteration, without the captures.
std::vector<Type> infer_iterations(const Infer& infer, const BodyLayout& layout, std::vector<Type> inputs);

/// Calls `copy(offset in the array, offset in the item, bytes)` for each run of the item that iteration `step` has.
template <class Copy>
void for_each_run(View whole, Traversal way, int64_t step, Copy copy) {
  const int64_t length = whole.dims()[way.axis], index = way.reversed ? length - 1 - step : step;
  const int64_t run = bytes_of(whole.dtype(), product(whole.dims().subspan(way.axis + 1)));
  for (int64_t i = 0; i * length * run < whole.byte_size(); ++i) copy((i * length + index) * run, i * run, run);
}

/// What a plan knows of a body.
struct Body : BodyLayout {
  struct Output {
    DType dtype = DType::unknown;
    Kind kind = Kind::dense;
    Traversal way;          ///< For a stacked output.
    Ints dims_if_empty{0};  ///< The same, after no iterations.
    bool steady = false;    ///< Whether it is dense numbers, in the same shape on every iteration.
    bool placed = false;    ///< Whether its stack is planned, so that each item can go straight there.
  };

  /// `ways` are those of the stacked outputs; any beyond them go forwards along axis 0.
  Body(const Prepare& prepare, const BodyLayout& layout, const std::vector<Traversal>& ways);

  frl_subgraph* subgraph;
  std::vector<Output> outputs;  ///< The body's.
};

/// The iterations of one call at a time. Results alternate between two sets of buffers, so one feeds the next with no
/// copy. Those of steady outputs serve later calls too.
class Iterations {
 public:
  explicit Iterations(const Body& body);

  /// The inputs start as the node's.
  void begin(const Call& call);
  /// The view is read by each later `step`.
  void set_input(int64_t index, const frl_view* view) { inputs_[index] = view; }
  /// The same with a copy of the view, and with the array that it needs, if any.
  void set_input(int64_t index, const frl_view& view, Array owner);
  void step();
  /// One of the body's outputs in the latest step.
  View result(int64_t index) const { return &banks_[(count_ + 1) % 2][index].view; }
  /// Sets the node's outputs.
  void finish();

 private:
  struct Held {
    Array array;
    frl_view view{};
  };
  struct Stack {
    Ints item_dims;
    DType dtype;
    Collector items;
  };

  void keep(int64_t output, View item);
  Array take_stack(int64_t output);

  const Body& body_;
  const Call* call_ = nullptr;
  int64_t count_ = 0;
  std::vector<const frl_view*> inputs_;
  std::vector<frl_array*> outputs_;
  std::vector<Held> own_inputs_, banks_[2];
  std::vector<std::optional<Stack>> stacks_;  // By the node's output.
};

/// A body, and its `Iterations` that no call is using.
class Iterator {
 public:
  Iterator(const Prepare& prepare, const BodyLayout& layout, const std::vector<Traversal>& ways = {})
      : body_(prepare, layout, ways) {}

  /// `steps(Iterations&)` takes all of the call's steps.
  template <class Steps>
  void run(const Call& call, Steps steps) {
    std::unique_ptr<Iterations> iterations = take();
    iterations->begin(call);
    steps(*iterations);
    iterations->finish();
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) idle_.push_back(std::move(iterations));
  }

 private:
  std::unique_ptr<Iterations> take();

  const Body body_;
  std::mutex mutex_;  // Never waited for: in a forked child, its holder may be gone.
  std::vector<std::unique_ptr<Iterations>> idle_;
};

}  // namespace ferrule::ops
