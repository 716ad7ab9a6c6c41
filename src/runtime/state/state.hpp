/// The state handle.
#pragma once

#include "runtime/state/cached_op.hpp"

namespace frl {

class State : public RefCounted<State, Tag::state> {
 public:
  /// Marks a state, which may be null, as in use for a scope. It fails if it is already.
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

  // For a caller that has claimed it.
  void check_owner(const CachedOp& op) const;
  OpStates& op_states() { return op_states_; }
  /// Those that the graph updates, on the op's device.
  std::span<const Ref<Array>> parameters() const { return parameters_; }
  /// Null if the graph does not update one of this name.
  Ref<Array>* parameter(const std::string& name);
  /// Null if the input is not tied.
  const Array* tied_input(size_t index) const;
  /// Whether a call with these inputs can read all caches where they are.
  bool can_grow(std::span<frl_array* const> inputs) const;
  /// Readies a frame whose inputs are set for such a call.
  void grow_in(Frame& frame);
  /// Keeps the tied outputs of a frame that has just run. It takes those that are only for caches.
  void remember(Frame& frame);

 private:
  struct Tie {
    size_t output;
    size_t input;
    Ref<Array> initial;
    Ref<Array> current;          // Null until a run has given it. Never shared, as runs write into it.
    std::optional<Cache> cache;  // Stands in for `current`.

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
