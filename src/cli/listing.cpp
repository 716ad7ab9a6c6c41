#include "listing.hpp"

#include "arrays.hpp"

namespace ferrule::cli {

std::string spell_operand(const Context& context, Value value) {
  if (!value) return "_";
  const Array constant = value.constant();
  const bool brief = !value.producer() && is_plain(constant) && constant.rank() <= 1 && constant.size() <= 4;
  return brief ? preview(context, constant) : value.name();
}

std::string spell_node(const Context& context, Node node) {
  Strings outputs, types, attrs, inputs;
  for (const Value output : node.outputs()) {
    outputs.push_back(output ? output.name() : "_");
    if (output) types.push_back(to_string(output.type()));
  }
  for (const Attr& attr : node.attrs().given()) attrs.push_back(concat(attr.name(), "=", spell(context, attr.view())));
  for (const Value input : node.inputs()) inputs.push_back(spell_operand(context, input));
  return concat(join(outputs), " = ", node.op(), attrs.empty() ? "" : concat("[", join(attrs), "]"), "(", join(inputs),
                ") : ", join(types));
}

std::string spell(const Context& context, AttrView attr) {
  switch (attr.type()) {
    case FRL_ATTR_INT: return concat(attr.as<int64_t>());
    case FRL_ATTR_FLOAT: return concat(attr.as<double>());
    case FRL_ATTR_STRING: return concat("\"", attr.as<std::string>(), "\"");
    case FRL_ATTR_INTS: return concat(attr.as<Ints>());
    case FRL_ATTR_FLOATS: return concat(attr.as<Floats>());
    case FRL_ATTR_STRINGS: return concat(attr.as<Strings>());
    case FRL_ATTR_ARRAY: return preview(context, attr.as<Array>());
    case FRL_ATTR_GRAPH: return concat("<graph of ", counted(attr.as<Graph>().info().node_count, "node"), ">");
    default: return concat("<", format_bytes(attr.get()->count), ">");
  }
}

Strings list_graph(const Graph& graph) {
  const Context context = graph.context();
  Strings lines;
  for (const Value input : graph.inputs()) lines.push_back(concat("input ", input.name(), " : ", input.type()));
  for (const Node node : graph.nodes()) {
    lines.push_back(spell_node(context, node));
    for (const AttrView attr : node.attrs()) {
      if (attr.type() != FRL_ATTR_GRAPH) continue;
      lines.push_back(concat("  ", attr.name(), ":"));
      for (const std::string& line : list_graph(attr.as<Graph>())) lines.push_back("    " + line);
    }
  }
  const Strings names = graph.output_names();
  const std::vector<Type> types = graph.output_types();
  for (size_t i = 0; const Value output : graph.outputs()) {
    const std::string& name = names[i];
    const std::string source = spell_operand(context, output);
    lines.push_back(concat("output ", name, source == name ? "" : " = " + source, " : ", types[i++]));
  }
  return lines;
}

}  // namespace ferrule::cli
