#include "check/cases.hpp"

#include "check/journal.hpp"

namespace ferrule::cli {
namespace {

std::string port_name(const frl_port* const* ports, int64_t count, int64_t index) {
  if (count == 0) return concat(index);
  const frl_port& port = *ports[std::min(index, count - 1)];
  return (port.flags & FRL_PORT_VARIADIC) != 0 ? concat(port.name, index - (count - 1)) : port.name;
}

DTypes allowed_dtypes(const frl_port& port) { return port.dtypes != 0 ? DTypes(port.dtypes) : kNumbersAndBool; }

Array guess_array(const Context& context, DType dtype, const Ints& dims, Random& random) {
  if (dtype != DType::string) return random_array(context, dtype, dims, random);
  const Strings words{"", "a", "two words", "Größe"};
  Strings strings(product(dims));
  for (std::string& text : strings) text = words[random() % words.size()];
  return Array::from_strings(context, dims, strings);
}

Attrs guess_required_attrs(const frl_op_desc& op) {
  Attrs attrs;
  for (const frl_attr* attr : std::span(op.attrs, op.attr_count)) {
    if ((attr->flags & FRL_ATTR_REQUIRED) == 0) continue;
    if (attr->type == FRL_ATTR_INT || attr->type == FRL_ATTR_FLOAT) attrs.emplace_back(attr->name, 1);
    if (attr->type == FRL_ATTR_INTS || attr->type == FRL_ATTR_FLOATS) attrs.emplace_back(attr->name, Ints{1});
  }
  return attrs;
}

/// Makes a case from the schema alone. Every input has the shape `dims`, and has `dtype` if its port allows that.
Case guess_case(const Context& context, const frl_op_desc& op, DType dtype, const Ints& dims, bool with_optional,
                Random& random) {
  Case guess{concat(Type(dtype, to_shape(dims)), with_optional ? " with optional ports" : ""),
             Case::Origin::schema,
             {.op = op_name(op), .attrs = guess_required_attrs(op), .version = op.version}};
  for (const frl_port* port : std::span(op.inputs, op.input_count)) {
    const bool variadic = (port->flags & FRL_PORT_VARIADIC) != 0;
    const std::vector<DType> choices = usual_dtypes(allowed_dtypes(*port));
    if (choices.empty() || (!with_optional && !variadic && (port->flags & FRL_PORT_OPTIONAL) != 0)) {
      guess.inputs.emplace_back();
      continue;
    }
    const DType chosen = allowed_dtypes(*port).contains(dtype) ? dtype : choices.front();
    for (int i = 0; i < (variadic ? 2 : 1); ++i) guess.inputs.push_back(guess_array(context, chosen, dims, random));
  }
  if (with_optional) guess.node.output_count = op.output_count;
  return guess;
}

/// Returns `base` with the shape `dims` for its first input and for those of the same shape. `dims` must describe at
/// most one element.
Case reshaped(const Context& context, Case base, const Ints& dims, const char* label) {
  const Ints old = dims_of(base.inputs.front());
  for (Array& input : base.inputs) {
    if (!input || input.kind() != Kind::dense || dims_of(input) != old) continue;
    input = is_plain(input)
                ? Array::create(context, input.dtype(), dims, input.data())
                : Array::from_strings(context, dims, Strings(product(dims), std::string(input.strings()[0])));
  }
  base.label += concat(", ", label);
  base.origin = Case::Origin::other_shape;
  return base;
}

}  // namespace

std::vector<DType> usual_dtypes(DTypes dtypes) {
  std::vector<DType> order{DType::float32,  DType::float64, DType::int64,   DType::int32, DType::float16,
                           DType::bfloat16, DType::uint8,   DType::int8,    DType::int16, DType::uint16,
                           DType::uint32,   DType::uint64,  DType::boolean, DType::string};
  std::erase_if(order, [&](DType dtype) { return !dtypes.contains(dtype); });
  return order;
}

const frl_port* input_port(const frl_op_desc& op, const Case& c, size_t index) {
  if (op.input_count == 0 || index + c.node.capture_count >= c.inputs.size()) return nullptr;
  return op.inputs[std::min<size_t>(index, op.input_count - 1)];
}

std::string input_name(const frl_op_desc& op, const Case& c, size_t index) {
  return input_port(op, c, index) != nullptr ? port_name(op.inputs, op.input_count, index) : concat("capture", index);
}

std::string output_name(const frl_op_desc& op, size_t index) { return port_name(op.outputs, op.output_count, index); }

Case example_case(const Context& context, const frl_op_desc& op, int64_t index, uint64_t seed) {
  const GraphBuilder editor(context);
  check(op.example(op.user_data, editor.get(), index, seed));
  const std::vector<Node> nodes = editor.nodes();
  const auto is_constant = [](Value input) { return !input || input.constant(); };
  if (nodes.size() != 1 || nodes[0].op() != op_name(op) || !std::ranges::all_of(nodes[0].inputs(), is_constant)) {
    throw Finding("an example must be one node of its op, on constants");
  }
  Case example{concat("example ", index), Case::Origin::example, NodeDesc::like(nodes[0])};
  for (const Value input : nodes[0].inputs()) example.inputs.push_back(input ? input.constant() : Array());
  return example;
}

std::vector<Case> schema_cases(const Context& context, const frl_op_desc& op, uint64_t seed) {
  std::vector<DType> dtypes = usual_dtypes(op.input_count > 0 ? allowed_dtypes(*op.inputs[0]) : DType::float32);
  if (dtypes.empty()) return {};
  Random random(seed);
  std::vector<Case> cases;
  cases.reserve(dtypes.size());
  for (const DType dtype : dtypes) cases.push_back(guess_case(context, op, dtype, {2, 3}, false, random));
  if (op.input_count == 0) return cases;

  // The square shape is valid for matrix products. The last is large enough for SIMD loops, their tails and threads.
  for (const Ints& dims : {Ints{7}, Ints{4, 4}, Ints{2, 3, 5}, Ints{1, 2, 5, 5}, Ints{3, 7001}}) {
    cases.push_back(guess_case(context, op, dtypes.front(), dims, false, random));
  }
  const auto is_optional = [](const frl_port* port) { return (port->flags & FRL_PORT_OPTIONAL) != 0; };
  if (std::any_of(op.inputs, op.inputs + op.input_count, is_optional) ||
      std::any_of(op.outputs, op.outputs + op.output_count, is_optional)) {
    cases.push_back(guess_case(context, op, dtypes.front(), {4, 4}, true, random));
  }
  return cases;
}

std::vector<Case> model_cases(const Graph& model, const Arrays& inputs, const frl_op_desc& op) {
  constexpr size_t kMaxCases = 3;
  std::vector<Case> cases;
  for (const Node node : model.nodes()) {
    if (node.op() != op_name(op) || node.info().op->version != op.version || cases.size() == kMaxCases) continue;
    Strings names;
    for (const Value input : node.inputs()) {
      if (input) names.push_back(input.name());
    }
    const Arrays computed = names.empty() ? Arrays() : compile(model, {.optimize = {.outputs = names}}).run(inputs);
    Case& c =
        cases.emplace_back(concat("node ", cases.size(), " of the model"), Case::Origin::example, NodeDesc::like(node));
    for (auto next = computed.begin(); const Value input : node.inputs()) c.inputs.push_back(input ? *next++ : Array());
  }
  return cases;
}

std::vector<Case> variants_of(const Context& context, const frl_op_desc& op, const Case& base) {
  if (base.inputs.empty() || !base.inputs[0] || base.inputs[0].kind() != Kind::dense) return {};
  const Array& first = base.inputs[0];
  std::vector<Case> variants;
  if (first.size() > 0) {
    Ints no_rows = first.rank() > 0 ? dims_of(first) : Ints{0};
    Ints no_columns = no_rows;
    no_rows.front() = no_columns.back() = 0;
    variants.push_back(reshaped(context, base, no_rows, "empty first axis"));
    if (first.rank() > 1) variants.push_back(reshaped(context, base, no_columns, "empty last axis"));
    if (first.rank() > 0) variants.push_back(reshaped(context, base, {}, "rank 0"));
  }
  const frl_port* port = input_port(op, base, 0);
  if (base.origin == Case::Origin::example && port != nullptr && kFloats.contains(first.dtype())) {
    for (const DType dtype : {DType::float32, DType::float64, DType::float16, DType::int32}) {
      if (dtype == first.dtype() || !allowed_dtypes(*port).contains(dtype)) continue;
      Case& variant = variants.emplace_back(converted(context, op, base, first.dtype(), dtype));
      variant.label += concat(", as ", dtype);
      variant.origin = Case::Origin::other_dtype;
    }
  }
  return variants;
}

Case converted(const Context& context, const frl_op_desc& op, Case base, DTypes from, DType to) {
  for (size_t i = 0; i < base.inputs.size(); ++i) {
    Array& input = base.inputs[i];
    const frl_port* port = input_port(op, base, i);
    if (is_plain(input) && from.contains(input.dtype()) && port != nullptr && allowed_dtypes(*port).contains(to)) {
      input = input.cast(context, to);
    }
  }
  return base;
}

}  // namespace ferrule::cli
