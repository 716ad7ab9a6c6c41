/// Whether a kernel is safe with several callers, and with several workers.
#include <future>
#include <latch>

#include "check/trial.hpp"

namespace ferrule::cli {

void check_concurrency(const Trial& trial) {
  constexpr int kCallers = 4;
  constexpr int kCalls = 16;
  trial.need_repeatable();
  const Arrays inputs[] = {trial.inputs(), trial.other_inputs()};
  const Arrays expected[] = {trial.outputs(), trial.program().run(inputs[1])};

  CompileOptions options = trial.compile_options();
  options.threads = 3;
  const Program program = trial.program(kConcrete, options);
  trial.expect_as_before("on three threads", program.run(trial.inputs()));

  // Callers use different data, because memory that is wrongly shared would otherwise still hold the right values.
  std::latch ready(kCallers);
  std::vector<std::future<void>> callers;
  callers.reserve(kCallers);
  for (int caller = 0; caller < kCallers; ++caller) {
    callers.push_back(std::async(std::launch::async, [&, caller] {
      ready.arrive_and_wait();
      for (int call = 0; call < kCalls; ++call) {
        const int which = (caller + call) % 2;
        trial.expect_equal("while other threads call it", program.run(inputs[which]), expected[which],
                           trial.rounding());
      }
    }));
  }
  for (std::future<void>& caller : callers) caller.get();
}

void check_tasks(const Trial& trial) {
  constexpr int kRaces = 6;
  // An example is too small to be shared out among workers.
  const Trial large = trial.enlarged();
  large.need_repeatable();
  CompileOptions options = trial.compile_options();
  options.threads = 3;
  const Program program = large.program(kConcreteData, options);
  // Workers may split a long sum in another way, while a race changes far more than the last digits.
  const Tolerance tolerance{std::max(large.rounding().relative, 1e-2)};
  const std::string when = large.inputs().empty() ? "" : concat("with ", large.inputs()[0].type(), ", ");
  try {
    large.expect_equal(when + "when three workers take turns",
                       program.run(large.inputs(), {.flags = FRL_RUN_CHECK_TASKS}), large.outputs(), tolerance);
  } catch (const Error& error) {
    throw Finding(when + error.what());
  }
  for (int race = 0; race < kRaces; ++race)
    large.expect_equal(when + "on three threads", program.run(large.inputs()), large.outputs(), tolerance);
}

}  // namespace ferrule::cli
