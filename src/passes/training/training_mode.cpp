// The gradient of If, Loop or Scan runs the subgraph again, which must then drop the same elements. So inside a
// subgraph a mask is a pure function of a counter, which the main graph draws once for each step. That counter, and the
// running statistics, go into each subgraph as further inputs and come out as further outputs.
#include "training/training_mode.hpp"

#include "training/scope.hpp"

namespace ferrule::passes {
namespace {

/// A node whose op has a training form. See `frl_training_v1`.
class Layer {
 public:
  static bool is_one(Node node) { return node.find_interface(FRL_TRAINING_V1) != nullptr; }

  explicit Layer(Node node) : node_(node), offered_(*node.find_interface(FRL_TRAINING_V1)) {}

  bool draws_numbers() const { return (node_.info().op->flags & FRL_OP_RANDOM) != 0; }

  /// Returns the positions of the inputs that each step updates, such as the running mean and variance.
  Ints statistics() const {
    Ints positions;
    for (int64_t i = 0; i < std::min<int64_t>(node_.input_count(), 64); ++i) {
      if ((table().statistics & FRL_BIT(i)) != 0 && node_.input(i)) positions.push_back(i);
    }
    return positions;
  }

  /// Replaces the node with its training form. Returns the new outputs, and the next value of each updated input.
  std::pair<Values, Values> train(const Editor& editor, Value noise) const {
    std::vector<const frl_value*> outputs(node_.output_count()), next(node_.input_count());
    const frl_training_form form{sizeof form, editor.get(), node_.get(), noise.get(), outputs.data(), next.data()};
    if (frl_error* error = table().expand(offered_.user_data, &form)) throw Error(error).within(label(node_));
    for (const int64_t input : statistics())
      require(next[input] != nullptr, "the training form of ", label(node_), " does not update input ", input);
    const Values results(outputs.begin(), outputs.end());
    editor.replace(node_, results);
    return {results, Values(next.begin(), next.end())};
  }

 private:
  const frl_training_v1& table() const { return *static_cast<const frl_training_v1*>(offered_.table); }

  Node node_;
  const frl_interface& offered_;
};

/// The layers in the node's subgraphs.
std::vector<Node> inner_layers(Node node) {
  std::vector<Node> layers;
  for (const Graph& graph : subgraphs_of(node)) {
    for (const Node inner : graph.nodes()) {
      if (Layer::is_one(inner)) layers.push_back(inner);
      std::ranges::copy(inner_layers(inner), std::back_inserter(layers));
    }
  }
  return layers;
}

void require_own_statistic(Node layer, Value statistic, bool is_unique = true) {
  require((statistic.constant() || statistic.is_parameter()) && statistic.info().user_count == 1 && is_unique,
          label(layer), " needs running statistics that are constants of its own, which \"", statistic.name(),
          "\" is not");
}

/// Draws uniform numbers in [0, 1) in the shape of `like` with SplitMix64, and advances `counter` by their count.
Value draw_units(Value& counter, Value like) {
  const Editor editor(like);
  const auto word = [&](uint64_t number) {
    return editor.constant(Array::from(editor.context(), {}, std::vector<uint64_t>{number}));
  };
  const auto shifted = [&](Value x, uint64_t bits) {
    return apply("BitShift", {x, word(bits)}, {{"direction", "RIGHT"}});
  };
  const auto folded = [&](Value x, uint64_t bits) { return apply("BitwiseXor", {x, shifted(x, bits)}); };

  const Value count = apply("Size", {like});
  const Value offsets = cast(apply("Range", {editor.integer(0), count, editor.integer(1)}), DType::uint64);
  Value bits = (counter + offsets) * word(0x9E3779B97F4A7C15);
  bits = folded(bits, 30) * word(0xBF58476D1CE4E5B9);
  bits = folded(bits, 27) * word(0x94D049BB133111EB);
  counter = counter + cast(count, DType::uint64);
  const Value units = cast(shifted(bits, 40), DType::float32) * 0x1p-24;
  return apply("Reshape", {units, apply("Shape", {like})}, {{"allowzero", 1}});
}

/// The positions at which extra state is inserted into the inputs and outputs of an If, Loop or Scan, and of its body.
/// Among the node's outputs, the state always comes first.
struct Slots {
  explicit Slots(Node node) {
    if (node.is("If")) {
      node_input = 1;
      are_captures = true;
    } else if (node.is("Loop")) {
      node_input = body_input = 2;
      body_output = 1;
    } else if (!node.is("Scan")) {
      throw Error(FRL_ERROR_UNSUPPORTED, concat("Dropout and BatchNormalization cannot be put in training mode inside ",
                                                label(node), "; set training_mode to 0 to train without it"));
    }
  }

  size_t node_input = 0, body_input = 0, body_output = 0;
  bool are_captures = false;
};

/// Copies control-flow nodes with their subgraphs in training mode. Each `state` holds the random counter, followed by
/// the running statistics.
class SubgraphRewriter {
 public:
  explicit SubgraphRewriter(Strings statistics) : statistics_(std::move(statistics)) {}

  /// Adds the copy of `node`, updates `state`, and returns the values that replace the node's outputs.
  Values add_node(const Editor& editor, Node node, Values inputs, Values& state) const {
    const Slots slots(node);
    const auto count = std::ssize(state);
    NodeDesc desc{.op = node.op(),
                  .output_count = node.output_count() + count,
                  .name = node.name(),
                  .capture_count = node.info().capture_count + (slots.are_captures ? count : 0)};
    for (const Attr& attr : node.attrs().given()) {
      const bool is_graph = attr.view().type() == FRL_ATTR_GRAPH;
      desc.attrs.push_back(is_graph ? Attr(attr.name(), rewrite(attr.view().as<Graph>(), slots, state)) : attr);
    }
    inputs.resize(std::max(inputs.size(), slots.node_input));
    inputs.insert(inputs.begin() + static_cast<ptrdiff_t>(slots.node_input), state.begin(), state.end());
    const Values outputs = editor.add_node(desc, inputs).outputs();
    state.assign(outputs.begin(), outputs.begin() + count);
    return {outputs.begin() + count, outputs.end()};
  }

