/// Attributes and options.
#pragma once

#include <ferrule/cpp/array.hpp>

namespace ferrule {

class Graph;

/// A borrowed attribute.
class AttrView {
 public:
  AttrView(const frl_attr* raw) : raw_(raw) {}

  /// The C attribute.
  const frl_attr* get() const { return raw_; }
  /// The attribute's name.
  std::string_view name() const { return raw_->name; }
  /// The attribute's type, which is one of FRL_ATTR_*.
  int64_t type() const { return raw_->type; }
  /// Whether it is the schema's default, and was not given.
  bool defaulted() const { return (raw_->flags & FRL_ATTR_DEFAULTED) != 0; }

  /// The value as a number, a DType, a std::string, Ints, Floats, Strings, an Array or a Graph.
  template <class T>
  T as() const {
    if constexpr (std::floating_point<T>) {
      return type() == FRL_ATTR_INT ? static_cast<T>(raw_->i) : static_cast<T>(expect(FRL_ATTR_FLOAT, "a number").f);
    } else if constexpr (std::same_as<T, DType>) {
      const auto code = as<int64_t>();
      require(code == 0 || (0 < code && code < 64 && api().dtype_name(code) != nullptr), "attribute ", name(), " is ",
              code, ", which is no supported dtype");
      return static_cast<DType>(code);
    } else if constexpr (std::integral<T>) {
      return static_cast<T>(expect(FRL_ATTR_INT, "an int").i);
    } else if constexpr (std::same_as<T, std::string>) {
      return type() == FRL_ATTR_BYTES ? T(raw_->s, raw_->count) : T(expect(FRL_ATTR_STRING, "a string").s);
    } else if constexpr (std::same_as<T, Ints>) {
      return T(expect(FRL_ATTR_INTS, "a list of ints").ints, raw_->ints + raw_->count);
    } else if constexpr (std::same_as<T, Floats>) {
      return T(expect(FRL_ATTR_FLOATS, "a list of floats").floats, raw_->floats + raw_->count);
    } else if constexpr (std::same_as<T, Strings>) {
      return T(expect(FRL_ATTR_STRINGS, "a list of strings").strings, raw_->strings + raw_->count);
    } else if constexpr (std::same_as<T, Array>) {
      return T::share(expect(FRL_ATTR_ARRAY, "an array").array);
    } else {
      return T::share(expect(FRL_ATTR_GRAPH, "a graph").graph);
    }
  }

 private:
  const frl_attr& expect(int32_t wanted, const char* description) const {
    require(type() == wanted, "attribute ", name(), " is not ", description);
    return *raw_;
  }

  const frl_attr* raw_;
};

/// A named value that owns its storage, such as `{"axis", 1}` or `{"perm", {0, 2, 1}}`. Copies share it.
class Attr {
 public:
  /// An attribute whose type follows from that of `value`. A bool or a `DType` is stored as an int.
  template <class T>
    requires std::is_arithmetic_v<T> || std::same_as<T, DType>
  Attr(std::string_view name, T value) : Attr(name, std::floating_point<T> ? FRL_ATTR_FLOAT : FRL_ATTR_INT, 0) {
    if constexpr (std::floating_point<T>) {
      held_->raw.f = value;
    } else {
      held_->raw.i = static_cast<int64_t>(value);
    }
  }
  Attr(std::string_view name, const char* value) : Attr(name, std::string(value)) {}
  /// A string. Text that contains a NUL becomes FRL_ATTR_BYTES.
  Attr(std::string_view name, std::string value)
      : Attr(name, value.find('\0') == std::string::npos ? FRL_ATTR_STRING : FRL_ATTR_BYTES, 0) {
    held_->raw.count = std::ssize(value);
    held_->raw.s = held_->strings.emplace_back(std::move(value)).c_str();
  }
  /// A list of ints, floats or strings.
  Attr(std::string_view name, std::initializer_list<int64_t> values) : Attr(name, Ints(values)) {}
  Attr(std::string_view name, Ints values) : Attr(name, FRL_ATTR_INTS, 0) {
    held_->raw.count = std::ssize(values);
    held_->raw.ints = (held_->ints = std::move(values)).data();
  }
  Attr(std::string_view name, Floats values) : Attr(name, FRL_ATTR_FLOATS, 0) {
    held_->raw.count = std::ssize(values);
    held_->raw.floats = (held_->floats = std::move(values)).data();
  }
  Attr(std::string_view name, Strings values) : Attr(name, FRL_ATTR_STRINGS, 0) {
    held_->raw.count = std::ssize(values);
    held_->raw.strings = (held_->pointers = detail::c_strings(held_->strings = std::move(values))).data();
  }
  /// An array or a subgraph, which the attribute keeps alive.
  Attr(std::string_view name, Array value) : Attr(name, FRL_ATTR_ARRAY, 0) { held_->raw.array = value.release(); }
  template <std::same_as<Graph> G>
  Attr(std::string_view name, G value) : Attr(name, FRL_ATTR_GRAPH, 0) {
    held_->raw.graph = value.release();
  }
  /// A copy of another attribute's value, under this name.
  Attr(std::string_view name, AttrView other) : Attr(copy(name, other)) {}
  /// A copy of another attribute.
  Attr(AttrView other) : Attr(other.name(), other) {}

