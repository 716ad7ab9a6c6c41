#include "check/timing.hpp"

#include <chrono>
#include <cmath>

#include "check/subjects.hpp"

namespace ferrule::cli {
namespace {

/// A cached op with inputs, and with outputs to write into.
class Contender {
 public:
  Contender(CachedOp op, Arrays inputs) : op_(std::move(op)), inputs_(std::move(inputs)) {
    for (Array& input : inputs_) {
      if (is_plain(input)) input = input.copy(op_.graph().context(), op_.info().device);
    }
    for (const Array& output : op_.run(inputs_, kSeeded))
      outputs_.push_back(is_plain(output) ? output.copy(op_.graph().context(), op_.info().device) : Array());
  }

  /// Returns the mean time of one call, measured over a few milliseconds.
  double seconds() const {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    for (int64_t calls = 1;; ++calls) {
      Arrays outputs = outputs_;
      op_.run_into(inputs_, outputs, kSeeded);
      const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
      if (elapsed > 5e-3) return elapsed / static_cast<double>(calls);
    }
  }

 private:
  static constexpr frl_run_options kSeeded{.flags = FRL_RUN_SEEDED};

  CachedOp op_;
  Arrays inputs_, outputs_;
};

/// Times the two in alternation, so that a change in the machine's speed affects both equally.
std::string race(const Contender& own, const Contender& other, const char* other_name) {
  constexpr size_t kMostRounds = 21, kFewestRounds = 3;
  constexpr double kEnoughSeconds = 2;
  Floats times, other_times, ratios;
  for (double spent = 0; times.size() < (spent < kEnoughSeconds ? kMostRounds : kFewestRounds);) {
    spent += times.emplace_back(own.seconds());
    spent += other_times.emplace_back(other.seconds());
    ratios.push_back(times.back() / other_times.back());
  }
  for (Floats* values : {&times, &other_times, &ratios}) std::ranges::sort(*values);
  const auto quartile = [](const Floats& sorted, size_t which) { return sorted[(sorted.size() - 1) * which / 4]; };
  const auto ratio = [&](size_t which) { return std::round(100 * quartile(ratios, which)) / 100; };
  return concat(format_seconds(quartile(times, 2)), ", against ", format_seconds(quartile(other_times, 2)), " ",
                other_name, ": ", ratio(2), " of the time (quartiles ", ratio(1), " to ", ratio(3), ")");
}

}  // namespace

void time_op(const Trial& trial, Journal& journal) {
  const Trial large = trial.enlarged();
  const CompileOptions options{.device = trial.args().device, .threads = 1};
  const Sketch sketch = large.sketch(kConstantWeights);
  const std::optional<Values> parts = sketch.editor.decompose(sketch.node);
  if (!parts) throw NotChecked("the decomposition declines these inputs");
  Arrays fed;
  for (const size_t i : sketch.fed) fed.push_back(large.inputs()[i]);
  const std::string result = race({large.program(kConstantWeights, options).op(), fed},
                                  {large.program_instead(sketch, *parts, options).op(), fed}, "by the decomposition");
  journal.record({Verdict::fact, "bench", fed.empty() ? "" : concat(fed[0].type()), result});
}

void time_pass(const CheckArgs& args, const frl_pass_desc& pass, const PassRequest& request, const Graph& graph,
               const std::string& label, Journal& journal) {
  const auto contender = [&](const OptimizeOptions& passes) {
    const CachedOp op = compile(graph, {.device = args.device, .threads = 1, .optimize = passes});
    return Contender(op, inputs_for(args, op.graph()));
  };
  const Strings disabled = pass.stage != FRL_STAGE_ON_REQUEST ? Strings{pass.name} : Strings();
  journal.record(
      {Verdict::fact, "bench", label,
       race(contender({.passes = {request}}), contender({.disabled_passes = disabled}), "without the pass")});
}

}  // namespace ferrule::cli
