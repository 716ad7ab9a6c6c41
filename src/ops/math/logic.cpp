// Comparisons, selection, and operations on truth values and bits.
#include "math/elementwise.hpp"

namespace ferrule::ops::math {
namespace {

using Elements = std::span<const Dim>;
using Text = std::string_view;

constexpr Ports kComparison{"A", "B", "C", true};
constexpr auto kOrdered = kReals + kSigned + kUnsigned;

/// Bools are read as bytes, and any nonzero byte counts as true.
template <class Function>
Loop truth_loop(Function) {
  const auto on_bytes = [](uint8_t x, uint8_t y) -> bool { return Function()(x != 0, y != 0); };
  return loop<2, uint8_t, decltype(on_bytes)>;
}

Dim equal_elements(Elements x) {
  const auto below = [](Dim number, Dim other) {
    return number.known() && number.value() < 0 && never_negative(other);
  };
  if (x[0] == x[1]) return 1;
  return conflict(x[0], x[1]) || below(x[0], x[1]) || below(x[1], x[0]) ? 0 : Dim();
}

auto prepare_equal_strings(Prepare& prepare) {
  return [compare = BroadcastLoop(prepare, loop<2, Text, std::equal_to<>>)](Call& call) {
    compare(call, {call.input(0).strings().data(), call.input(1).strings().data()}, call.output().data());
  };
}

void add_comparisons(Plugin& plugin) {
  const Loops equality =
      binary(kReals + kUnsigned, std::equal_to()).sign_blind() | Loops{{DType::boolean, truth_loop(std::equal_to())}};
  const Accepts comparable = same(kNumbersAndBool | DType::string);
  plugin.op("Equal")
      .doc("Tells where A equals B.")
      .pure()
      .commutative()
      .input("A", comparable)
      .input("B", comparable)
      .output("C", DType::boolean)
      .infer(infer_broadcast(equal_elements))
      .kernel(equality, {.dtypes = equality.dtypes()})
      .kernel(prepare_equal_strings, {.dtypes = DType::string})
      .decompose(via_float32)
      .example({Sample::random({2, 5}, DType::int32), Sample::random({5}, DType::int32)})
      .example({Sample::of({3}, {1, 2, 3}), Sample::scalar(2)});

  elementwise(plugin, "Less", kComparison, binary(kOrdered, std::less())).doc("Tells where A is below B.");
  elementwise(plugin, "Greater", kComparison, binary(kOrdered, std::greater())).doc("Tells where A is above B.");
  elementwise(plugin, "LessOrEqual", kComparison, binary(kOrdered, std::less_equal()))
      .doc("Tells where A is at most B.");
  elementwise(plugin, "GreaterOrEqual", kComparison, binary(kOrdered, std::greater_equal()))
      .doc("Tells where A is at least B.");
}

/// Declares a test of each element of a floating-point array.
OpBuilder& classifier(Plugin& plugin, const char* name, Loops (*loops_of)(Node)) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return plugin.op(name)
      .pure()
      .input("X", (kFloats | kFloat8) - DType::float8_e8m0fnu)
      .output("Y", DType::boolean)
      .infer(infer_same_shape)
      .kernel([=](Prepare& prepare) { loops_of(prepare.node())(prepare); }, {.dtypes = dtypes_of<float, double>})
      .tile([=](Node node) { return loops_of(node).tile(node); })
      .decompose([name](Decomposition& d) {
        if (kNative.contains(d.input().dtype())) return Value();
        return d.op(name, {cast(d.input(), DType::float32)}, d.attrs().given());
      })
      .example({Sample::of({4}, {1, kInfinity, -kInfinity, std::nan("")})});
}

template <bool kNegative, bool kPositive>
Loops infinity_test() {
  return unary(kReals, [](auto x) -> bool { return std::isinf(x) && (x < 0 ? kNegative : kPositive); });
}

Loops infinity_loops(Node node) {
  const Loops tests[2][2] = {{infinity_test<false, false>(), infinity_test<false, true>()},
                             {infinity_test<true, false>(), infinity_test<true, true>()}};
  return tests[node.attr<bool>("detect_negative")][node.attr<bool>("detect_positive")];
}

template <class T>
void select(const Sources& sources, void* out, int64_t count, const Parameters& parameters) {
  const auto choose = [](uint8_t condition, T x, T y) { return condition != 0 ? x : y; };
  map_elements<T, decltype(choose)>(out, count, parameters, static_cast<const uint8_t*>(sources[0]),
                                    static_cast<const T*>(sources[1]), static_cast<const T*>(sources[2]));
}

/// Null for strings.
Loop selection_loop(DType dtype) {
  switch (bits_of(dtype)) {
    case 8: return select<uint8_t>;
    case 16: return select<uint16_t>;
    case 32: return select<uint32_t>;
    case 64: return select<uint64_t>;
    default: return nullptr;
  }
}

Tile where_tile(Node node) {
  const Loop loop = selection_loop(node.output().dtype());
  if (loop == nullptr) return {};
  return [loop](const void* const* x, void* out, int64_t count) { loop({x[0], x[1], x[2]}, out, count, {}); };
}

void prepare_where(Prepare& prepare) {
  if (const Loop loop = selection_loop(prepare.output_dtype())) return prepare.run(BroadcastLoop(prepare, loop));
  prepare.run([choose = BroadcastLoop(prepare, select<Text>), dims = prepare.output_dims()](Call& call) {
    std::vector<Text> chosen(product(dims));
    choose(call, {call.input(0).data(), call.input(1).strings().data(), call.input(2).strings().data()}, chosen.data());
    call.set_output(0, Array::from_strings(call.context(), dims, Strings(chosen.begin(), chosen.end())));
  });
}

void add_selection(Plugin& plugin) {
  const Accepts choices = same(kNumbersAndBool | DType::string);
  plugin.op("Where")
      .doc("Takes X where the condition holds, and Y elsewhere.")
      .precision(Precision::as_inputs)
      .pure()
      .input("condition", DType::boolean)
      .input("X", choices)
      .input("Y", choices)
      .output("output", choices)
      .infer(infer_broadcast([](Elements x) { return x[0].known() ? x[x[0] == 0 ? 2 : 1] : Dim(); }))
      .kernel(prepare_where, {.in_place = 0b110})
      .tile(where_tile)
      .gradient([](Gradient& g) {
        const Value condition = g.input(0), dy = g.output_grad();
        return partials(g, [&](int64_t i) {
          return i == 0 ? Value() : i == 1 ? dy * condition : where(condition, 0, dy);
        });
      })
      .example({Sample::random({2, 1, 5}, DType::boolean), Sample::random({3, 1}), Sample::random({5})});

  classifier(plugin, "IsNaN", [](Node) {
    return unary(kReals, [](auto x) { return is_nan(x); });
  }).doc("Tells where X is not a number.");
  classifier(plugin, "IsInf", infinity_loops)
      .doc("Tells where X is infinite.")
      .attr("detect_negative", 1, "Whether negative infinity counts.")
      .attr("detect_positive", 1, "Whether positive infinity counts.");
}

void add_connectives(Plugin& plugin) {
  elementwise(plugin, "Not", kXY, Loops{{DType::boolean, loop<1, uint8_t, std::logical_not<>>}})
      .doc("Tells where X is false.")
      .infer(infer_broadcast([](Elements x) { return x[0].known() ? Dim(x[0] == 0) : Dim(); }));
  elementwise(plugin, "And", kABC, Loops{{DType::boolean, truth_loop(std::bit_and())}})
      .doc("Tells where both A and B are true.")
      .commutative();
  elementwise(plugin, "Or", kABC, Loops{{DType::boolean, truth_loop(std::bit_or())}})
      .doc("Tells where at least one of A and B is true.")
      .commutative();
  elementwise(plugin, "Xor", kABC, Loops{{DType::boolean, truth_loop(std::not_equal_to())}})
      .doc("Tells where exactly one of A and B is true.")
      .commutative();
}

void prepare_bit_shift(Prepare& prepare) {
  const auto direction = prepare.attr<std::string>("direction");
  require(direction == "LEFT" || direction == "RIGHT", R"(direction must be "LEFT" or "RIGHT", not ")", direction,
          "\"");
  const auto left = []<class T>(T x, T y) { return y < 8 * sizeof(T) ? wrapping(x) << y : 0; };
  const auto right = []<class T>(T x, T y) { return y < 8 * sizeof(T) ? wrapping(x) >> y : 0; };
  (direction == "LEFT" ? binary(kUnsigned, left) : binary(kUnsigned, right))(prepare);
}

