#include "calibration.hpp"

#include <cmath>
#include <ferrule/cpp/cached_op.hpp>

namespace ferrule::quantize {
namespace {

void widen(Range& range, const std::string& name, std::span<const float> elements) {
  auto [low, high] = range;
  bool is_finite = true;
  for (const float x : elements) {
    low = std::min(low, x);
    high = std::max(high, x);
    is_finite &= std::isfinite(x);
  }
  require(is_finite, "the value \"", name, "\" has NaN or infinity, which bytes cannot stand for; use the option keep");
  range = {low, high};
}

class Histogram {
 public:
  explicit Histogram(Range range) : range_(range), width_((double{range.high} - range.low) / kBins) {}

  /// Zeros are left out, since they are quantised exactly.
  void add(std::span<const float> elements) {
    if (width_ == 0) return;
    const double per_bin = 1 / width_;
    for (const float x : elements) {
      // A model that draws random numbers may leave the range that it had in the first run.
      const double bin = (double{x} - range_.low) * per_bin;
      counts_[bin > 0 ? static_cast<size_t>(std::min<double>(bin, kBins - 1)) : 0] += x != 0;
    }
  }

  /// Returns the clipping range with the least squared error, found by searching each end in turn.
  Range best_range() const {
    constexpr int kSteps = 64, kRounds = 2;
    Range best = range_;
    double least = squared_error(best);
    for (int round = 0; round < kRounds; ++round) {
      for (const auto end : {&Range::high, &Range::low}) {
        for (int step = 1; step <= kSteps && range_.*end != 0; ++step) {
          Range tried = best;
          tried.*end = range_.*end * (static_cast<float>(step) / kSteps);
          if (const double error = squared_error(tried); error < least) best = tried, least = error;
        }
      }
    }
    return best;
  }

 private:
  static constexpr int kBins = 2048;

  double squared_error(Range range) const {
    const double step = (double{range.high} - range.low) / 255, of_rounding = step * step / 12;
    double total = 0;
    for (int bin = 0; bin < kBins; ++bin) {
      const double x = range_.low + (bin + 0.5) * width_, excess = std::max({0.0, x - range.high, range.low - x});
      total += static_cast<double>(counts_[bin]) * std::max(excess * excess, of_rounding);
    }
    return total;
  }

  Range range_;
  double width_;
  Ints counts_ = Ints(kBins);
};

}  // namespace

Calibration calibrate(const Graph& model, const Strings& names, Samples& samples) {
  if (names.empty()) return {};
  const CachedOp observer = compile(model, {.optimize = {.outputs = names}});
  Calibration found;
  samples.visit_all("finding ranges", [&](const Feed& feed) {
    const std::vector<Array> values = observer.run(feed);
    for (size_t i = 0; i < names.size(); ++i) widen(found.full[names[i]], names[i], values[i].span<const float>());
  });

  std::vector<Histogram> histograms;
  for (const std::string& name : names) histograms.emplace_back(found.full[name]);
  samples.visit_all("making histograms", [&](const Feed& feed) {
    const std::vector<Array> values = observer.run(feed);
    for (size_t i = 0; i < names.size(); ++i) histograms[i].add(values[i].span<const float>());
  });
  for (size_t i = 0; i < names.size(); ++i) found.clipped[names[i]] = histograms[i].best_range();
  return found;
}

}  // namespace ferrule::quantize
