// Einsum as a chain of matrix products. The best order depends on the sizes, so it is decomposed once they are known.
#include <cmath>
#include <map>
#include <numeric>

#include "linear/einsum_equation.hpp"

namespace ferrule::ops {
namespace {

/// Each label's size. As in NumPy, an axis of 1 is broadcast.
std::map<char, Dim> label_sizes(Node node, const Equation& equation) {
  std::map<char, Dim> sizes;
  for (size_t input = 0; input < equation.inputs.size(); ++input) {
    const Labels& labels = equation.inputs[input];
    const Shape shape = node.input(input).shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Dim dim = shape[axis];
      require(!conflict(dim, shape[labels.find(labels[axis])]), "the diagonal of ", shape, " is not square");
      Dim& size = sizes.try_emplace(labels[axis], dim).first->second;
      require(!conflict(size, dim) || size == 1 || dim == 1, "axis ", axis, " of operand ", input, " has size ", dim,
              ", but its label has ", size, " elsewhere");
      size = broadcast(size, dim);
    }
  }
  return sizes;
}

void infer_einsum(Infer& infer) {
  const Equation equation(infer.node());
  const auto sizes = label_sizes(infer.node(), equation);
  Shape shape;
  for (const char label : equation.output) shape.push_back(sizes.at(label));
  infer.set_shape(0, shape);
}

/// Narrow operands are contracted in 32 bits, where floats round less and integers still wrap to the same result.
Value widened(Value x) {
  if (bits_of(x.dtype()) >= 32) return x;
  return cast(x, kHalves.contains(x.dtype()) ? DType::float32 : DType::int32);
}

class Contraction {
 public:
  explicit Contraction(const Decomposition& d) : d_(d), equation_(d.node()) {
    for (const auto& [label, size] : label_sizes(d.node(), equation_)) sizes_[label] = size.value();
  }

  Value build() {
    for (int64_t input = 0; input < d_.input_count(); ++input) terms_.push_back(simplify(input));
    for (Term& term : terms_) term = sum_out(term, needed_besides(&term, &term));
    while (terms_.size() > 1) contract_best_pair();
    return arrange(terms_[0], equation_.output, dims_of(equation_.output));
  }

 private:
  /// An operand with one axis for each label, none of them repeated or broadcast. `value` may still need reshaping to
  /// it.
  struct Term {
    Value value;
    Labels labels;
  };

  Ints dims_of(const Labels& labels) const {
    Ints dims(labels.size());
    std::ranges::transform(labels, dims.begin(), [&](char label) { return sizes_.at(label); });
    return dims;
  }
  int64_t size_of(const Labels& labels) const { return product(dims_of(labels)); }
  double cost_of(const Labels& labels) const {
    const Ints dims = dims_of(labels);
    return std::accumulate(dims.begin(), dims.end(), 1.0, std::multiplies());
  }

  Value reshape(Value x, const Ints& dims) const {
    return x.shape() == to_shape(dims) ? x : d_.op("Reshape", {x, d_.ints(dims)}, {{"allowzero", 1}});
  }

  /// Transposes the term so that its labels follow `order`, and reshapes it to `dims`.
  Value arrange(const Term& term, const Labels& order, const Ints& dims) const {
    Ints permutation;
    for (const char label : order) {
      if (has(term.labels, label)) permutation.push_back(term.labels.find(label));
    }
    if (std::ranges::is_sorted(permutation)) return reshape(term.value, dims);
    return reshape(d_.op("Transpose", {reshape(term.value, dims_of(term.labels))}, {{"perm", permutation}}), dims);
  }

  /// Drops an input's axes of size 1, and takes its diagonals.
  Term simplify(int64_t input) const {
    Term term{widened(d_.input(input))};
    const Shape shape = term.value.shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) term.labels += equation_.inputs[input][axis];
    }
    const Labels once = distinct(term.labels);
    if (once == term.labels) return term;

