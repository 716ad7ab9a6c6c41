#include "graph/attrs.hpp"

#include "core/array.hpp"
#include "graph/graph.hpp"

namespace frl {
namespace {

constexpr uint64_t kNoDefault = FRL_ATTR_REQUIRED | FRL_ATTR_OPTIONAL;

const char* type_name(int64_t type) {
  constexpr const char* kNames[] = {"an int",         "a float",          "a string",
                                    "a list of ints", "a list of floats", "a list of strings",
                                    "bytes",          "an array",         "a graph"};
  if (type < FRL_ATTR_INT || type > FRL_ATTR_GRAPH) invalid("there is no attribute type ", type);
  return kNames[type - FRL_ATTR_INT];
}

bool is_list(int64_t type) { return type == FRL_ATTR_INTS || type == FRL_ATTR_FLOATS || type == FRL_ATTR_STRINGS; }

bool converts(const frl_attr& given, int64_t wanted) {
  return (given.type == FRL_ATTR_INT && wanted == FRL_ATTR_FLOAT) ||
         (given.type == FRL_ATTR_INTS && wanted == FRL_ATTR_FLOATS) ||
         (given.type == FRL_ATTR_STRING && wanted == FRL_ATTR_BYTES) ||
         (is_list(given.type) && is_list(wanted) && given.count == 0);
}

}  // namespace

struct Attrs::Stored {
  /// Copies `source`, converted to `type`.
  Stored(const frl_attr& source, int64_t type, uint64_t flags)
      : name(required_text(source.name, "an attribute's name")), doc(text_or_empty(source.doc)) {
    type_name(type);
    raw = {.struct_size = sizeof raw, .name = name.c_str(), .type = type, .flags = flags, .doc = doc.c_str()};
    if ((flags & kNoDefault) == 0)
      within([&] { return concat("attribute ", quote(name)); }, [&] { copy_value(source); });
  }
  Stored(const Stored&) = delete;

  void copy_value(const frl_attr& source) {
    switch (raw.type) {
      case FRL_ATTR_INT: raw.i = source.i; break;
      case FRL_ATTR_FLOAT: raw.f = source.type == FRL_ATTR_INT ? static_cast<double>(source.i) : source.f; break;
      case FRL_ATTR_STRING:
      case FRL_ATTR_BYTES:
        if (source.type == FRL_ATTR_STRING) {
          text = &not_null(source.s, "s");
        } else {
          assign(text, list(source.s, source.count, "s"));
        }
        raw.s = text.c_str(), raw.count = std::ssize(text);
        break;
      case FRL_ATTR_INTS:
        assign(ints, list(source.ints, source.count, "ints"));
        raw.ints = ints.data(), raw.count = source.count;
        break;
      case FRL_ATTR_FLOATS:
        if (source.type == FRL_ATTR_INTS) {
          assign(floats, list(source.ints, source.count, "ints"));
        } else {
          assign(floats, list(source.floats, source.count, "floats"));
        }
        raw.floats = floats.data(), raw.count = source.count;
        break;
      case FRL_ATTR_STRINGS:
        for (const char* item : list(source.strings, source.count, "strings")) {
          strings.emplace_back(&not_null(item, "a string"));
        }
        for (const std::string& item : strings) pointers.push_back(item.c_str());
        raw.strings = pointers.data(), raw.count = source.count;
        break;
      case FRL_ATTR_ARRAY:
        array = &object<Array>(source.array, "array");
        if (!array->ready() || !on_host(array->view())) invalid("the array must be contiguous and in host memory");
        raw.array = source.array;
        break;
      default: graph = &finished_graph(source.graph); raw.graph = source.graph;
    }
  }

  static void assign(auto& target, auto items) { target.assign(items.begin(), items.end()); }

