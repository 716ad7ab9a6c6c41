/// The state handle.
#pragma once

#include "runtime/state/cached_op.hpp"

namespace frl {

class State : public RefCounted<State, Tag::state> {
 public:
  /// Marks a state, which may be null, as in use for a scope. Fails if the state is already in use.
  class Claim {
   public:
    explicit Claim(State* state) : state_(state) {
      if (state != nullptr && state->busy_.exchange(true, std::memory_order_acquire)) {
        invalid("the state is in use by another call; it serves one at a time");
      }
    }
    Claim(const Claim&) = delete;
    ~Claim() {
      if (state_ != nullptr) state_->busy_.store(false, std::memory_order_release);
    }

   private:
    State* state_;
  };

  explicit State(CachedOp& op) : op_(&op), parameters_(first_parameters()) {}

  void tie(const std::string& output, const std::string& input, const Array& initial);
  void reserve(const std::string& input, int64_t axis, int64_t capacity);
  Ref<Array> get(const std::string& name);
  void set(const std::string& name, const Array& array);
  void reset();
  Ref<State> clone();

  // The caller of these must hold a `Claim`.
  void check_owner(const CachedOp& op) const;
  OpStates& op_states() { return op_states_; }
  /// The values of the parameters that the graph updates, on the op's device.
  std::span<const Ref<Array>> parameters() const { return parameters_; }
  /// Returns null unless the graph updates a parameter of this name.
  Ref<Array>* parameter(const std::string& name);
  /// Null if the input is not tied.
  const Array* tied_input(size_t index) const;
  /// Whether a call with these inputs can read all KV caches in place, and so use a plan for all lengths.
  bool can_grow(std::span<frl_array* const> inputs) const;
  /// Sets the frame's `growth` for such a call. The frame's inputs must be set already.
  void set_growth(Frame& frame);
  /// Stores the tied outputs of a frame that has just run. Outputs that go into KV caches are removed from the frame.
  void store_tied_outputs(Frame& frame);

 private:
  struct Tie {
    size_t output;
    size_t input;
    Ref<Array> initial;
    Ref<Array> current;          // Null until a run has given it. Never shared, as runs write into it.
    std::optional<Cache> cache;  // Used instead of `current` once `reserve` has been called.

    const Array& value() const { return cache ? cache->contents() : current ? *current : *initial; }
  };

  Ref<Array> duplicate(const Array& array) const;
  Ref<Array> on_device(const Array& array) const;
  std::vector<Ref<Array>> first_parameters() const;
  bool has_caches() const {
    return std::ranges::any_of(ties_, [](const Tie& tie) { return tie.cache.has_value(); });
  }
  Tie& tie_for(const std::string& input);
  void check_fits(const Value& input, const Array& array) const;

  Ref<CachedOp> op_;
  std::atomic<bool> busy_{false};
  OpStates op_states_;
  std::vector<Ref<Array>> parameters_;
  std::vector<Tie> ties_;
  Growth growth_;                 // Of the last call that read caches in place.
  std::vector<Type> last_types_;  // Of the inputs of the last call, if there are caches.
};

}  // namespace frl