    // The flat offsets of the diagonal: a step along a label is a step along each of its axes.
    const Ints dims = dims_of(term.labels);
    Value offsets = d_.integer(0);
    for (const char label : once) {
      int64_t stride = 0;
      for (size_t axis = 0; axis < dims.size(); ++axis) {
        if (term.labels[axis] == label) stride += product(std::span(dims).subspan(axis + 1));
      }
      const Value steps = d_.op("Range", {d_.integer(0), d_.integer(sizes_.at(label)), d_.integer(1)});
      offsets = d_.op("Unsqueeze", {offsets, d_.ints({-1})}) + steps * d_.integer(stride);
    }
    return {d_.op("Gather", {reshape(term.value, {product(dims)}), offsets}), once};
  }

  /// The labels of the output and of the other terms.
  Labels needed_besides(const Term* a, const Term* b) const {
    Labels needed = equation_.output;
    for (const Term& term : terms_) {
      if (&term != a && &term != b) needed += term.labels;
    }
    return needed;
  }

  Term sum_out(const Term& term, const Labels& needed) const {
    Ints axes;
    for (size_t axis = 0; axis < term.labels.size(); ++axis) {
      if (!has(needed, term.labels[axis])) axes.push_back(axis);
    }
    if (axes.empty()) return term;
    return {d_.op("ReduceSum", {reshape(term.value, dims_of(term.labels)), d_.ints(axes)}, {{"keepdims", 0}}),
            select(term.labels, [&](char label) { return has(needed, label); })};
  }

  /// Greedily takes the pair that shrinks the data most, and then the cheapest. Outer products come last.
  void contract_best_pair() {
    std::tuple<bool, double, double, size_t, size_t> best{true, HUGE_VAL, HUGE_VAL, 0, 1};
    for (size_t i = 0; i < terms_.size(); ++i) {
      for (size_t j = i + 1; j < terms_.size(); ++j) {
        const Labels& a = terms_[i].labels;
        const Labels& b = terms_[j].labels;
        const Labels needed = needed_besides(&terms_[i], &terms_[j]);
        const Labels both = distinct(a + b);
        const Labels kept = select(both, [&](char label) { return has(needed, label); });
        const bool outer = !a.empty() && !b.empty() && both.size() == a.size() + b.size();
        best = std::min(best, {outer, cost_of(kept) - cost_of(a) - cost_of(b), cost_of(both), i, j});
      }
    }
    const auto [outer, growth, work, i, j] = best;
    terms_[i] = contract(terms_[i], terms_[j], needed_besides(&terms_[i], &terms_[j]));
    terms_.erase(terms_.begin() + j);
  }

  Term contract(const Term& a, const Term& b, const Labels& needed) const {
    const Labels inner = select(a.labels, [&](char label) { return !has(needed, label); });
    if (inner.empty()) return multiply(a, b);
    const Labels batch = select(a.labels, [&](char label) { return has(b.labels, label) && has(needed, label); });
    const Labels rows = select(a.labels, [&](char label) { return !has(b.labels, label); });
    const Labels columns = select(b.labels, [&](char label) { return !has(a.labels, label); });
    const auto matrices = [&](const Term& term, const Labels& first, const Labels& second) {
      Ints dims{size_of(first), size_of(second)};
      if (!batch.empty()) dims.insert(dims.begin(), size_of(batch));
      return arrange(term, batch + first + second, dims);
    };
    return {d_.op("MatMul", {matrices(a, rows, inner), matrices(b, inner, columns)}), batch + rows + columns};
  }

  /// A product with nothing to sum is a broadcast, in the layout of the larger term.
  Term multiply(const Term& a, const Term& b) const {
    const bool a_leads = cost_of(a.labels) >= cost_of(b.labels);
    const Labels order = distinct(a_leads ? a.labels + b.labels : b.labels + a.labels);
    const auto spread = [&](const Term& term) {
      Ints dims;
      for (const char label : order) dims.push_back(has(term.labels, label) ? sizes_.at(label) : 1);
      return arrange(term, order, dims);
    };
    return {spread(a) * spread(b), order};
  }

  const Decomposition& d_;
  Equation equation_;
  std::map<char, int64_t> sizes_;
  std::vector<Term> terms_;
};

