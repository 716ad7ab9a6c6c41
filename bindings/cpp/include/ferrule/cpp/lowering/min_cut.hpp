/// The cheapest way to put each of some items on one of two sides, by Dinic's algorithm for the maximum flow.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ferrule::lowering {

/// Chooses a subset of some items, so that the sum of the charges is as low as it can be.
class MinCut {
 public:
  /// Two items whose sides are fixed.
  static constexpr size_t kChosen = 0, kRejected = 1;
  /// A cost that is too high ever to be paid.
  static constexpr int64_t kForbidden = INT64_MAX / 4;

  /// Adds an item, and returns its index.
  size_t add_item() {
    edges_of_.emplace_back();
    return edges_of_.size() - 1;
  }

  /// Charges `cost` if the first item is chosen and the second is not.
  void charge(size_t chosen, size_t rejected, int64_t cost) {
    edges_of_[chosen].push_back(edges_.size());
    edges_.push_back({rejected, cost});
    edges_of_[rejected].push_back(edges_.size());
    edges_.push_back({chosen, 0});
  }

  /// Whether each item is chosen. Of the cheapest solutions, it is the one that chooses the fewest.
  std::vector<bool> solve() {
    while (measure_distances()) saturate_shortest_paths();
    std::vector<bool> chosen(distances_.size());
    for (size_t item = 0; item < chosen.size(); ++item) chosen[item] = distances_[item] >= 0;
    return chosen;
  }

 private:
  /// Edges come in pairs, so that `index ^ 1` is the reverse of one.
  struct Edge {
    size_t to;
    int64_t room;
  };

  /// Returns whether more can flow from kChosen to kRejected.
  bool measure_distances() {
    distances_.assign(edges_of_.size(), -1);
    distances_[kChosen] = 0;
    std::vector<size_t> queue{kChosen};
    for (size_t done = 0; done < queue.size(); ++done) {
      for (const size_t index : edges_of_[queue[done]]) {
        const auto [to, room] = edges_[index];
        if (room == 0 || distances_[to] >= 0) continue;
        distances_[to] = distances_[queue[done]] + 1;
        queue.push_back(to);
      }
    }
    return distances_[kRejected] >= 0;
  }

  void saturate_shortest_paths() {
    std::vector<size_t> tried(edges_of_.size()), path;
    const auto end_of_path = [&] { return path.empty() ? kChosen : edges_[path.back()].to; };
    while (tried[kChosen] < edges_of_[kChosen].size()) {
      const size_t item = end_of_path();
      if (item == kRejected) {
        int64_t flow = kForbidden;
        for (const size_t index : path) flow = std::min(flow, edges_[index].room);
        for (const size_t index : path) edges_[index].room -= flow, edges_[index ^ 1].room += flow;
        path.clear();
      } else if (tried[item] == edges_of_[item].size()) {
        path.pop_back();
        ++tried[end_of_path()];
      } else if (const size_t index = edges_of_[item][tried[item]];
                 edges_[index].room > 0 && distances_[edges_[index].to] == distances_[item] + 1) {
        path.push_back(index);
      } else {
        ++tried[item];
      }
    }
  }

  std::vector<Edge> edges_;
  std::vector<std::vector<size_t>> edges_of_ = decltype(edges_of_)(2);
  std::vector<int64_t> distances_;
};

}  // namespace ferrule::lowering
