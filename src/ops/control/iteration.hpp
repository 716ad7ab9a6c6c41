/// What Loop and Scan share: a body that is run again and again, on values that it carries from one run to the next.
#pragma once

#include <mutex>

#include "containers/collector.hpp"
#include "containers/types.hpp"
#include "control/subgraphs.hpp"

namespace ferrule::ops {

/// The positions of the loop-carried values. The node's inputs match the body's. Its outputs match the body's last
/// outputs: first the carried values, and then the outputs that are stacked over all iterations.
struct BodyLayout {
  int64_t first_input = 0;   ///< The first carried value among the inputs.
  int64_t first_output = 0;  ///< The first carried value among the body's outputs.
  int64_t carried = 0;
};

/// Returns the types that the carried values have in every iteration, followed by the item type of each stacked output.
/// `inputs` are the types in the first iteration, without the captures.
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
    Traversal way;          ///< The axis and direction of a stacked output.
    Ints dims_if_empty{0};  ///< The shape of a stacked output after zero iterations.
    bool steady = false;    ///< Whether the output is a dense numeric array with the same shape in every iteration.
    bool placed = false;    ///< Whether the plan allocates the stacked output, so that items are written directly.
  };

  /// `ways` gives the axis and direction of each stacked output. Outputs beyond its end go forwards along axis 0.
  Body(const Prepare& prepare, const BodyLayout& layout, const std::vector<Traversal>& ways);

  frl_subgraph* subgraph;
  std::vector<Output> outputs;  ///< There is one entry for each output of the body.
};

/// Runs the iterations of one call at a time. Results alternate between two sets of buffers, so each iteration feeds
/// the next without a copy. The buffers of `steady` outputs are reused by later calls.
class Iterations {
 public:
  explicit Iterations(const Body& body);

  /// Starts a call, with the node's inputs as the body's first inputs.
  void begin(const Call& call);
  /// The view is read by each later `step`.
  void set_input(int64_t index, const frl_view* view) { inputs_[index] = view; }
  /// This overload copies the view, and keeps `owner`, if there is one, alive.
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

/// A body, and a pool of idle `Iterations` for calls to reuse.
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
  // This is only ever try-locked, because after a fork the thread that holds it may no longer exist.
  std::mutex mutex_;
  std::vector<std::unique_ptr<Iterations>> idle_;
};

}  // namespace ferrule::ops