Values decompose_einsum(Decomposition& d) {
  const auto is_sized = [](Value input) { return input.type().ranked && known(input.shape()); };
  if (!std::ranges::all_of(d.inputs(), is_sized)) return {};
  return {cast(Contraction(d).build(), d.input().dtype())};
}

/// Spells `labels` as equation text, giving letters to the axes of an ellipsis too.
std::string spell(const Equation& equation, const Labels& labels) {
  const Labels all = distinct(equation.all);
  require(all.size() <= Equation::kLetters.size(), "a gradient allows at most 52 distinct axes, not ", all.size());
  std::string text;
  for (const char label : labels) text += Equation::kLetters[all.find(label)];
  return text;
}

/// The output's gradient is contracted with the other operands, and spread over the axes that only this one has.
Value operand_gradient(const Gradient& g, const Equation& equation, int64_t operand) {
  Values factors{g.output_grad()};
  Labels available = equation.output;
  std::string text = spell(equation, equation.output);
  for (int64_t other = 0; other < g.input_count(); ++other) {
    if (other == operand) continue;
    factors.push_back(g.input(other));
    available += equation.inputs[other];
    text += ',' + spell(equation, equation.inputs[other]);
  }
  const Value x = g.input(operand);
  const Labels& labels = equation.inputs[operand];
  const Labels shared = select(labels, [&](char label) { return has(available, label); });
  Value grad = g.op("Einsum", factors, {{"equation", text + "->" + spell(equation, shared)}});

  const auto rank = std::ssize(labels);
  Ints missing;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!has(shared, labels[axis]) || labels.find(labels[axis]) != axis) missing.push_back(axis);
  }
  if (!missing.empty()) grad = g.op("Unsqueeze", {grad, g.ints(missing)});
  if (grad.shape() != x.shape()) grad = g.unbroadcast(g.op("Expand", {grad, g.op("Shape", {x})}), x);

  const auto indices_along = [&](int64_t axis) {
    Ints dims(rank - axis, 1);
    dims[0] = -1;
    const Value size = g.op("Gather", {g.op("Shape", {x}), g.integer(axis)});
    return g.op("Reshape", {g.op("Range", {g.integer(0), size, g.integer(1)}), g.ints(dims)});
  };
  for (const int64_t axis : missing) {
    const auto first = static_cast<int64_t>(labels.find(labels[axis]));
    if (first != axis) grad = grad * equal(indices_along(first), indices_along(axis));
  }
  return grad;
}

Values einsum_gradient(Gradient& g) {
  const Equation equation(g.node());
  Values grads(g.input_count());
  for (int64_t operand = 0; operand < g.input_count(); ++operand) {
    if (g.wants(operand)) grads[operand] = operand_gradient(g, equation, operand);
  }
  return grads;
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const auto random = [](Ints dims) { return Sample::random(std::move(dims)); };
  plugin.op("Einsum")
      .doc("Multiplies its operands, and sums over the axes whose labels the equation's output lacks.")
      .precision(Precision::narrow)
      .variadic_input("Inputs", same(kNumbers))
      .output("Output", same(kNumbers))
      .required_attr<std::string>("equation", "As in NumPy, such as \"...ij,jk->...ik\".")
      .pure()
      .infer(infer_einsum)
      .decompose(decompose_einsum)
      .gradient(einsum_gradient)
      .example({random({2, 3, 4}), random({1, 4, 2})}, {{"equation", "...ij,...jk->...ki"}})
      .example({random({2, 3}), random({3, 4}), random({4})}, {{"equation", "ij,jk,k"}})
      .example({random({3, 2, 3}), random({3, 4})}, {{"equation", "iji,ik->ik"}});
}

}  // namespace ferrule::ops