/// Shifts signed integers as unsigned ones, so a negative count acts as a very large one. For an arithmetic right
/// shift, a negative X is complemented before and after.
Value decompose_signed_shift(Decomposition& d) {
  const Value x = d.input(0);
  const DType bits = dispatch_native(x.dtype(), []<class T> {
    if constexpr (std::signed_integral<T>) return dtype_of<std::make_unsigned_t<T>>;
    return dtype_of<T>;
  });
  const auto shift = [&](Value shifted) {
    return cast(d.op("BitShift", {cast(shifted, bits), cast(d.input(1), bits)}, {d.attr("direction")}), x.dtype());
  };
  if (bits == x.dtype() || d.attr<std::string>("direction") == "LEFT") return shift(x);
  const Value sign = -cast(x < 0, x.dtype());
  return d.op("BitwiseXor", {shift(d.op("BitwiseXor", {x, sign})), sign});
}

void add_bitwise(Plugin& plugin) {
  elementwise(plugin, "BitwiseNot", kXY, unary(kUnsigned, std::bit_not()).sign_blind()).doc("Flips every bit.");
  elementwise(plugin, "BitwiseAnd", kABC, binary(kUnsigned, std::bit_and()).sign_blind())
      .doc("Keeps the bits that are set in both A and B.")
      .commutative();
  elementwise(plugin, "BitwiseOr", kABC, binary(kUnsigned, std::bit_or()).sign_blind())
      .doc("Keeps the bits that are set in at least one of A and B.")
      .commutative();
  elementwise(plugin, "BitwiseXor", kABC, binary(kUnsigned, std::bit_xor()).sign_blind())
      .doc("Keeps the bits that are set in exactly one of A and B.")
      .commutative();

  const std::vector shifted{Sample::random({2, 4}, 0, 255, DType::uint8), Sample::random({4}, 0, 9, DType::uint8)};
  elementwise(plugin, "BitShift", {"X", "Y", "Z"}, dtypes_of<uint8_t, uint16_t, uint32_t, uint64_t>, prepare_bit_shift)
      .doc("Moves the bits of X by Y places. Moving them by their width or more gives zero.")
      .required_attr<std::string>("direction", R"("LEFT" or "RIGHT".)")
      .example(shifted, {{"direction", "LEFT"}})
      .example(shifted, {{"direction", "RIGHT"}});

  later_form(plugin, "BitShift")
      .doc("BitShift as in opset 28, which also takes signed integers. A shift to the right keeps the sign.")
      .input("X", same(kIntegers))
      .input("Y", same(kIntegers))
      .output("Z", same(kIntegers))
      .required_attr<std::string>("direction", R"("LEFT" or "RIGHT".)")
      .decompose(decompose_signed_shift)
      .example({Sample::random({2, 4}, -99, 99, DType::int8), Sample::random({4}, -1, 9, DType::int8)},
               {{"direction", "RIGHT"}});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  add_comparisons(plugin);
  add_selection(plugin);
  add_connectives(plugin);
  add_bitwise(plugin);
}

}  // namespace ferrule::ops::math
