#include "graph/inference.hpp"

#include <bit>

#include "graph/rules.hpp"

namespace frl {
namespace {

/// A loop infers its body until the shapes settle, so nested loops multiply their rounds. A subgraph's nodes may be
/// inferred this often on average, for each time that the outermost node asks.
constexpr int64_t kMaxInferences = 256;

bool is_typed(const Value* value) { return value != nullptr && value->type.dtype != FRL_DTYPE_UNKNOWN; }

/// The first argument of known dtype in a port of `group`, or -1.
int64_t group_leader(const Node& node, int64_t group) {
  const auto arguments = node.arguments();
  for (size_t i = 0; group != 0 && i < arguments.size(); ++i) {
    if (port_for(node.spec->op->schema.inputs, i).dtype_group == group && is_typed(arguments[i])) return i;
  }
  return -1;
}

void check_arguments(const Node& node) {
  const std::vector<frl_port>& ports = node.spec->op->schema.inputs;
  const auto arguments = node.arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!is_typed(arguments[i])) continue;
    const frl_port& port = port_for(ports, i);
    const Type& type = arguments[i]->type;
    const auto which = [&](size_t index) { return concat("input ", index, " (", port_for(ports, index).name, ")"); };
    if (!contains(port.kinds, type.kind)) {
      const bool sparse = type.kind == FRL_KIND_CSR || type.kind == FRL_KIND_ROW_SPARSE;
      const bool hint = sparse && contains(port.kinds, FRL_KIND_DENSE);
      invalid(which(i), " is a ", kind_name(type.kind), " array, which the op does not take",
              hint ? "; convert it with ferrule::ToDense" : "");
    }
    if (!contains(port.dtypes, type.dtype)) {
      invalid(which(i), " is ", dtype_name(type.dtype), ", but the op takes ", dtype_names(port.dtypes));
    }
    const int64_t leader = group_leader(node, port.dtype_group);
    if (leader >= 0 && arguments[leader]->type.dtype != type.dtype) {
      invalid(which(leader), " and ", which(i), " must have one dtype, but are ",
              dtype_name(arguments[leader]->type.dtype), " and ", dtype_name(type.dtype));
    }
  }
}

/// What the schema alone says of an output.
Type implied_type(const Node& node, size_t index) {
  const OpEntry& schema = node.spec->op->schema;
  if (const int64_t input = mutated_input(schema, index); input >= 0) {
    if (input >= std::ssize(node.arguments()) || node.inputs[input] == nullptr) {
      invalid("output ", index, " mutates input ", input, ", which is left out");
    }
    return node.inputs[input]->type;
  }
  const frl_port& port = port_for(schema.outputs, index);
  Type type;
  if (std::has_single_bit(port.kinds)) type.kind = std::countr_zero(port.kinds);
  if (std::has_single_bit(port.dtypes)) type.dtype = std::countr_zero(port.dtypes);
  if (const int64_t leader = group_leader(node, port.dtype_group); leader >= 0) {
    type.dtype = node.inputs[leader]->type.dtype;
  }
  return type;
}

void check_output(const Node& node, const Value& output) {
  const frl_port& port = port_for(node.spec->op->schema.outputs, output.output_index);
  const Type& type = output.type;
  if (is_typed(&output) && (!contains(port.dtypes, type.dtype) || !contains(port.kinds, type.kind))) {
    invalid("output ", output.output_index, " (", port.name, ") would be ", describe(type, node.graph->dims.get()),
            ", which the op's schema does not allow");
  }
  // The count is not needed, but computing it fails if the sizes overflow.
  if (type.is_resolved() && !is_container(type.kind)) element_count(type.dims);
  if (!output.elements) return;
  const bool integral = type.dtype == FRL_DTYPE_INT64 || type.dtype == FRL_DTYPE_INT32 || type.dtype == FRL_DTYPE_BOOL;
  if (!integral || !type.is_plain() || !type.is_resolved() ||
      element_count(type.dims) != std::ssize(*output.elements)) {
    fail(FRL_ERROR_PLUGIN, "inference gave ", counted(output.elements->size(), "element"), " for output ",
         output.output_index, ", which is ", describe(type));
  }
}

void infer_from_decomposition(Node& node) {
  const Expansion expansion(node, Expansion::Errors::while_symbolic_decline);
  if (!expansion) return;
  for (Value* output : node.outputs) {
    if (output == nullptr) continue;
    const Value& result = expansion.result(*output);
    if (is_typed(&result)) output->type = result.type;
    output->elements = result.elements;
  }
}

}  // namespace

void name_unknown_dims(std::vector<Dim>& dims, DimTable& table, bool sizes) {
  for (Dim& dim : dims) {
    if (dim == FRL_DIM_UNKNOWN) dim = table.create_symbol({}, sizes);
  }
}

void infer_node(Editor& editor, Node& node) {
  const Op* op = node.spec->op.get();
  if (op != nullptr) check_arguments(node);
  for (Value* output : node.outputs) {
    if (output == nullptr) continue;
    output->elements.reset();
    output->type = op != nullptr ? implied_type(node, output->output_index) : output->hint ? *output->hint : Type();
  }

  if (op != nullptr && can_apply_rules(node)) {
    if (op->desc.infer != nullptr) {
      Inference(editor, node).run();
    } else if (op->decomposition != nullptr) {
      infer_from_decomposition(node);
    }
  } else if (op != nullptr) {
    // A known dtype implies that the kind is known too.
    // So an output whose kind only `infer` could choose stays untyped.
    for (Value* output : node.outputs) {
      if (output != nullptr && !std::has_single_bit(port_for(op->schema.outputs, output->output_index).kinds)) {
        output->type = {};
      }
    }
  }

  for (Value* output : node.outputs) {
    if (output == nullptr) continue;
    name_unknown_dims(output->type.dims, *node.graph->dims, true);
    if (output->elements) name_unknown_dims(*output->elements, *node.graph->dims, false);
    if (op != nullptr) check_output(node, *output);
  }
}