  /// For a schema: an attribute of an FRL_ATTR_* type with no default, which `flags` says is required or optional.
  Attr(std::string_view name, int64_t type, uint64_t flags) : held_(std::make_shared<Held>()) {
    held_->name = name;
    held_->raw = {.struct_size = sizeof(frl_attr), .name = held_->name.c_str(), .type = type, .flags = flags};
  }

  /// The C attribute, which this object owns.
  const frl_attr* get() const { return &held_->raw; }
  /// A view through which to read the value.
  AttrView view() const { return get(); }
  /// The attribute's name.
  std::string_view name() const { return held_->name; }

  /// For a schema: sets the description, in every copy.
  Attr& doc(std::string_view text) {
    held_->raw.doc = (held_->doc = text).c_str();
    return *this;
  }

 private:
  struct Held {
    Held() = default;
    Held(const Held&) = delete;
    ~Held() {
      api().array_release(raw.array);
      api().graph_release(raw.graph);
    }

    frl_attr raw{};
    std::string name, doc;
    Ints ints;
    Floats floats;
    Strings strings;
    std::vector<const char*> pointers;
  };

  static Attr copy(std::string_view name, AttrView other) {
    switch (other.type()) {
      case FRL_ATTR_INT: return {name, other.as<int64_t>()};
      case FRL_ATTR_FLOAT: return {name, other.as<double>()};
      case FRL_ATTR_INTS: return {name, other.as<Ints>()};
      case FRL_ATTR_FLOATS: return {name, other.as<Floats>()};
      case FRL_ATTR_STRINGS: return {name, other.as<Strings>()};
      case FRL_ATTR_ARRAY: return {name, other.as<Array>()};
      case FRL_ATTR_GRAPH: {
        Attr result(name, FRL_ATTR_GRAPH, 0);
        api().graph_retain(result.held_->raw.graph = other.get()->graph);
        return result;
      }
      default: return {name, other.as<std::string>()};
    }
  }

  std::shared_ptr<Held> held_;
};

/// The attributes of a node, or the options of a pass or a format.
using Attrs = std::vector<Attr>;

/// The FRL_ATTR_* type that `AttrView::as<T>` reads.
template <class T>
inline constexpr int32_t attr_type_of = std::floating_point<T>         ? FRL_ATTR_FLOAT
                                        : std::same_as<T, std::string> ? FRL_ATTR_STRING
                                        : std::same_as<T, Ints>        ? FRL_ATTR_INTS
                                        : std::same_as<T, Floats>      ? FRL_ATTR_FLOATS
                                        : std::same_as<T, Strings>     ? FRL_ATTR_STRINGS
                                        : std::same_as<T, Array>       ? FRL_ATTR_ARRAY
                                        : std::same_as<T, Graph>       ? FRL_ATTR_GRAPH
                                                                       : FRL_ATTR_INT;

/// A borrowed list of attributes or options.
class AttrList {
 public:
  AttrList(const frl_attr* const* attrs, int64_t count) : attrs_(attrs, count) {}

  /// Iterators over the C attributes, each of which converts to an `AttrView`.
  auto begin() const { return attrs_.begin(); }
  auto end() const { return attrs_.end(); }

  /// The attribute that has this name, or null.
  const frl_attr* find(std::string_view name) const {
    for (const frl_attr* attr : attrs_) {
      if (attr->name == name) return attr;
    }
    return nullptr;
  }
  /// The attribute that has this name. It throws if there is none.
  AttrView at(std::string_view name) const {
    const frl_attr* attr = find(name);
    require(attr != nullptr, "attribute ", name, " is not set");
    return attr;
  }

  /// Copies of the attributes that were given, without the defaults. Use them to make a node like another.
  Attrs given() const {
    Attrs result;
    for (const AttrView attr : attrs_) {
      if (!attr.defaulted()) result.emplace_back(attr);
    }
    return result;
  }
  /// The result of `given`, with `changes` added or put in the place of attributes of the same name.
  Attrs given_with(const Attrs& changes) const {
    Attrs result = given();
    std::erase_if(result, [&](const Attr& attr) { return std::ranges::count(changes, attr.name(), &Attr::name) > 0; });
    result.insert(result.end(), changes.begin(), changes.end());
    return result;
  }

 private:
  std::span<const frl_attr* const> attrs_;
};

}  // namespace ferrule
