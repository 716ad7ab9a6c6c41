#include "comparison.hpp"

#include <cmath>

namespace ferrule::quantize {
namespace {

/// Both models draw the same random numbers.
constexpr frl_run_options kSeeded{.flags = FRL_RUN_SEEDED};

class OutputError {
 public:
  void add(const Context& context, const Array& expected, const Array& actual) {
    if (expected.kind() != Kind::dense) {
      if (expected.part_count() != actual.part_count()) return add_mismatch();
      for (int64_t i = 0; i < expected.part_count(); ++i) add(context, expected.part(i), actual.part(i));
    } else if (!std::ranges::equal(expected.dims(), actual.dims())) {
      add_mismatch();
    } else if (expected.dtype() == DType::string) {
      add_labels(expected.strings(), actual.strings());
    } else if (kFloats.contains(expected.dtype())) {
      add_floats(expected.cast(context, DType::float64), actual.cast(context, DType::float64));
    } else {
      add_labels(expected.cast(context, DType::int64).to_vector<int64_t>(),
                 actual.cast(context, DType::int64).to_vector<int64_t>());
    }
  }

  double value() const {
    const double of_floats = squared_difference_ == 0 ? 0 : std::sqrt(squared_difference_ / squared_size_);
    const double of_labels = wrong_labels_ / std::max(labels_, 1.0);
    return std::max({of_floats, of_labels, has_mismatch_ ? 1.0 : 0.0});
  }

 private:
  /// Records that an output's data-dependent shape differs, or that the models disagree on an infinity or NaN.
  void add_mismatch() { has_mismatch_ = true; }

  void add_floats(const Array& expected, const Array& actual) {
    const auto* other = actual.data<const double>();
    for (const double x : expected.span<const double>()) {
      const double y = *other++;
      if (std::isfinite(x) && std::isfinite(y)) {
        squared_difference_ += (x - y) * (x - y);
        squared_size_ += x * x;
      } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
        add_mismatch();
      }
    }
  }

  template <class Label>
  void add_labels(const std::vector<Label>& expected, const std::vector<Label>& actual) {
    for (size_t i = 0; i < expected.size(); ++i) wrong_labels_ += expected[i] != actual[i];
    labels_ += static_cast<double>(expected.size());
  }

  double squared_difference_ = 0, squared_size_ = 0, wrong_labels_ = 0, labels_ = 0;
  bool has_mismatch_ = false;
};

/// One quantised model's errors so far.
class Trial {
 public:
  explicit Trial(const Graph& quantized) : op_(compile(quantized)), errors_(quantized.outputs().size()) {}

  void add(const Feed& feed, const std::vector<Array>& expected) {
    const std::vector<Array> actual = op_.run(feed, kSeeded);
    for (size_t i = 0; i < actual.size(); ++i) errors_[i].add(op_.graph().context(), expected[i], actual[i]);
  }

  double worst() const {
    double worst = 0;
    for (const OutputError& error : errors_) worst = std::max(worst, error.value());
    return worst;
  }

 private:
  CachedOp op_;
  std::vector<OutputError> errors_;
};

}  // namespace

Comparison::Comparison(const Graph& model, Samples& samples, int64_t probe_count)
    : original_(compile(model)), samples_(samples) {
  for (int64_t index = 0; index < std::min(probe_count, samples.count()); ++index) {
    samples.visit(index, [&](const Feed& feed) { probe_outputs_.push_back(original_.run(feed, kSeeded)); });
  }
}

double Comparison::error_on_all(const Graph& quantized, const std::string& activity) const {
  Trial trial(quantized);
  samples_.visit_all(activity, [&](const Feed& feed) { trial.add(feed, original_.run(feed, kSeeded)); });
  return trial.worst();
}

double Comparison::error_on_probes(const Graph& quantized) const {
  Trial trial(quantized);
  for (int64_t index = 0; index < std::ssize(probe_outputs_); ++index) {
    samples_.visit(index, [&](const Feed& feed) { trial.add(feed, probe_outputs_[index]); });
  }
  return trial.worst();
}

}  // namespace ferrule::quantize
