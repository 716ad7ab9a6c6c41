// The ops that make maps, and that turn them into arrays.
#include "key_index.hpp"

namespace ferrule::ml {
namespace {

enum Part { kValues, kKeys };

constexpr Kinds kMaps = Kind::int_map | Kind::string_map;
constexpr DTypes kMapValues = dtypes_of<float, double, int64_t> | DType::string;

Kind kind_for(const Array& keys) { return keys.dtype() == DType::string ? Kind::string_map : Kind::int_map; }

Array labels_of(Node node) {
  return ints_or_strings(node.input().context(), node, "classlabels_int64s", "classlabels_strings");
}

Array vocabulary_of(Node node) {
  return ints_or_strings(node.input().context(), node, "int64_vocabulary", "string_vocabulary");
}

void infer_zip(Infer& infer) {
  const Array labels = labels_of(infer.node());
  const Shape scores = table_shape(infer.shape());
  require(!conflict(scores[1], labels.size()), "X ", infer.shape(), " does not have a score for each of ",
          labels.size(), " labels");
  infer.set_type(0, {DType::float32, {scores[0], labels.size()}, kind_for(labels)});
}

auto prepare_zip(Prepare& prepare) {
  return [labels = labels_of(prepare.node()), dims = prepare.output_dims()](Call& call) {
    const Array scores = Array::create(call.context(), DType::float32, dims, call.input().data());
    call.set_output(
        0, Array::compose(call.context(), {DType::float32, to_shape(dims), kind_for(labels)}, {scores, labels}));
  };
}

/// Sets the output [rows, sources] to the map's values in the columns `sources`. A source of -1 gives 0 or "".
void give_columns(const Call& call, const Ints& sources) {
  const Array values = call.input().part(kValues);
  const int64_t rows = values.rank() == 2 ? values.dim(0) : 1, width = values.dim(-1);
  const auto fill = [&](auto from, auto to) {
    for (int64_t row = 0; row < rows; ++row) {
      for (const int64_t source : sources)
        *to++ = source >= 0 ? from[row * width + source] : std::iter_value_t<decltype(from)>();
    }
  };
  if (values.dtype() != DType::string) {
    return dispatch<float, double, int64_t>(values.dtype(),
                                            [&]<class T> { fill(values.data<const T>(), call.out<T>().data()); });
  }
  Strings picked(rows * sources.size());
  fill(values.strings().data(), picked.data());
  call.set_output(0, Array::from_strings(call.context(), {rows, std::ssize(sources)}, picked));
}

void infer_vectorizer(Infer& infer) {
  const Array vocabulary = vocabulary_of(infer.node());
  require(infer.type().kind == kind_for(vocabulary), "the keys of X, ", infer.type(), ", are not ", vocabulary.dtype(),
          " as the vocabulary is");
  infer.set_shape(0, {table_shape(infer.shape())[0], vocabulary.size()});
}

auto prepare_vectorizer(Prepare& prepare) {
  return [index = KeyIndex(prepare, vocabulary_of(prepare.node()))](Call& call) {
    Ints sources(index.size(), -1);
    index.search(call.input().part(kKeys), [&](int64_t entry, std::span<const int64_t> columns) {
      for (const int64_t column : columns) sources[column] = entry;
    });
    give_columns(call, sources);
  };
}

/// Takes the values in the order of their keys. With a `width`, each key is the column of its value.
auto prepare_values(Prepare& prepare) {
  return [width = prepare.attr<int64_t>("width")](Call& call) {
    const auto keys = call.input().part(kKeys).to_vector<int64_t>();
    Ints sources(width > 0 ? width : std::ssize(keys), -1);
    if (width == 0) {
      std::iota(sources.begin(), sources.end(), 0);
      std::ranges::stable_sort(sources, {}, [&](int64_t entry) { return keys[entry]; });
    }
    for (int64_t entry = 0; width > 0 && entry < std::ssize(keys); ++entry) {
      require(keys[entry] >= 0, "the key ", keys[entry], " is negative");
      if (keys[entry] < width) sources[keys[entry]] = entry;
    }
    give_columns(call, sources);
  };
}

Value decompose_cast_map(Decomposition& d) {
  const auto target = d.attr<std::string>("cast_to"), form = d.attr<std::string>("map_form");
  require(target == "TO_FLOAT" || target == "TO_INT64" || target == "TO_STRING",
          "cast_to must be TO_FLOAT, TO_INT64 or TO_STRING, not \"", target, "\"");
  require(form == "DENSE" || (form == "SPARSE" && d.attr<int64_t>("max_map") > 0),
          "map_form must be DENSE, or SPARSE with a positive max_map");
  Value values =
      d.op("ferrule.internal::MapValues", {d.input()}, {{"width", form == "DENSE" ? 0 : d.attr<int64_t>("max_map")}});
  if (target == "TO_STRING") return cast(values, DType::string);
  if (values.dtype() == DType::string) {  // A missing entry is 0.
    const auto text = [&](const char* content) { return d.constant(Array::from_strings(d.context(), {}, {content})); };
    values = d.op("Where", {equal(values, text("")), text("0"), values});
  }
  return cast(values, target == "TO_FLOAT" ? DType::float32 : DType::int64);
}

/// An example of an op that takes a map with the keys 4, 0 and 2.
auto on_a_map(const char* op, Attrs attrs) {
  return [op, attrs = std::move(attrs)](Editor& editor, uint64_t seed) {
    const Context context = editor.context();
    const std::vector parts{Sample::random({3}).make(context, seed), Array::from(context, {3}, Ints{4, 0, 2})};
    editor.op(op, {editor.constant(Array::compose(context, {DType::float32, Shape{3}, Kind::int_map}, parts))}, attrs);
  };
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  ml_op(plugin, "ZipMap")
      .doc("Makes a map from the labels to the scores for each row.")
      .input("X", DType::float32)
      .output("Z", {DType::float32, kMaps})
      .optional_attr<Ints>("classlabels_int64s")
      .optional_attr<Strings>("classlabels_strings")
      .infer(infer_zip)
      .kernel(prepare_zip)
      .example({Sample::random({3, 2})}, {{"classlabels_strings", Strings{"no", "yes"}}});

  ml_op(plugin, "DictVectorizer")
      .doc("Makes a row with the map's value for each word of the vocabulary, or else 0 or an empty string.")
      .input("X", same(kMapValues).as(kMaps))
      .output("Y", same(kMapValues))
      .optional_attr<Ints>("int64_vocabulary")
      .optional_attr<Strings>("string_vocabulary")
      .infer(infer_vectorizer)
      .kernel(prepare_vectorizer, {.kinds = kMaps})
      .example(on_a_map("ai.onnx.ml::DictVectorizer", {{"int64_vocabulary", {2, 3, 4}}}));

  ml_op(plugin, "CastMap")
      .doc("Makes a row of the map's values, in the order of their keys. If it is SPARSE, each key is a column.")
      .input("X", {DType::float32 | DType::string, Kind::int_map})
      .output("Y", kLabels | DType::float32)
      .attr("cast_to", "TO_FLOAT")
      .attr("map_form", "DENSE")
      .attr("max_map", 1, "The number of columns, if it is SPARSE.")
      .decompose(decompose_cast_map)
      .example(on_a_map("ai.onnx.ml::CastMap", {{"map_form", "SPARSE"}, {"max_map", 6}}));

  plugin.op("ferrule.internal", "MapValues")
      .doc("CastMap without the cast.")
      .pure()
      .input("X", same(kMapValues).as(Kind::int_map))
      .output("Y", same(kMapValues))
      .attr("width", 0)
      .infer([](Infer& infer) {
        // The kernel's list of columns does not count against the context's memory limit, so the width is capped.
        constexpr int64_t kMaxWidth = 1 << 24;
        const auto width = infer.attr<int64_t>("width");
        require(0 <= width && width <= kMaxWidth, "a row cannot have ", width, " columns");
        const Shape map = table_shape(infer.shape());
        infer.set_shape(0, {map[0], width > 0 ? width : map[1]});
      })
      .kernel(prepare_values, {.kinds = Kind::int_map})
      .example(on_a_map("ferrule.internal::MapValues", {}));
}

}  // namespace ferrule::ml
