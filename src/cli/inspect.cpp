/// `ferrule inspect`.
#include "arrays.hpp"
#include "listing.hpp"
#include "outputs.hpp"
#include "picture.hpp"
#include "plugin_record.hpp"

namespace ferrule::cli {
namespace {

/// Decides by the name, never by the contents, so that a library disguised as a model is not loaded as code.
bool names_a_plugin(const std::filesystem::path& target) {
  if (target == kBuiltin || target.extension() == ".so") return true;
  return !target.has_extension() && !target.has_parent_path() && !std::filesystem::is_regular_file(target);
}

int64_t stored_bytes(const Array& array) {
  int64_t bytes = is_plain(array) ? array.byte_size() : 0;
  for (const Array& part : array.parts()) bytes += stored_bytes(part);
  return bytes;
}

void add_totals(const Graph& graph, ModelRecord& model) {
  for (const Value constant : graph.constants()) {
    model.parameter_count += constant.constant().size();
    model.parameter_bytes += stored_bytes(constant.constant());
  }
  for (const Node node : graph.nodes()) {
    ++model.op_counts[node.op()];
    if (node.info().op == nullptr) model.missing_ops[node.op()] = node.info().version;
    for (const AttrView attr : node.attrs()) {
      if (attr.type() == FRL_ATTR_GRAPH) add_totals(attr.as<Graph>(), model);
    }
  }
}

ValueRecord describe_value(Value value) {
  return value ? ValueRecord{value.name(), to_string(value.type())} : ValueRecord{};
}

std::map<std::string, std::string> metadata_of(const Graph& graph) {
  const auto entries = graph.metadata();
  return {entries.begin(), entries.end()};
}

ModelRecord describe_model(const Graph& graph) {
  ModelRecord model{.metadata = metadata_of(graph)};
  for (const Value input : graph.inputs()) model.inputs.push_back(describe_value(input));
  const Strings names = graph.output_names();
  for (const Type& type : graph.output_types()) model.outputs.push_back({names[model.outputs.size()], to_string(type)});
  for (const Node node : graph.nodes()) {
    NodeRecord& record = model.nodes.emplace_back(NodeRecord{node.name(), node.op()});
    for (const Value input : node.inputs()) record.inputs.push_back(input ? input.name() : "");
    for (const Value output : node.outputs()) record.outputs.push_back(describe_value(output));
    for (const Attr& attr : node.attrs().given()) {
      record.attributes.emplace(attr.name(), spell(graph.context(), attr.view()));
    }
  }
  add_totals(graph, model);
  return model;
}

bool is_array_file(const Graph& graph) { return graph.info().node_count == 0 && graph.info().input_count == 0; }

ArrayFileRecord describe_arrays(const Graph& graph) {
  ArrayFileRecord file{.metadata = metadata_of(graph)};
  const Strings names = graph.output_names();
  for (const Value output : graph.outputs()) {
    const Array array = output.constant();
    file.arrays.push_back(
        {names[file.arrays.size()], to_string(array.type()), stored_bytes(array), preview(graph.context(), array)});
  }
  return file;
}

void print_section(const std::string& title, std::vector<Row> rows, std::string_view alignment = {}) {
  if (rows.empty()) return;
  print(title);
  print_table(std::move(rows), "  ", alignment);
}

void print_values(const std::string& title, const std::vector<ValueRecord>& values) {
  std::vector<Row> rows;
  rows.reserve(values.size());
  for (const auto& [name, type] : values) rows.push_back({name, type});
  print_section(title, std::move(rows));
}

void print_metadata(const std::map<std::string, std::string>& metadata) {
  std::vector<Row> rows;
  rows.reserve(metadata.size());
  for (const auto& [key, value] : metadata) rows.push_back({key, value});
  print_section("metadata", std::move(rows));
}

/// The summary comes last, where it stays in sight below a long graph.
void print_model(const Graph& graph, const ModelRecord& model) {
  print("graph");
  for (const std::string& line : list_graph(graph)) print("  " + line);
  print_metadata(model.metadata);
  print_values("inputs", model.inputs);
  print_values("outputs", model.outputs);

  std::vector<Row> counts, missing;
  counts.reserve(model.op_counts.size());
  missing.reserve(model.missing_ops.size());
  for (const auto& [op, count] : model.op_counts) counts.push_back({op, concat(count)});
  for (const auto& [op, version] : model.missing_ops) missing.push_back({op, concat("version ", version)});
  print_section("ops", std::move(counts), "lr");
  print_section("parameters",
                {{concat(counted(model.parameter_count, "element"), " in ", format_bytes(model.parameter_bytes))}});
  print_section("missing ops (load their plugin with --plugin)", std::move(missing));
}

void print_arrays(const ArrayFileRecord& file) {
  std::vector<Row> rows;
  rows.reserve(file.arrays.size());
  for (const auto& [name, type, bytes, elements] : file.arrays) {
    rows.push_back({name, type, format_bytes(bytes), elements});
  }
  print_section("arrays", std::move(rows), "llr");
  print_metadata(file.metadata);
}

void print_placement(const Graph& graph, const InspectArgs& args) {
  const std::string places[] = {"", args.device, "cpu (fallback)", "view", "host (shapes)", "decided by the call"};
  std::map<std::pair<int64_t, std::string>, int64_t> counts;
  int64_t totals[std::size(places)] = {};
  std::vector<Row> ops, fallbacks;
  const auto note = [&](const frl_placement& placement) {
    const Node node(placement.node);
    ++counts[{placement.place, node.op()}];
    ++totals[placement.place];
    if (placement.place != FRL_PLACE_FALLBACK) return;
    Strings types;
    for (const Value input : node.inputs()) types.push_back(input ? to_string(input.type()) : "none");
    fallbacks.push_back(
        {node.name().empty() && node.output() ? node.output().name() : node.name(), node.op(), join(types)});
  };
  place(graph, {.device = args.device, .optimize = parse_passes(graph.context(), args.passes)}, note);
  ops.reserve(counts.size());
  for (const auto& [key, count] : counts) ops.push_back({places[key.first], key.second, concat(count)});
  print_section("placement", std::move(ops), "llr");
  print_section("nodes that fall back", std::move(fallbacks));
  print(concat(counted(totals[FRL_PLACE_DEVICE], "node"), " on ", args.device, ", ", totals[FRL_PLACE_FALLBACK],
               " falling back to the CPU, ", totals[FRL_PLACE_UNDECIDED], " decided by the call"));
}

/// A node of the main graph, by its own name or by that of an output.
Node node_named(const Graph& graph, const std::string& name) {
  const std::vector<Node> nodes = graph.nodes();
  if (const auto found = std::ranges::find(nodes, name, &Node::name); found != nodes.end()) return *found;
  const Value value = graph.value(name);
  if (value.producer()) return value.producer();
  require(!value.users().empty(), "no node gives or uses \"", name, "\"");
  return *std::ranges::find_first_of(nodes, value.users());
}

void show_matches(const Graph& graph, const InspectArgs& args) {
  const std::vector<Occurrence> matches = graph.find(args.pattern);
  std::vector<Node> marked;
  int64_t drawn = 0;
  for (int64_t number = 1; const Occurrence& match : matches) {
    Strings bindings;
    for (const std::string& name : match.names)
      bindings.push_back(concat(name, " = ", spell_operand(graph.context(), match[name])));
    const bool is_in_main_graph = match.roots[0].info().graph == graph.get();
    print(concat("match ", number++, is_in_main_graph ? "" : " (in a subgraph)", ": ", join(bindings)));
    for (const Node node : match.nodes) print("  " + spell_node(graph.context(), node));
    if (!is_in_main_graph || (drawn > 0 && marked.size() + match.nodes.size() > kMostMarkedNodes / 2)) continue;
    marked.insert(marked.end(), match.nodes.begin(), match.nodes.end());
    ++drawn;
  }
  print(counted(std::ssize(matches), "match"));
  if (args.svg.empty()) return;
  require(drawn > 0, "the main graph has no match to draw");
  write_file(args.svg, draw_svg({Excerpt::around(graph, marked, args.steps.value_or(0))}));
  print(concat("drew ", counted(drawn, "match"), " in ", args.svg));
}

void draw_model(const Graph& graph, const InspectArgs& args) {
  constexpr int64_t kUsualSteps = 3, kMostReadableNodes = 100;
  const Excerpt excerpt =
      args.centre.empty() ? Excerpt::whole(graph)
                          : Excerpt::around(graph, {node_named(graph, args.centre)}, args.steps.value_or(kUsualSteps));
  write_file(args.svg, draw_svg({excerpt}));
  if (args.centre.empty() && graph.info().node_count > kMostReadableNodes)
    print_error(concat("the picture has ", graph.info().node_count, " nodes; --around or --find draws only a part"));
}

}  // namespace

void inspect(const InspectArgs& args) {
  protect_inputs(args);
  const Context context = open_context(args.plugins);
  if (names_a_plugin(args.target)) {
    if (!args.svg.empty()) throw UsageError("--svg draws a model, not a plugin");
    if (!args.pattern.empty()) throw UsageError("--find searches a model, not a plugin");
    if (!args.device.empty()) throw UsageError("--device places a model, not a plugin");
    const PluginRecord plugin = describe_plugin(context, args.target);
    return args.json ? print_json(plugin) : print_plugin(plugin);
  }

  const Graph graph = load_model(context, args.target, args.load_options);
  if (!args.device.empty()) return print_placement(graph, args);
  if (!args.pattern.empty()) return show_matches(graph, args);
  if (!args.svg.empty()) draw_model(graph, args);
  if (!args.centre.empty()) return;
  if (is_array_file(graph)) {
    const ArrayFileRecord file = describe_arrays(graph);
    return args.json ? print_json(file) : print_arrays(file);
  }
  const ModelRecord model = describe_model(graph);
  return args.json ? print_json(model) : print_model(graph, model);
}

}  // namespace ferrule::cli
