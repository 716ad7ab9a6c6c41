/// A node on its way from one version of ONNX's default domain to another.
#pragma once

#include "support/files.hpp"

namespace ferrule::formats::onnx {

/// A node that is being converted between opsets, and is not yet checked against a schema. Any other nodes that a
/// conversion adds to `editor` must be in the canonical form.
struct Draft : HasAttrs<Draft> {
  /// An extra op to apply to one of the node's outputs. Its inputs are that output, followed by `inputs`.
  struct Follower {
    size_t output;
    std::string op;
    Values inputs;
    Attrs attrs;
  };

  Draft(Editor editor, NodeDesc desc, Values inputs)
      : editor(editor), desc(std::move(desc)), inputs(std::move(inputs)) {}

  /// The returned list is valid until the attributes change.
  AttrList attrs() const {
    raw_attrs_ = detail::unwrap(desc.attrs);
    return {raw_attrs_.data(), std::ssize(raw_attrs_)};
  }
  void drop(std::string_view name) {
    std::erase_if(desc.attrs, [&](const Attr& attr) { return attr.name() == name; });
  }
  void set(Attr attr) {
    drop(attr.name());
    desc.attrs.push_back(std::move(attr));
  }
  /// Removes an attribute and returns its value.
  template <class T>
  T take(std::string_view name, T otherwise) {
    T value = attr_or(name, std::move(otherwise));
    drop(name);
    return value;
  }

  /// Returns an empty `Value` if the input is omitted.
  Value optional_input(size_t index) const { return index < inputs.size() ? inputs[index] : Value(); }
  Value input(size_t index = 0) const {
    if (!optional_input(index)) fail("input ", index, " is missing");
    return inputs[index];
  }
  void set_input(size_t index, Value value) {
    inputs.resize(std::max(inputs.size(), index + 1));
    inputs[index] = value;
    trim_inputs();
  }
  void trim_inputs() {
    while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  }

  Editor editor;
  NodeDesc desc;
  Values inputs;
  std::optional<Follower> follower;

 private:
  mutable std::vector<const frl_attr*> raw_attrs_;
};

/// Names of ops, with a space on either side of each.
class OpSet {
 public:
  constexpr OpSet(const char* names) : names_(names) {}

  bool contains(std::string_view op) const {
    const size_t start = names_.find(concat(" ", op, " "));
    return start != std::string_view::npos && op.find(' ') == std::string_view::npos;
  }

 private:
  std::string_view names_;
};

/// One difference between two opsets, and the function that converts a node across it.
struct Change {
  OpSet ops;
  /// The first opset with the new form.
  int64_t opset;
  void (*apply)(Draft&);
};

/// The reductions whose axes became an input in opset 18.
constexpr OpSet kReductionsWithLateAxes =
    " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare ";

/// The newest opset that can be read and written.
constexpr int64_t kNewestOpset = 29;

/// Converts a node of an earlier `opset` to the canonical form.
void upgrade(Draft& node, int64_t opset);

/// Converts a node whose `opset` is later than the canonical one. If the canonical form cannot express the node, it
/// moves to the domain `ferrule`.
void read_later_form(Draft& node, int64_t opset);

/// The first opset in which an op of the domain `ferrule` is ONNX's op of the same name, if there is one.
std::optional<int64_t> opset_of_later_form(std::string_view name);

/// Adjusts a canonical node so that it has the same meaning in `opset`, which may be later than the canonical one.
void keep_meaning(Draft& node, int64_t opset);

/// The oldest opset that can be written.
constexpr int64_t kOldestTarget = 13;

/// Says that something cannot be expressed before `opset`.
struct NeedsOpset : std::exception {
  NeedsOpset(std::string feature, int64_t opset) : feature(std::move(feature)), opset(opset) {}

  std::string feature;
  int64_t opset;
};

/// Returns the first opset that has the op, but at least `kOldestTarget`. Ops added after the canonical opset are not
/// covered, because their nodes carry their own version.
int64_t first_opset(std::string_view op);

/// The form of a canonical node in `opset`. It may throw `NeedsOpset`.
void downgrade(Draft& node, const Values& outputs, int64_t opset);

/// Throws `NeedsOpset` if no op of `opset` accepts values of this type.
void check_type(const Type& type, int64_t opset);

}  // namespace ferrule::formats::onnx
