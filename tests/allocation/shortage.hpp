/// Failing each allocation of some C calls in turn.
#pragma once

#include "fixture.hpp"
#include "heap.hpp"

namespace ferrule::test {

/// One trial. Of the allocations that the calls made through it ask for, one fails, and with `lasting` all later ones
/// of that call too.
class Shortage {
 public:
  Shortage(int64_t number, bool lasting) : left_(number), lasting_(lasting) {}

  int64_t left() const { return left_; }

  /// Makes a call, which may succeed, or else must say that memory ran out. Returns whether it succeeded.
  template <class Function, class... Args>
  bool attempt(Function function, Args... args) {
    const int64_t start = heap::allocations();
    if (!has_struck()) heap::refuse(start + left_, lasting_ ? INT64_MAX : start + left_ + 1);
    frl_error* const raw = function(args...);
    heap::refuse(0, 0);
    const bool was_spared = has_struck() || (left_ -= heap::allocations() - start) >= 0;
    if (was_spared || frl_error_code(raw) != FRL_ERROR_OUT_OF_MEMORY) return check(raw), true;
    return frl_error_release(raw), false;
  }

  /// The same, but a call that fails is made again, and must then work.
  template <class Function, class... Args>
  void call(Function function, Args... args) {
    if (!attempt(function, args...)) check(function(args...));
  }

  /// For a function whose last parameter gets a new handle.
  template <class Wrapper, class Function, class... Args>
  Wrapper make(Function function, Args... args) {
    decltype(Wrapper().get()) raw = nullptr;
    call(function, args..., &raw);
    return Wrapper::adopt(raw);
  }

  std::vector<Array> run(const CachedOp& op, const std::vector<Array>& inputs, frl_run_options options = {}) {
    options.struct_size = sizeof options;
    std::vector<Array> outputs(op.graph().info().output_count);
    detail::run_with_arrays(inputs, outputs, [&](frl_array** given, frl_array** results) {
      return call(frl_cached_op_run, op.get(), &options, given, inputs.size(), results, outputs.size()), nullptr;
    });
    return outputs;
  }

 private:
  bool has_struck() const { return left_ < 0; }

  int64_t left_;
  bool lasting_;
};

/// Runs `trial` for each allocation that it has, with a passing shortage and with a lasting one. It must release all
/// that it makes, and throw if a result is wrong. Beyond `most` allocations, it takes so many at even steps,
/// unless FERRULE_EVERY_ALLOCATION is set.
inline void fail_each_allocation(int64_t most, const std::function<void(Shortage&)>& trial) {
  Shortage none(INT32_MAX, false);
  trial(none);
  const int64_t count = INT32_MAX - none.left();
  const int64_t step = std::getenv("FERRULE_EVERY_ALLOCATION") != nullptr ? 1 : (count - 1) / most + 1;
  ASSERT_GT(count, 0);
  for (int64_t number = 0; number < count; number += step) {
    for (const bool lasting : {false, true}) {
      const auto leaks = [&] {
        const int64_t before = heap::live_blocks();
        Shortage shortage(number, lasting);
        trial(shortage);
        return heap::live_blocks() > before;
      };
      try {
        // What is allocated on the first uses and kept, as by the dynamic loader, does not come each time.
        for (int repeats = 0; leaks();) require(++repeats < 4, "it leaks");
      } catch (const Error& error) {
        FAIL() << "when allocation " << number << (lasting ? " and all later ones fail: " : " fails: ") << error.what();
      }
    }
  }
  static int64_t total = 0;
  testing::Test::RecordProperty("allocations_so_far", total += (count - 1) / step + 1);
}

inline void fail_each_allocation(const std::function<void(Shortage&)>& trial) {
  fail_each_allocation(INT64_MAX, trial);
}

}  // namespace ferrule::test
