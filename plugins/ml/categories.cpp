// The ops that look categories up in a table.
#include "key_index.hpp"

namespace ferrule::ml {
namespace {

constexpr DTypes kCategories = kFeatures | DType::int16 | DType::string;

auto prepare_find(Prepare& prepare) {
  return [index = KeyIndex(prepare, prepare.attr<Array>("keys")),
          must_find = prepare.attr<bool>("must_find")](Call& call) {
    const auto out = call.out<int64_t>();
    index.search(call.input(), [&](int64_t i, std::span<const int64_t> positions) {
      if (positions.empty() && must_find) {
        const View x = call.input();
        fail("the category ",
             x.dtype() == DType::string ? concat("\"", x.strings()[i], "\"") : concat(x.to_vector<double>()[i]),
             " is unknown");
      }
      out[i] = positions.empty() ? index.size() : positions.back();
    });
  };
}

Value look_up(const Decomposition& d, const Array& keys, const Array& values, Value otherwise) {
  require(keys.rank() == 1 && values.rank() == 1 && keys.size() == values.size(), "it has ", keys.size(), " keys, but ",
          values.size(), " values");
  const Value table = d.op("Concat", {d.constant(values), d.op("Reshape", {otherwise, d.ints({1})})}, {{"axis", 0}});
  return d.op("Gather", {table, find_keys(d.input(), keys)});
}

/// What a key that is not in the table becomes.
Value default_for(const Decomposition& d, DType dtype) {
  if (d.has_attr("default_tensor")) return d.constant(d.attr<Array>("default_tensor"));
  if (dtype == DType::string)
    return d.constant(Array::from_strings(d.context(), {}, {d.attr<std::string>("default_string")}));
  return kFloats.contains(dtype) ? d.scalar(d.attr<double>("default_float"), dtype)
                                 : cast(d.integer(d.attr<int64_t>("default_int64")), dtype);
}

/// Maps a string input to the matching `codes`, or an integer input to the matching `names`.
Value map_either_way(const Decomposition& d, const Strings& names, const Ints& codes) {
  const Array strings = Array::from_strings(d.context(), {std::ssize(names)}, names);
  const Array ints = Array::from(d.context(), {std::ssize(codes)}, codes);
  if (d.input().dtype() == DType::string) return look_up(d, strings, ints, default_for(d, DType::int64));
  return look_up(d, ints, strings, default_for(d, DType::string));
}

/// The one of LabelEncoder's lists whose name starts with `prefix`.
Array listed(const Decomposition& d, const std::string& prefix) {
  const Context context = d.context();
  for (const AttrView attr : d.attrs()) {
    if (!attr.name().starts_with(prefix)) continue;
    const Ints dims{attr.get()->count};
    switch (attr.type()) {
      case FRL_ATTR_ARRAY: return attr.as<Array>();
      case FRL_ATTR_STRINGS: return Array::from_strings(context, dims, attr.as<Strings>());
      case FRL_ATTR_INTS: return Array::from(context, dims, attr.as<Ints>());
      default: return Array::from_numbers(context, DType::float32, dims, attr.as<Floats>());
    }
  }
  fail("it has no attribute whose name starts with ", prefix);
}

Value decompose_label_encoder(Decomposition& d) {
  if (d.has_attr("classes_strings")) {  // In the op's first version, a string's code is its position.
    const auto names = d.attr<Strings>("classes_strings");
    Ints codes(names.size());
    std::iota(codes.begin(), codes.end(), 0);
    return map_either_way(d, names, codes);
  }
  const Array values = listed(d, "values_");
  return look_up(d, listed(d, "keys_"), values, default_for(d, values.dtype()));
}

Value decompose_one_hot(Decomposition& d) {
  const Array categories = ints_or_strings(d.context(), d.node(), "cats_int64s", "cats_strings");
  const Value x = d.input().dtype() == DType::string ? d.input() : cast(d.input(), DType::int64);
  // The index of an unknown category is out of range, and so gives only zeros.
  return d.op("OneHot",
              {find_keys(x, categories, !d.attr<bool>("zeros")), d.integer(categories.size()), numbers(d, {0, 1})});
}

OpBuilder& mapping_op(Plugin& plugin, const char* name, DTypes dtypes) {
  return ml_op(plugin, name)
      .input("X", dtypes)
      .output("Y", dtypes)
      .attr("default_int64", -1)
      .attr("default_string", "_Unused");
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Sample codes = Sample::random({2, 3}, 0, 4, DType::int64);
  plugin.op("ferrule.internal", "FindKeys")
      .doc("Gives the position of each element among the keys, or the number of keys if it is none of them.")
      .pure()
      .input("X", kCategories)
      .output("positions", DType::int64)
      .required_attr<Array>("keys")
      .attr("must_find", 0, "Whether an element that is no key is an error.")
      .infer([](Infer& infer) {
        const auto keys = infer.attr<Array>("keys");
        require(keys.kind() == Kind::dense && keys.dtype() == infer.dtype(), "X is ", infer.dtype(),
                ", but the keys are ", keys.type());
        infer.set_shape(0, infer.shape());
      })
      .kernel(prepare_find)
      .example([codes](Editor& editor, uint64_t seed) {
        find_keys(codes.add_to(editor, seed), Array::from(editor.context(), {3}, Ints{3, 1, 2}));
      });

  OpBuilder& encoder = mapping_op(plugin, "LabelEncoder", kCategories);
  optional_attrs<Array>(encoder, {"keys_tensor", "values_tensor", "default_tensor"});
  optional_attrs<Strings>(encoder, {"keys_strings", "values_strings", "classes_strings"});
  optional_attrs<Ints>(encoder, {"keys_int64s", "values_int64s"});
  optional_attrs<Floats>(encoder, {"keys_floats", "values_floats"})
      .doc("Replaces each element by the value beside its key, or by a default.")
      .attr("default_float", -0.0)
      .decompose(decompose_label_encoder)
      .example({codes}, {{"keys_int64s", {3, 1}}, {"values_floats", Floats{0.5, 2}}});

  mapping_op(plugin, "CategoryMapper", kLabels)
      .doc("Replaces strings by the numbers beside them, or numbers by the strings.")
      .required_attr<Ints>("cats_int64s")
      .required_attr<Strings>("cats_strings")
      .decompose([](Decomposition& d) {
        return map_either_way(d, d.attr<Strings>("cats_strings"), d.attr<Ints>("cats_int64s"));
      })
      .example({codes}, {{"cats_int64s", {3, 1}}, {"cats_strings", Strings{"three", "one"}}});

  ml_op(plugin, "OneHotEncoder")
      .doc("Replaces each element by a vector with a 1 for its category.")
      .input("X", kFeatures | DType::string)
      .output("Y", DType::float32)
      .optional_attr<Ints>("cats_int64s")
      .optional_attr<Strings>("cats_strings")
      .attr("zeros", 1, "Whether an unknown category gives zeros. Otherwise it is an error.")
      .decompose(decompose_one_hot)
      .example({codes}, {{"cats_int64s", {3, 1, 2}}});
}

}  // namespace ferrule::ml
