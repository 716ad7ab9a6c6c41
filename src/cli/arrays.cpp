#include "arrays.hpp"

#include <map>

namespace ferrule::cli {
namespace {

constexpr int64_t kPreviewLength = 6;

/// The input that NAME=REST is about, if any. Names may hold a '=' themselves, so the longest one wins.
std::optional<size_t> named_input(const Strings& names, const std::string& argument) {
  std::optional<size_t> best;
  for (size_t i = 0; i < names.size(); ++i) {
    if (argument.starts_with(names[i] + '=') && (!best || names[i].size() > names[*best].size())) best = i;
  }
  return best;
}

[[noreturn]] void fail_unknown_input(const Strings& names, const std::string& name) {
  fail("the model has no input \"", name, "\"; it has ", names.empty() ? "none" : join(names));
}

Strings preview_items(const Context& context, const Array& array) {
  Strings items;
  const auto add = [&](const auto& elements, auto spell) {
    for (int64_t i = 0; i < std::min(std::ssize(elements), kPreviewLength); ++i) items.push_back(spell(elements[i]));
    if (std::ssize(elements) > kPreviewLength) items.emplace_back("...");
  };
  const auto spell_number = [](auto number) { return concat(number); };
  if (array.kind() != Kind::dense) {
    add(array.parts(), [](const Array& part) { return to_string(part.type()); });
  } else if (array.dtype() == DType::string) {
    add(array.strings(), [](std::string_view text) { return concat("\"", text, "\""); });
  } else if (array.dtype() == DType::uint64) {
    add(array.span<const uint64_t>(), spell_number);
  } else if (kIntegers.contains(array.dtype())) {
    add(array.to_vector<int64_t>(), spell_number);
  } else {
    add(numbers_of(context, array), spell_number);
  }
  return items;
}

}  // namespace

bool is_plain(const Array& array) { return array && array.kind() == Kind::dense && array.dtype() != DType::string; }

bool is_float(const Array& array) { return is_plain(array) && kFloats.contains(array.dtype()); }

Ints dims_of(const Array& array) { return {array.dims().begin(), array.dims().end()}; }

Array on_host(const Context& context, const Array& array) {
  const frl_view view = array.raw();
  return view.device_type == kDLCPU && view.strides == nullptr ? array : array.copy(context);
}

Floats numbers_of(const Context& context, const Array& array) {
  const Array host = on_host(context, array);
  return (kNative.contains(host.dtype()) ? host : host.cast(context, DType::float32)).to_vector<double>();
}

std::string preview(const Context& context, const Array& array) {
  const std::string items = join(preview_items(context, on_host(context, array)));
  return array.kind() == Kind::dense && array.rank() == 0 ? items : concat("[", items, "]");
}

Arrays with_floats_changed(const Context& context, Arrays arrays, const std::function<double(double)>& change) {
  for (Array& array : arrays) {
    if (!is_float(array)) continue;
    Floats values = numbers_of(context, array);
    std::ranges::transform(values, values.begin(), change);
    array = Array::from_numbers(context, array.dtype(), dims_of(array), values);
  }
  return arrays;
}

Array random_array(const Context& context, DType dtype, const Ints& dims, Random& random) {
  Floats values(product(dims));
  std::uniform_real_distribution<double> uniform(-2, 2);
  for (double& value : values) value = kFloats.contains(dtype) ? uniform(random) : static_cast<double>(random() % 2);
  return Array::from_numbers(context, dtype, dims, values);
}

Strings defaults_given(const Graph& model, const Strings& files) {
  if (model.defaults().empty()) return {};
  Strings names = model.input_names();
  const auto input_count = std::ssize(names);
  for (const Value constant : model.defaults()) names.push_back(constant.name());

  Strings given;
  const auto note = [&](const std::string& name) {
    if (std::count(names.begin() + input_count, names.end(), name) > 0) given.push_back(name);
  };
  for (const std::string& argument : files) {
    if (const auto index = named_input(names, argument)) {
      note(names[*index]);
    } else if (std::filesystem::exists(argument)) {
      std::ranges::for_each(Graph::load(model.context(), argument).output_names(), note);
    }
  }
  return given;
}

Arrays read_inputs(const Graph& graph, const Strings& files) {
  const Context context = graph.context();
  const Strings names = graph.input_names();
  Arrays inputs(names.size());
  const auto give = [&](size_t index, Array array) {
    require(!inputs[index], "input \"", names[index], "\" is given twice");
    inputs[index] = std::move(array);
  };

  for (const std::string& argument : files) {
    if (const auto index = named_input(names, argument)) {
      give(*index, Array::load(context, argument.substr(names[*index].size() + 1), names[*index]));
      continue;
    }
    const size_t equals = argument.find('=');
    if (equals != std::string::npos && !std::filesystem::exists(argument)) {
      fail_unknown_input(names, argument.substr(0, equals));
    }
    const Graph file = Graph::load(context, argument);
    const Strings array_names = file.output_names();
    const Values arrays = file.outputs();
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (!arrays[i].constant()) fail(argument, " is a model, not a file of arrays");
      const size_t index = names.size() == 1 && arrays.size() == 1
                               ? 0
                               : static_cast<size_t>(std::ranges::find(names, array_names[i]) - names.begin());
      require(index < names.size(), argument, " holds \"", array_names[i], "\", which is no input of the model; write ",
              "NAME=FILE with one of: ", join(names));
      give(index, arrays[i].constant());
    }
  }
  return inputs;
}

