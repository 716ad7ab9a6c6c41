/// What `OpBuilder::elementwise` and `OpBuilder::formula` make of a function: its tiles.
#pragma once

#include <ferrule/cpp/rules.hpp>
#include <ferrule/cpp/simd/loops.hpp>
#include <ferrule/cpp/tiled_kernel.hpp>

namespace ferrule::detail {

constexpr DTypes kHalfFloats = DType::float16 | DType::bfloat16;

inline void infer_elementwise(Infer& infer) {
  Shape shape = infer.shape(0);
  for (int64_t i = 1; i < infer.input_count(); ++i) shape = broadcast(shape, infer.shape(i));
  infer.set_shape(0, std::move(shape));
}

/// How many arguments of type `T` a function takes.
template <class Function, class T, class... Taken>
constexpr size_t arity() {
  static_assert(sizeof...(Taken) <= kMaxArity,
                "an elementwise function takes up to 8 arguments, all of the element type");
  if constexpr (std::invocable<const Function&, Taken...>) {
    return sizeof...(Taken);
  } else {
    return arity<Function, T, T, Taken...>();
  }
}

/// The tile of a `Loop` that applies `function` to the node's inputs, followed by its attributes. The node has at most
/// `kInputs` inputs.
template <template <class, class, size_t, size_t> class Loop, class T, size_t kArguments, size_t kInputs = kArguments,
          class Function>
Tile bind_loop(const Function& function, Node node) {
  if constexpr (kInputs > 1) {
    if (node.input_count() < int64_t{kInputs}) return bind_loop<Loop, T, kArguments, kInputs - 1>(function, node);
  }
  Loop<T, Function, kInputs, kArguments - kInputs> loop{function, {}};
  for (size_t i = 0; T& value : loop.attrs) value = static_cast<T>(AttrView(node.attrs().begin()[i++]).as<double>());
  return simd::dispatched(loop);
}

/// The tile for float16 or bfloat16 that computes with `wide`, a tile for float32, and rounds once.
inline Tile through_float32(Tile wide, Node node) {
  const bool is_bfloat16 = node.input().dtype() == DType::bfloat16;
  return [wide = std::move(wide), input_count = node.input_count(),
          widen = simd::dispatched(simd::HalfLoop<true>{is_bfloat16}),
          narrow = simd::dispatched(simd::HalfLoop<false>{is_bfloat16})](const void* const* inputs, void* output,
                                                                         int64_t count) {
    constexpr int64_t kPiece = 256, kWidestVector = 16;
    alignas(64) float floats[kMaxArity][kPiece];
    const void* widened[kMaxArity];
    for (int64_t at = 0; at < count; at += kPiece) {
      // The conversions work on whole vectors, so a ragged piece goes through `padded`.
      const int64_t size = std::min(kPiece, count - at);
      const bool is_ragged = size % kWidestVector != 0;
      uint16_t padded[kPiece];
      if (is_ragged) std::ranges::fill(padded, 0);
      for (int64_t k = 0; k < input_count; ++k) {
        const void* from = static_cast<const uint16_t*>(inputs[k]) + at;
        if (is_ragged) from = std::memcpy(padded, from, size * sizeof(uint16_t));
        widen(&from, floats[k], size);
        widened[k] = floats[k];
      }
      wide(widened, floats[0], size);
      uint16_t* to = static_cast<uint16_t*>(output) + at;
      narrow(widened, is_ragged ? padded : to, size);
      if (is_ragged) std::copy_n(padded, size, to);
    }
  };
}

/// Binds `bind<T>()` to the node's dtype. A 16-bit float that is not among `Ts` uses the tile for float.
template <class... Ts, class Bind>
Tile bind_for_dtype(Node node, Bind bind) {
  const DType dtype = node.input().dtype();
  const bool is_widened = !dtypes_of<Ts...>.contains(dtype) && kHalfFloats.contains(dtype);
  Tile tile = dispatch<Ts...>(is_widened ? DType::float32 : dtype, bind);
  return is_widened ? through_float32(std::move(tile), node) : std::move(tile);
}

}  // namespace ferrule::detail
