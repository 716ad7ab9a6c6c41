#include <ferrule/plugin.hpp>
#include <map>

namespace ferrule::passes {
namespace {

/// Arrays up to this size count as equal if their bytes are. Larger ones must be the same array.
constexpr int64_t kComparedBytes = 1024;

/// Everything that determines a node's result, as bytes. Keys are compared in full, so there is no hash to collide.
class Key {
 public:
  template <class T>
  void add(const T& item) {
    bytes_.append(reinterpret_cast<const char*>(&item), sizeof item);  // NOLINT(bugprone-sizeof-expression)
  }
  template <class T>
  void add(const T* items, int64_t count) {
    add(count);
    bytes_.append(reinterpret_cast<const char*>(items), count * sizeof(T));
  }

  void add_array(const Array& array) {
    const bool by_contents =
        array.part_count() == 0 && array.kind() == Kind::dense && array.byte_size() <= kComparedBytes;
    add(by_contents ? nullptr : array.get());
    if (!by_contents) return;
    add(array.dtype());
    add(array.dims().data(), array.rank());
    add(array.data<const char>(), array.byte_size());
  }

  void add_attr(AttrView view) {
    const frl_attr& attr = *view.get();
    add_text(attr.name);
    switch (attr.type) {
      case FRL_ATTR_INT: return add(attr.i);
      case FRL_ATTR_FLOAT: return add(attr.f);
      case FRL_ATTR_INTS: return add(attr.ints, attr.count);
      case FRL_ATTR_FLOATS: return add(attr.floats, attr.count);
      case FRL_ATTR_ARRAY: return add_array(view.as<Array>());
      case FRL_ATTR_GRAPH: return add(attr.graph);
      case FRL_ATTR_STRINGS:
        add(attr.count);
        for (const char* text : std::span(attr.strings, attr.count)) add_text(text);
        return;
      default: return add_text(view.as<std::string>());
    }
  }

  auto operator<=>(const Key&) const = default;

 private:
  void add_text(std::string_view text) { add(text.data(), std::ssize(text)); }

  std::string bytes_;
};

class Duplicates {
 public:
  /// The first node that gives the same outputs as `node`, which may be that one itself.
  Node first_like(Node node) {
    const frl_node_info info = node.info();
    std::vector<const frl_value*> inputs(info.inputs, info.inputs + info.input_count);
    for (const frl_value*& input : inputs) input = first_equal(Value(input));
    if ((info.op->flags & FRL_OP_COMMUTATIVE) != 0 && inputs.size() == 2) std::ranges::sort(inputs);

    Key key;
    key.add(info.op);
    key.add(inputs.data(), info.input_count);  // NOLINT(bugprone-multi-level-implicit-pointer-conversion)
    key.add(info.output_count);
    for (const frl_value* output : std::span(info.outputs, info.output_count)) key.add(output != nullptr);
    for (const AttrView attr : node.attrs()) key.add_attr(attr);
    return nodes_.try_emplace(std::move(key), node).first->second;
  }

 private:
  /// Equal constants stay apart in the graph, where they have names, but count as one here.
  const frl_value* first_equal(Value value) {
    const Array array = value ? value.constant() : Array();
    if (!array) return value.get();
    Key key;
    key.add_array(array);
    return constants_.try_emplace(std::move(key), value.get()).first->second;
  }

  std::map<Key, Node> nodes_;
  std::map<Key, const frl_value*> constants_;
};

void merge_duplicates(Pass& pass) {
  Duplicates duplicates;
  for (const Node node : pass.nodes()) {
    const Node first = node.is_pure() ? duplicates.first_like(node) : node;
    if (first == node) continue;
    pass.replace(node, first.outputs());
    pass.count_match();
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("merge_duplicates")
      .doc("Merges pure nodes that have the same op, attributes and inputs.")
      .stage(FRL_STAGE_CLEAN_UP, 50)
      .run(merge_duplicates)
      .example([](Editor& graph, uint64_t) {
        const Value x = graph.add_input("x", {DType::float32, {3}});
        graph.add_output(exp(x + 2) * exp(2 + x), "y");
      });
}

}  // namespace ferrule::passes