  frl_attr raw{};
  std::string name, doc, text;
  std::vector<int64_t> ints;
  std::vector<double> floats;
  std::vector<std::string> strings;
  std::vector<const char*> pointers;
  Ref<Array> array;
  Ref<const Graph> graph;
};

void Attrs::add(std::shared_ptr<const Stored> attr) {
  if (find(attr->name) != nullptr) invalid(quote(attr->name), " is given twice");
  raw_.push_back(&stored_.emplace_back(std::move(attr))->raw);
}

Attrs Attrs::read(const frl_attr* const* raw, int64_t count) {
  Attrs result;
  for (const frl_attr* entry : list(raw, count, "attrs")) {
    const frl_attr attr = read_struct(entry, "an attribute");
    check_flags(attr.flags, FRL_ATTR_DEFAULTED, "an attribute");
    result.add(std::make_shared<Stored>(attr, attr.type, 0));
  }
  return result;
}

Attrs Attrs::declare(const frl_attr* const* raw, int64_t count) {
  Attrs result;
  for (const frl_attr* entry : list(raw, count, "attrs")) {
    const frl_attr attr = read_struct(entry, "an attribute");
    check_flags(attr.flags, kNoDefault | FRL_ATTR_DEFAULTED, "an attribute");
    const uint64_t flags = (attr.flags & kNoDefault) != 0 ? attr.flags & kNoDefault : uint64_t{FRL_ATTR_DEFAULTED};
    // A graph retains its context, which would then own itself.
    if (attr.type == FRL_ATTR_GRAPH && flags == FRL_ATTR_DEFAULTED) invalid("a graph attribute cannot have a default");
    result.add(std::make_shared<Stored>(attr, attr.type, flags));
  }
  return result;
}

Attrs Attrs::resolve(const Attrs& declared, const char* noun, bool is_open) const {
  for (const frl_attr* attr : raw_) {
    if (is_open || declared.find(attr->name) != nullptr) continue;
    std::vector<const char*> names;
    for (const frl_attr* known : declared) names.push_back(known->name);
    invalid("there is no ", noun, " ", quote(attr->name), "; the ", noun, "s are: ", listed(names));
  }
  Attrs result;
  for (const auto& wanted : declared.stored_) {
    const auto found = std::ranges::find(stored_, wanted->name, &Stored::name);
    if (found == stored_.end()) {
      if ((wanted->raw.flags & FRL_ATTR_REQUIRED) != 0) invalid("the ", noun, " ", quote(wanted->name), " is required");
      if ((wanted->raw.flags & FRL_ATTR_DEFAULTED) != 0) result.add(wanted);
    } else if ((*found)->raw.type == wanted->raw.type) {
      result.add(*found);
    } else if (converts((*found)->raw, wanted->raw.type)) {
      result.add(std::make_shared<Stored>((*found)->raw, wanted->raw.type, 0));
    } else {
      invalid("the ", noun, " ", quote(wanted->name), " must be ", type_name(wanted->raw.type), ", not ",
              type_name((*found)->raw.type));
    }
  }
  for (const auto& given : stored_) {
    if (is_open && declared.find(given->raw.name) == nullptr) result.add(given);
  }
  return result;
}

Attrs Attrs::given() const {
  Attrs result;
  for (const auto& attr : stored_) {
    if ((attr->raw.flags & FRL_ATTR_DEFAULTED) == 0) result.add(attr);
  }
  return result;
}

Attrs Attrs::with_graph(const char* name, const Graph& graph) const {
  const frl_attr attr{.name = name, .type = FRL_ATTR_GRAPH, .graph = to_handle<frl_graph>(&graph)};
  const auto replacement = std::make_shared<const Stored>(attr, FRL_ATTR_GRAPH, 0);
  Attrs result;
  for (const auto& kept : stored_) result.add(kept->name == name ? replacement : kept);
  if (result.find(name) == nullptr) result.add(replacement);
  return result;
}

const frl_attr* Attrs::find(std::string_view name) const {
  const auto found = std::ranges::find_if(raw_, [&](const frl_attr* attr) { return attr->name == name; });
  return found != raw_.end() ? *found : nullptr;
}

}  // namespace frl
