#include "picture.hpp"

#include <map>
#include <set>
#include <system_error>

#include "listing.hpp"
#include "program.hpp"

namespace ferrule::cli {
namespace {

/// A DOT string that shows `lines` as they are. Graphviz would otherwise expand escapes and HTML entities.
std::string dot_label(const Strings& lines) {
  Strings escaped;
  for (const std::string& line : lines) {
    std::string& text = escaped.emplace_back();
    for (const char letter : printable(line)) {
      if (letter == '"' || letter == '\\') text += '\\';
      text += letter;
      if (letter == '&') text += "amp;";
    }
  }
  return concat("label=\"", join(escaped, "\\n"), "\"");
}

class Drawing {
 public:
  void add(const Excerpt& excerpt) {
    const Graph& graph = excerpt.graph;
    const bool is_whole = std::ssize(excerpt.nodes) == graph.info().node_count;
    sources_.clear();
    if (!excerpt.title.empty()) dot_ += concat("subgraph cluster", count_, " {\n", dot_label({excerpt.title}), ";\n");
    for (const Value input : is_whole ? graph.inputs() : Values()) add_source(input);
    for (const Node node : excerpt.nodes) {
      const bool is_marked = std::ranges::count(excerpt.marked, node) > 0;
      add_node(graph.context(), node, is_marked ? excerpt.colour : node.info().op != nullptr ? "whitesmoke" : "salmon");
    }
    const Strings names = graph.output_names();
    for (size_t i = 0; const Value output : graph.outputs()) {
      if (is_whole || sources_.contains(output.get())) add_box({names[i]}, "palegreen", {output}, {});
      ++i;
    }
    for (const Node node : is_whole ? std::vector<Node>() : excerpt.nodes) add_absent_users(node, excerpt.nodes);
    if (!excerpt.title.empty()) dot_ += "}\n";
  }

  std::string dot() const { return dot_ + "}\n"; }

 private:
  /// Adds a box for a graph input, or for a value whose producer is not in the picture.
  void add_source(Value value) {
    if (value.is_input()) return add_box({value.name()}, "lightblue", {}, {value});
    add_box({concat("from ", value.producer().op()), value.name()}, "white", {}, {value});
  }

  void add_node(const Context& context, Node node, const char* colour) {
    Strings lines{node.op()};
    if (!node.name().empty()) lines.push_back(node.name());
    for (const Value input : node.inputs()) {
      if (!input || sources_.contains(input.get())) continue;
      if (input.is_input() || input.producer()) {
        add_source(input);
      } else {
        lines.push_back(concat(spell_operand(context, input), " : ", input.type()));
      }
    }
    add_box(lines, colour, node.inputs(), node.outputs());
  }

  void add_absent_users(Node node, const std::vector<Node>& drawn) {
    for (const Value output : node.outputs()) {
      std::set<std::string> ops;
      for (const Node user : output ? output.users() : std::vector<Node>()) {
        if (std::ranges::count(drawn, user) == 0) ops.insert(user.op());
      }
      if (!ops.empty()) add_box({"to " + join({ops.begin(), ops.end()})}, "white", {output}, {});
    }
  }

  void add_box(const Strings& lines, const char* colour, const Values& inputs, const Values& outputs) {
    const int64_t box = count_++;
    dot_ += concat("n", box, " [", dot_label(lines), ", fillcolor=", colour, "];\n");
    for (const Value input : inputs) {
      const auto source = sources_.find(input.get());
      if (source == sources_.end()) continue;
      dot_ += concat("n", source->second, " -> n", box, " [", dot_label({concat(" ", input.type())}), "];\n");
    }
    for (const Value output : outputs) {
      if (output) sources_[output.get()] = box;
    }
  }

  std::string dot_ =
      "digraph model {\n"
      "graph [fontname=\"sans-serif\"];\n"
      "node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\", fontsize=11];\n"
      "edge [fontname=\"sans-serif\", fontsize=9];\n";
  int64_t count_ = 0;
  std::map<const frl_value*, int64_t> sources_;  // The box that gives each value.
};

std::vector<Node> nodes_above(Node node) {
  std::vector<Node> producers;
  for (const Value input : node.inputs()) {
    if (input && input.producer()) producers.push_back(input.producer());
  }
  return producers;
}

std::vector<Node> nodes_below(Node node) {
  std::vector<Node> users;
  for (const Value output : node.outputs()) {
    if (output) std::ranges::copy(output.users(), std::back_inserter(users));
  }
  return users;
}

}  // namespace

Excerpt Excerpt::around(const Graph& graph, const std::vector<Node>& marked, int64_t steps) {
  std::set<const frl_node*> chosen;
  for (const auto neighbours : {nodes_above, nodes_below}) {
    std::vector<Node> edge = marked;
    std::set<const frl_node*> seen;
    for (int64_t step = 0; step <= steps && !edge.empty(); ++step) {
      for (const Node node : std::exchange(edge, {})) {
        if (seen.insert(node.get()).second) std::ranges::copy(neighbours(node), std::back_inserter(edge));
      }
    }
    chosen.merge(seen);
  }
  Excerpt excerpt{graph, graph.nodes(), marked};
  std::erase_if(excerpt.nodes, [&](Node node) { return !chosen.contains(node.get()); });
  return excerpt;
}

std::string draw_svg(const std::vector<Excerpt>& excerpts) {
  Drawing drawing;
  for (const Excerpt& excerpt : excerpts) drawing.add(excerpt);
  try {
    const ProgramResult result = run_program({"dot", "-Tsvg"}, drawing.dot());
    require(result.succeeded, "Graphviz's dot failed");
    return result.output;
  } catch (const std::system_error& error) {
    fail("--svg needs Graphviz's dot on PATH: ", error.code().message());
  }
}

}  // namespace ferrule::cli
