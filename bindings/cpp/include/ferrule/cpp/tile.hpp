/// Tiles, which let elementwise ops run inside fused loops. This wraps the interface FRL_ELEMENTWISE_V1.
#pragma once

#include <ferrule/cpp/graph.hpp>
#include <functional>

namespace ferrule {

/// An elementwise node's computation on a contiguous run of elements, which fused loops call. See `frl_tile`.
class Tile {
 public:
  Tile() = default;
  /// Wraps `function(const void* const* inputs, void* output, int64_t count)`.
  template <std::invocable<const void* const*, void*, int64_t> Function>
  Tile(Function function) : data_(new Function(std::move(function)), detail::destroy<Function>) {
    run_ = [](void* data, const void* const* inputs, void* output, int64_t count) {
      return guard([&] { (*static_cast<const Function*>(data))(inputs, output, count); });
    };
  }

  /// The tile that the node's op offers for it, if any. It must not outlive the node.
  static Tile of(Node node) {
    Tile tile;
    if (const frl_interface* offered = node.find_interface(FRL_ELEMENTWISE_V1)) {
      const auto bind = static_cast<const frl_elementwise_v1*>(offered->table)->bind;
      const auto raw = detail::get<frl_tile>(bind, offered->user_data, node.get());
      tile.run_ = raw.run;
      tile.data_ = {raw.data, raw.destroy_data != nullptr ? raw.destroy_data : keep};
    }
    return tile;
  }

  /// False if there is no function.
  explicit operator bool() const { return run_ != nullptr; }
  /// Computes `count` elements of the output.
  void operator()(const void* const* inputs, void* output, int64_t count) const {
    check(run_(data_.get(), inputs, output, count));
  }

  /// Moves the function into a C tile, which then owns it.
  void hand_over(frl_tile& raw) && {
    raw.run = run_;
    raw.destroy_data = data_.get_deleter();
    raw.data = data_.release();
  }

 private:
  static void keep(void* /*data*/) {}

  decltype(frl_tile::run) run_ = nullptr;
  std::unique_ptr<void, frl_destroy_fn> data_{nullptr, keep};
};

}  // namespace ferrule