 private:
  Graph rewrite(const Graph& graph, const Slots& slots, Values state) const {
    const GraphBuilder editor(graph.context(), {}, FRL_EDITOR_DEFER_ERRORS);
    for (const auto& [key, value] : graph.metadata()) editor.set_metadata(key, value);
    std::unordered_map<const frl_value*, Value> copies{{nullptr, Value()}};
    const Values inputs = graph.inputs(), outputs = graph.outputs();
    for (size_t i = 0; i <= inputs.size(); ++i) {
      for (size_t k = 0; i == slots.body_input && k < state.size(); ++k) {
        state[k] = editor.add_input(concat("training.state", k), Type(state[k].dtype()));
      }
      if (i == inputs.size()) break;
      Type type = inputs[i].type();
      std::ranges::replace_if(type.shape, std::not_fn(&Dim::known), Dim());
      copies[inputs[i].get()] = editor.add_input(inputs[i].name(), type);
    }
    for (const Value value : graph.constants()) copies[value.get()] = editor.constant(value.constant(), value.name());

    for (const Node node : graph.nodes()) {
      Values operands = node.inputs();
      for (Value& operand : operands) operand = copies.at(operand.get());
      const Values results = add_inner_node(editor, node, operands, state);
      for (int64_t i = 0; i < node.output_count(); ++i) copies.emplace(node.output(i).get(), results[i]);
    }

    const Strings names = graph.output_names();
    for (size_t i = 0; i < outputs.size(); ++i) {
      for (size_t k = 0; i == slots.body_output && k < state.size(); ++k) {
        editor.add_output(state[k], concat("training.next", k));
      }
      editor.add_output(copies.at(outputs[i].get()), names[i]);
    }
    return editor.finish();
  }

  Values add_inner_node(const Editor& editor, Node node, Values inputs, Values& state) const {
    if (Layer::is_one(node)) {
      const Ints statistics = Layer(node).statistics();
      for (const int64_t input : statistics) inputs[input] = state[place_of(node.input(input))];
      const Layer copy(editor.add_node(NodeDesc::like(node), inputs));
      const auto [outputs, next] = copy.train(editor, copy.draws_numbers() ? draw_units(state[0], inputs[0]) : Value());
      for (const int64_t input : statistics) state[place_of(node.input(input))] = next[input];
      return outputs;
    }
    if (!inner_layers(node).empty()) return add_node(editor, node, inputs, state);
    return editor.add_node(NodeDesc::like(node), inputs).outputs();
  }

  size_t place_of(Value statistic) const {
    return 1 + std::ranges::find(statistics_, statistic.name()) - statistics_.begin();
  }

  Strings statistics_;
};

class TrainingMode {
 public:
  explicit TrainingMode(const Editor& editor) : editor_(editor) {}

  void visit(Node node) {
    if (Layer::is_one(node)) {
      visit_layer(node);
    } else if (const std::vector<Node> layers = inner_layers(node); !layers.empty()) {
      visit_subgraphs(node, layers);
    }
  }

  const std::vector<Update>& updates() const { return updates_; }

 private:
  void visit_layer(Node node) {
    const Layer layer(node);
    const Ints statistics = layer.statistics();
    for (const int64_t input : statistics) {
      require_own_statistic(node, node.input(input));
      as_parameter(editor_, node.input(input));
    }
    const Values inputs = node.inputs(), next = layer.train(editor_, {}).second;
    for (const int64_t input : statistics) updates_.push_back({inputs[input], next[input]});
  }

  void visit_subgraphs(Node node, const std::vector<Node>& layers) {
    const Attrs range{{"shape", Ints()}, {"dtype", DType::float64}, {"high", 0x1p53}};
    Values state{cast(editor_.op("RandomUniform", {}, range), DType::uint64)};
    Strings names;
    const Scope scope(editor_);
    for (const Node layer : layers) {
      for (const int64_t input : Layer(layer).statistics()) {
        const Value statistic = layer.input(input);
        const std::string& name = names.emplace_back(statistic.name());
        require_own_statistic(layer, statistic, !scope.find(name) && std::ranges::count(names, name) == 1);
        state.push_back(editor_.add_parameter(name, statistic.constant()));
      }
    }
    const Values parameters = state;
    editor_.replace(node, SubgraphRewriter(names).add_node(editor_, node, node.inputs(), state));
    for (size_t i = 1; i < state.size(); ++i) updates_.push_back({parameters[i], state[i]});
  }

  Editor editor_;
  std::vector<Update> updates_;
};

}  // namespace

Value as_parameter(const Editor& editor, Value value) {
  if (value.is_parameter()) return value;
  require(static_cast<bool>(value.constant()), "\"", value.name(), "\" is neither a constant nor a parameter");
  const Value parameter = editor.add_parameter(value.name(), value.constant());
  editor.replace(value, parameter);
  return parameter;
}

std::vector<Update> enter_training_mode(const Editor& editor) {
  TrainingMode mode(editor);
  for (const Node node : editor.nodes()) mode.visit(node);
  return mode.updates();
}

}  // namespace ferrule::passes