void draw_missing_inputs(const Graph& graph, const Strings& shapes, int64_t open_dim, Random& random, Arrays& inputs) {
  const Strings names = graph.input_names();
  const Values values = graph.inputs();
  std::vector<std::optional<Ints>> chosen(names.size());
  for (const std::string& argument : shapes) {
    const auto index = named_input(names, argument);
    const size_t equals = argument.find('=');
    if (equals == std::string::npos) throw UsageError(concat("--shape takes NAME=D0,D1,..., not \"", argument, "\""));
    if (!index) fail_unknown_input(names, argument.substr(0, equals));
    require(!inputs[*index], "input \"", names[*index], "\" has both a file and a --shape");
    Ints& dims = chosen[*index].emplace();
    for (const std::string& dim : split(argument.substr(names[*index].size() + 1), ',')) {
      dims.push_back(parse_number<int64_t>(dim, "each dim of --shape"));
      if (dims.back() < 0) throw UsageError("a dim of --shape cannot be negative");
    }
  }

  // Dims with the same name are probably equal, so a size that is given for one carries over to the others.
  std::map<std::string, int64_t> sizes;
  for (size_t i = 0; i < values.size(); ++i) {
    const Ints dims = inputs[i] ? dims_of(inputs[i]) : chosen[i].value_or(Ints());
    const Shape declared = values[i].type().shape;
    for (size_t axis = 0; axis < std::min(dims.size(), declared.size()); ++axis) {
      sizes.emplace(to_string(declared[axis]), dims[axis]);
    }
  }

  for (size_t i = 0; i < values.size(); ++i) {
    if (inputs[i]) continue;
    const Type type = values[i].type();
    require(type.kind == Kind::dense && type.dtype != DType::unknown && type.dtype != DType::string,
            "cannot make a random ", type, " for input \"", names[i], "\"; give it with --input");
    require(type.ranked || chosen[i], "the rank of input \"", names[i], "\" is not known; give it a --shape");
    Ints dims;
    for (const Dim dim : type.shape) {
      dims.push_back(dim.known() ? dim.value() : sizes.try_emplace(to_string(dim), open_dim).first->second);
    }
    inputs[i] = random_array(graph.context(), type.dtype, chosen[i].value_or(dims), random);
  }
}

}  // namespace ferrule::cli
