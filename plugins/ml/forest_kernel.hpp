/// Walks a forest for each row of a table. See forest_layout.hpp.
#pragma once

#include <array>

#include "forest_layout.hpp"

namespace ferrule::ml {

/// `T` is the type in which features are compared and scores are summed.
template <class T>
class ForestKernel {
 public:
  explicit ForestKernel(const Prepare& prepare)
      : aggregate_(aggregate_of(prepare.node())),
        rows_(prepare.output_dims()[0]),
        width_(prepare.dims().back()),
        targets_(prepare.output_dims()[1]) {
    share_layout(prepare);
    const int64_t last_feature = std::ranges::max(features_);
    require(last_feature < width_, "the trees test the feature ", last_feature, ", but X has only ", width_);
    const Floats base = numbers_in(prepare.node(), "base_values");
    require(base.empty() || std::ssize(base) == targets_, "it has ", base.size(), " base values for ", targets_,
            " targets");
    base_.assign(base.begin(), base.end());

    const int64_t group_bytes = (std::ssize(features_) + targets_) * kLanes * sizeof(T);
    const int64_t groups = (rows_ + kLanes - 1) / kLanes, share = (groups + prepare.threads() - 1) / prepare.threads();
    block_rows_ = kLanes * std::max<int64_t>(std::min(kBlockBytes / group_bytes, share), 1);
    room_ = block_rows_ * (std::ssize(features_) + targets_);
    prepare.scratch<T>(room_ * prepare.threads());
  }

  void operator()(const Call& call) const {
    const int64_t grain = 1 + kWalksPerTask / (block_rows_ * std::ssize(trees_) + 1);
    call.parallel_for((rows_ + block_rows_ - 1) / block_rows_, grain, [&](int64_t begin, int64_t end, int32_t worker) {
      T* const scores = call.scratch<T>() + worker * room_;
      auto* const keys = reinterpret_cast<Key<T>*>(scores + block_rows_ * targets_);
      for (int64_t block = begin; block < end; ++block) {
        if (block > begin) call.check_cancelled();
        const int64_t first = block * block_rows_, count = std::min(block_rows_, rows_ - first);
        make_keys(call.input(), first, count, keys);
        std::fill_n(scores, count * targets_, is_sum() ? 0 : std::numeric_limits<T>::quiet_NaN());
        score_block(keys, count, scores);
        finish(scores, first, count, call.output());
      }
    });
  }

 private:
  /// Each tree serves a whole block of rows while it is in the cache. The block's keys and scores should stay there
  /// too.
  static constexpr int64_t kBlockBytes = 128 << 10;
  static constexpr int64_t kWalksPerTask = 1 << 12;

  using Cursors = std::array<uint32_t, kLanes>;

  bool is_sum() const { return aggregate_ == Aggregate::sum || aggregate_ == Aggregate::average; }

  /// Builds the tree layout in a node's first plan, and shares it with later plans as packed data.
  void share_layout(const Prepare& prepare) {
    std::optional<ForestLayout<T>> built;
    const auto layout = [&]() -> const ForestLayout<T>& {
      if (!built) built = ForestLayoutBuilder<T>(read_forest(prepare.node()), is_sum()).build();
      return *built;
    };
    int64_t variant = sizeof(T) << 8;
    const auto share = [&]<class Item>(std::vector<Item> ForestLayout<T>::* list) {
      const size_t size = *prepare.pack<size_t>({}, ++variant, 1, [&](size_t* out) { *out = (layout().*list).size(); });
      return std::span(
          prepare.pack<Item>({}, ++variant, size, [&](Item* out) { std::ranges::copy(layout().*list, out); }), size);
    };
    steps_ = share(&ForestLayout<T>::steps).data();
    votes_ = share(&ForestLayout<T>::votes).data();
    trees_ = share(&ForestLayout<T>::trees);
    features_ = share(&ForestLayout<T>::features);
  }

  /// The keys are [groups, features, kLanes], where each group has a row in each lane.
  void make_keys(View x, int64_t first, int64_t count, Key<T>* keys) const {
    dispatch<float, double, int32_t, int64_t>(x.dtype(), [&]<class Input> {
      for (int64_t row = 0; row < count; ++row) {
        const Input* from = x.data<Input>() + (first + row) * width_;
        Key<T>* to = keys_of(keys, row);
        for (size_t i = 0; i < features_.size(); ++i) to[i * kLanes] = key_of(static_cast<T>(from[features_[i]]));
      }
    });
  }

