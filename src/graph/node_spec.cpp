#include "graph/node_spec.hpp"

#include <ranges>

#include "graph/graph.hpp"

namespace frl {
namespace {

bool is_variadic(const std::vector<frl_port>& ports) {
  return !ports.empty() && (ports.back().flags & FRL_PORT_VARIADIC) != 0;
}

bool is_required(const frl_port& port) { return (port.flags & FRL_PORT_OPTIONAL) == 0; }

}  // namespace

NodeSpec NodeSpec::read(const frl_node_desc& desc) {
  NodeSpec spec{text_or_empty(desc.name), text_or_empty(desc.domain), required_text(desc.op_name, "the op's name"),
                desc.version, desc.capture_count};
  within([&] { return spec.label({}); },
         [&] {
           if (spec.version < 0 || spec.capture_count < 0) invalid("its version or capture count is negative");
           spec.attrs = Attrs::read(desc.attrs, desc.attr_count);
         });
  return spec;
}

SpecPtr NodeSpec::bound_to(std::shared_ptr<const Op> found) const {
  auto spec = std::make_shared<NodeSpec>(NodeSpec{name, domain, op_name, version, capture_count, {}, std::move(found)});
  spec->attrs =
      spec->op ? attrs.given().resolve(spec->op->schema.attrs, "attribute", spec->has(FRL_OP_OPEN_ATTRS)) : attrs;
  if (spec->op && domain.empty()) {
    // Whatever opset a file has, its older ops are held in the canonical one.
    const int64_t canonical = std::max<int64_t>(FRL_ONNX_OPSET, spec->op->desc.version);
    spec->version = version == 0 ? canonical : std::min(version, canonical);
  } else if (spec->op && version == 0) {
    spec->version = spec->op->desc.version;
  }
  spec->pure = spec->has(FRL_OP_PURE);
  for (const Graph* subgraph : subgraphs()) {
    if (std::ssize(subgraph->inputs) < capture_count) {
      invalid("it has ", counted(capture_count, "capture"), ", but a subgraph with ",
              counted(subgraph->inputs.size(), "input"));
    }
    if (subgraph->has_parameters()) invalid("a subgraph cannot have parameters; capture those of the main graph");
    if (subgraph->nesting >= kMaxNesting) invalid("subgraphs are nested more than ", kMaxNesting, " deep");
    spec->pure = spec->pure && subgraph->pure;
  }
  return spec;
}

std::vector<const Graph*> NodeSpec::subgraphs() const {
  std::vector<const Graph*> result;
  for (const frl_attr* attr : attrs) {
    if (attr->type == FRL_ATTR_GRAPH) result.push_back(from_handle<Graph>(attr->graph));
  }
  return result;
}

std::string NodeSpec::label(std::string_view output) const {
  if (name.empty() && output.empty()) return qualified_op();
  return concat("node ", name.empty() ? "for " + quote(output) : quote(name), " (", qualified_op(), ")");
}

int64_t mutated_input(const OpEntry& schema, size_t index) {
  const frl_port& port = port_for(schema.outputs, index);
  if ((port.flags & FRL_PORT_MUTATES) == 0) return -1;
  return port.mutated_input + static_cast<int64_t>(index) - (&port - schema.outputs.data());
}

void check_arity(const std::vector<frl_port>& ports, const std::vector<bool>& present, const char* noun) {
  if (present.size() > ports.size() && !is_variadic(ports)) {
    invalid("it has ", counted(present.size(), noun), ", but the op has at most ", ports.size());
  }
  for (size_t i = 0; i < std::max(ports.size(), present.size()); ++i) {
    const frl_port& port = port_for(ports, i);
    if (is_required(port) && (i >= present.size() || !present[i])) {
      invalid(noun, " ", i, " (", port.name, ") is required");
    }
  }
}

int64_t default_output_count(const NodeSpec& spec, int64_t input_count) {
  if (!spec.op) return 1;
  const std::vector<frl_port>& ports = spec.op->schema.outputs;
  if (is_variadic(ports) && (ports.back().flags & FRL_PORT_MUTATES) != 0) {
    return std::max<int64_t>(std::ssize(ports) - 1 + input_count - spec.capture_count - ports.back().mutated_input, 1);
  }
  const auto required_end = std::ranges::find_if(ports | std::views::reverse, is_required).base();
  return std::max<int64_t>(required_end - ports.begin(), 1);
}

}  // namespace frl