Inference::Inference(Editor& editor, Node& node) : frl_infer{sizeof(frl_infer)}, editor_(editor), node_(node) {
  const OpEntry& schema = node.spec->op->schema;
  const size_t padded_inputs = std::max(node.inputs.size(), schema.inputs.size());
  const size_t total = padded_inputs + std::max(node.outputs.size(), schema.outputs.size());
  types_ = std::make_unique_for_overwrite<frl_type[]>(total);
  type_list_.resize(total);
  const auto fill = [&](size_t slot, const Value* value) {
    types_[slot].struct_size = sizeof(frl_type);
    (value != nullptr ? value->type : Type()).write(type_list_[slot] = &types_[slot]);
  };
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != nullptr) fill(i, node.inputs[i]);
  }
  for (size_t i = 0; padded_inputs + i < total; ++i) {
    const Value* output = i < node.outputs.size() ? node.outputs[i] : nullptr;
    fill(padded_inputs + i, output);
  }
  frl_infer::node = to_handle<frl_node>(&node);
  dim_table = to_handle<frl_dim_table>(node.graph->dims.get());
  inputs = type_list_.data();
  input_count = std::ssize(node.inputs);
  outputs = type_list_.data() + padded_inputs;
  output_count = std::ssize(node.outputs);
}

void Inference::run() {
  const frl_op_desc& op = node_.spec->op->desc;
  frl_error* const error = op.infer(op.user_data, this);
  // An op may take a subgraph's error to mean that it never runs, so what it concluded cannot be trusted.
  if (allowance_ < 0) {
    release_error(error);
    editor_.inference_gave_up = true;
    fail(FRL_ERROR_UNSUPPORTED, "its loops are nested too deep: their shapes have not settled after each node was ",
         "inferred ", kMaxInferences, " times");
  }
  check(error);
  for (Value* output : node_.outputs) {
    if (output == nullptr) continue;
    within([&] { return concat("output ", output->output_index); },
           [&] { output->type = Type::read(outputs[output->output_index], node_.graph->dims.get()); });
  }
}

Array* Inference::require(int64_t input) {
  if (input < 0 || input >= input_count || node_.inputs[input] == nullptr) invalid("input ", input, " is left out");
  Value& value = *node_.inputs[input];
  if (value.constant) return value.constant.get();
  if (value.elements && std::ranges::all_of(*value.elements, is_number)) {
    // Only a plan turns what inference knows into constants, so here an array has to be made for it.
    return made_.emplace_back(array_of_elements(value)).get();
  }
  return editor_.require_contents ? editor_.require_contents(value) : nullptr;
}

void Inference::set_elements(int64_t output, std::span<const Dim> elements) {
  if (output < 0 || output >= output_count) invalid("there is no output ", output);
  if (node_.outputs[output] == nullptr || elements.size() > FRL_MAX_RANK) return;
  for (const Dim element : elements) node_.graph->dims->check(element);
  node_.outputs[output]->elements.emplace(elements.begin(), elements.end());
}

void Inference::infer_subgraph(const Graph& graph, const frl_type* const* given, std::span<frl_type* const> results) {
  if (results.size() != graph.outputs.size()) {
    invalid("the subgraph has ", counted(graph.outputs.size(), "output"), ", not ", results.size());
  }
  Editor scratch(node_.graph->environment, node_.graph->dims);
  scratch.expansion_depth = editor_.expansion_depth;
  scratch.inference_allowance = editor_.inference_allowance;
  if (scratch.inference_allowance == nullptr) {
    scratch.inference_allowance = &allowance_;
    if (allowance_ >= 0) graph.for_each_node([&](const Node&) { allowance_ += kMaxInferences; });
  }
  *scratch.inference_allowance -= std::ssize(graph.nodes);
  if (*scratch.inference_allowance < 0) invalid("inference has taken too long");
  const int64_t count = std::ssize(graph.inputs);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t own = input_count - count + i;
    if (given != nullptr && given[i] != nullptr) {
      scratch.add_input({}, Type::read(given[i], node_.graph->dims.get()));
    } else if (own >= 0 && node_.inputs[own] != nullptr) {
      scratch.add_input_like(*node_.inputs[own]);
    } else {
      invalid("the node has no input for input ", i, " of its subgraph");
    }
  }
  if (editor_.observe_subgraph) editor_.observe_subgraph(graph, scratch.graph().inputs);
  const std::vector<Value*> inferred = scratch.copy_graph(graph, scratch.graph().inputs);
  for (size_t i = 0; i < results.size(); ++i) inferred[i]->type.write(results[i]);
}

void store_elements(std::span<const Dim> elements, const View& to) {
  const auto store = [&]<class T>(T* target) {
    std::ranges::transform(elements, target, [](Dim element) { return static_cast<T>(element); });
  };
  if (to.dtype == FRL_DTYPE_INT64) store(static_cast<int64_t*>(to.data));
  if (to.dtype == FRL_DTYPE_INT32) store(static_cast<int32_t*>(to.data));
  if (to.dtype == FRL_DTYPE_BOOL) store(static_cast<bool*>(to.data));
}

Ref<Array> array_of_elements(const Value& value) {
  const auto& memory = value.graph->environment->host_memory();
  const Ref<Array> array = Array::allocate(memory, value.type.dtype, value.type.dims);
  store_elements(*value.elements, array->view());  // NOLINT(bugprone-unchecked-optional-access): it has them.
  return array->as_constant(memory);
}

}  // namespace frl