  template <class Keys>
  Keys* keys_of(Keys* keys, int64_t row) const {
    return keys + row / kLanes * kLanes * features_.size() + row % kLanes;
  }

  /// Takes each lane to its leaf. The lanes have rows of their own if `kLaneStride` is 1, and share one if it is 0.
  template <int kLaneStride>
  [[gnu::always_inline]] void walk(Cursors& cursors, const Key<T>* keys, uint32_t sure_steps) const {
    const auto advance = [&, steps = steps_]<size_t... kLane>(std::index_sequence<kLane...>) {
      const auto step_from = [&](uint32_t cursor, size_t lane) {
        const Step<T>& step = steps[cursor];
        return step.next + (static_cast<Key<T>>(keys[step.key + lane * kLaneStride] - step.low) > step.span);
      };
      ((cursors[kLane] = step_from(cursors[kLane], kLane)), ...);
    };
    for (uint32_t i = 0; i < sure_steps; ++i) advance(std::make_index_sequence<kLanes>());
    while (!std::ranges::all_of(cursors, [&](uint32_t cursor) { return steps_[cursor].next == cursor; })) {
      advance(std::make_index_sequence<kLanes>());
    }
  }

  void add_votes(const Tree& tree, uint32_t cursor, T* scores) const {
    const Key<T> leaf = steps_[cursor].low;
    if (tree.target >= 0) {
      scores[tree.target] += std::bit_cast<T>(leaf);
      return;
    }
    for (const LeafVote<T>* vote = votes_ + leaf;; ++vote) {
      T& score = scores[vote->target];
      score = is_sum()                       ? score + vote->weight
              : aggregate_ == Aggregate::min ? std::fmin(score, vote->weight)
                                             : std::fmax(score, vote->weight);
      if (vote->is_last) return;
    }
  }

  /// Full groups of rows walk one tree together, and each remaining row walks several trees together. Either way, a
  /// row's votes are added in the order of the trees.
  void score_block(const Key<T>* keys, int64_t count, T* scores) const {
    const int64_t grouped = count / kLanes * kLanes;
    Cursors cursors;
    for (const Tree tree : trees_.first(grouped > 0 ? trees_.size() : 0)) {
      for (int64_t row = 0; row < grouped; row += kLanes) {
        cursors.fill(tree.root);
        walk<1>(cursors, keys_of(keys, row), tree.shortest);
        for (int64_t lane = 0; lane < kLanes; ++lane) add_votes(tree, cursors[lane], scores + (row + lane) * targets_);
      }
    }
    for (size_t first = 0; grouped < count && first < trees_.size(); first += kLanes) {
      const auto trees = trees_.subspan(first, std::min<size_t>(kLanes, trees_.size() - first));
      for (int64_t row = grouped; row < count; ++row) {
        for (size_t lane = 0; lane < kLanes; ++lane) cursors[lane] = trees[lane < trees.size() ? lane : 0].root;
        walk<0>(cursors, keys_of(keys, row), trees[0].shortest);
        for (size_t lane = 0; lane < trees.size(); ++lane)
          add_votes(trees[lane], cursors[lane], scores + row * targets_);
      }
    }
  }

  void finish(const T* scores, int64_t first, int64_t count, View y) const {
    const auto divisor = static_cast<T>(aggregate_ == Aggregate::average ? std::max<size_t>(trees_.size(), 1) : 1);
    dispatch<float, double>(y.dtype(), [&]<class Output> {
      Output* out = y.data<Output>() + first * targets_;
      for (int64_t row = 0; row < count; ++row) {
        for (int64_t target = 0; target < targets_; ++target, ++scores) {
          const T score = !is_sum() && std::isnan(*scores) ? 0 : *scores / divisor;  // NaN means that no leaf voted.
          *out++ = static_cast<Output>(base_.empty() ? score : score + base_[target]);
        }
      }
    });
  }

  Aggregate aggregate_;
  int64_t rows_, width_, targets_;
  int64_t block_rows_, room_;
  const Step<T>* steps_;
  const LeafVote<T>* votes_;
  std::span<const Tree> trees_;
  std::span<const int64_t> features_;
  std::vector<T> base_;
};

}  // namespace ferrule::ml
