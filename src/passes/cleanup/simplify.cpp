// Every rewrite here is exact, for infinities and signed zeros too. So x + 0 stays, since it turns -0 into 0, and so do
// x * 0, x - x and exp(log(x)).
#include <ferrule/plugin.hpp>
#include <map>
#include <numeric>

namespace ferrule::passes {
namespace {

bool same_type(Value a, Value b) {
  const Type first = a.type(), second = b.type();
  return first.ranked && second.ranked && first.dtype == second.dtype && first.kind == second.kind &&
         first.shape == second.shape;
}

/// Whether it is a constant whose elements are all `number`, in sign too if they are floats.
bool is_filled_with(Value value, double number) {
  const Array array = value.constant();
  if (!array || array.kind() != Kind::dense || !kNumbers.contains(array.dtype())) return false;
  const Array wanted = Array::from_numbers(Editor(value).context(), array.dtype(), {}, {number});
  const std::string_view element(wanted.data<const char>(), wanted.byte_size());
  std::string_view rest(array.data<const char>(), array.byte_size());
  while (rest.starts_with(element)) rest.remove_prefix(element.size());
  return rest.empty();
}

/// Drops an op that only changes shapes, if the shape stays the same. The op must stay if its shape argument is known
/// only at run time, because that argument may be invalid, and the op has to report it.
Value drop_if_same_shape(Node node) {
  const bool is_checked = !node.input(1) || node.input(1).elements();
  return is_checked && same_type(node.input(), node.output()) ? node.input() : Value();
}

Value drop_if_single_input(Node node) { return node.input_count() == 1 ? node.input() : Value(); }

Value cancel_self_inverse(Node node) {
  const Node inner = node.input().producer();
  return inner.is(node.op()) ? inner.input() : Value();
}

Value drop_if_repeated(Node node) { return node.input().producer().is(node.op()) ? node.input() : Value(); }

Ints permutation(Node transpose) {
  const int64_t rank = transpose.input().rank();
  Ints order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  order = transpose.attr_or("perm", order);
  for (int64_t& axis : order) axis = normalize_axis(axis, rank);
  return order;
}

/// PyTorch swaps the last two of four axes by merging the first two, transposing, and splitting them again. This turns
/// that into one Transpose. It compares the shapes that the Reshapes ask for, which are the actual ones if the last
/// succeeds.
Value as_swap(Node split) {
  const Node swap = split.input().producer(), merge = swap.is("Transpose") ? swap.input().producer() : Node();
  if (!merge.is("Reshape") || swap.attr_or("perm", Ints()) != Ints{0, 2, 1}) return {};
  const Shape x = merge.input().type().shape;
  const std::optional<Shape> merged = merge.input(1).elements();
  const auto is_positive = [](Dim dim) { return dim.known() && dim.value() > 0; };
  if (x.size() != 4 || !is_positive(x[1]) || !is_positive(x[3]) || !merged || merged->size() != 3) return {};
  const bool swaps =
      (*merged)[1] == x[2] && (*merged)[2] == x[3] && split.input(1).elements() == Shape{x[0], x[1], x[3], x[2]};
  return swaps ? apply("Transpose", {merge.input()}, {{"perm", {0, 1, 3, 2}}}) : Value();
}

Value simplify_reshape(Node node) {
  if (const Value same = drop_if_same_shape(node)) return same;
  if (const Value swapped = as_swap(node)) return swapped;
  const Node inner = node.input().producer();
  const Array shape = node.input(1).constant();
  const bool follows_view = inner.is("Reshape") || inner.is("Flatten") || inner.is("Squeeze") || inner.is("Unsqueeze");
  // A 0 may copy a size from the input.
  if (!follows_view || !shape || std::ranges::count(shape.to_vector<int64_t>(), 0) > 0) return {};
  const Value reshaped = apply("Reshape", {inner.input(), node.input(1)});
  return same_type(reshaped, inner.input()) ? inner.input() : reshaped;
}

Value simplify_transpose(Node node) {
  if (!node.output().type().ranked || !node.input().type().ranked || node.input().type().kind != Kind::dense) return {};
  Ints order = permutation(node);
  if (std::ranges::is_sorted(order)) return node.input();
  const Node inner = node.input().producer();
  if (!inner.is("Transpose") || !inner.input().type().ranked) return {};
  const Ints first = permutation(inner);
  for (int64_t& axis : order) axis = first[axis];
  if (std::ranges::is_sorted(order)) return inner.input();
  // Otherwise both transposes would still run.
  if (node.input().info().user_count > 1 || node.input().is_output()) return {};
  return apply("Transpose", {inner.input()}, {{"perm", order}});
}

bool can_round_trip(DType wide, DType narrow) {
  if (kFloats.contains(narrow)) return kFloats.contains(wide) && bits_of(wide) > bits_of(narrow);
  if (narrow == DType::boolean) return kNumbers.contains(wide);
  return kIntegers.contains(narrow) && kIntegers.contains(wide) && bits_of(wide) > bits_of(narrow);
}

Value simplify_cast(Node node) {
  const Node inner = node.input().producer();
  const bool returns = inner.is("Cast") && inner.input().dtype() == node.output().dtype();
  return returns && can_round_trip(node.input().dtype(), node.output().dtype()) ? inner.input() : Value();
}

/// Drops an operand that is all `neutral`, and an Expand that broadcasting makes needless.
Value simplify_arithmetic(Node node, double neutral, bool either_side) {
  for (const int64_t side : {1, 0}) {
    const Value operand = node.input(side), other = node.input(1 - side);
    const bool expands = operand.producer().is("Expand");
    if (!(expands || operand.constant()) || !same_type(other, node.output())) continue;
    const Value source = expands ? operand.producer().input() : operand;
    if ((side == 1 || either_side) && is_filled_with(source, neutral)) return other;
    if (expands) return ferrule::apply(node.op(), side == 1 ? Values{other, source} : Values{source, other});
  }
  return {};
}

void simplify(Pass& pass) {
  // Each rule returns the value that replaces the node's output, or an empty value if it does not apply.
  static const std::map<std::string_view, Value (*)(Node)> kRules{
      {"Abs", drop_if_repeated},
      {"Add", [](Node node) { return simplify_arithmetic(node, -0.0, true); }},
      {"Cast", simplify_cast},
      {"Concat", drop_if_single_input},
      {"Div", [](Node node) { return simplify_arithmetic(node, 1, false); }},
      {"Expand", drop_if_same_shape},
      {"Flatten", drop_if_same_shape},
      {"Max", drop_if_single_input},
      {"Min", drop_if_single_input},
      {"Mul", [](Node node) { return simplify_arithmetic(node, 1, true); }},
      {"Neg", cancel_self_inverse},
      {"Not", cancel_self_inverse},
      {"Relu", drop_if_repeated},
      {"Reshape", simplify_reshape},
      {"Squeeze", drop_if_same_shape},
      {"Sub", [](Node node) { return simplify_arithmetic(node, 0, false); }},
      {"Sum", drop_if_single_input},
      {"Tile", drop_if_same_shape},
      {"Transpose", simplify_transpose},
      {"ferrule::SumToShape", drop_if_same_shape},
  };
  for (const Node node : pass.nodes()) {
    const auto rule = kRules.find(node.op());
    // In a branch that is never taken, a node that inference refused has no type.
    if (rule == kRules.end() || !node.is(rule->first) || node.output().dtype() == DType::unknown) continue;
    if (const Value simpler = rule->second(node)) {
      pass.replace(node, {simpler});
      pass.count_match();
    }
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("simplify")
      .doc("Removes or joins shape ops and arithmetic where that changes no result, such as x * 1 or two transposes.")
      .stage(FRL_STAGE_CLEAN_UP, 40)
      .run(simplify)
      .example([](Editor& graph, uint64_t) {
        const Value x = graph.add_input("x", {DType::float32, {2, 3}});
        graph.add_output(exp(apply("Transpose", {apply("Transpose", {x * 1})})), "y");
      });
}

}  // namespace ferrule::passes
