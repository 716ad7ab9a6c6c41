/// Attributes and options, and checking them against their declarations.
#pragma once

#include <ferrule/attr.h>

#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace frl {

class Graph;

/// An immutable list of attributes in the ABI's form. Copies share the storage behind each entry.
class Attrs {
 public:
  Attrs() = default;

  /// Copies a caller's attributes.
  static Attrs read(const frl_attr* const* raw, int64_t count);
  /// Copies declarations. Those that have a default become ready to stand in for a missing attribute.
  static Attrs declare(const frl_attr* const* raw, int64_t count);

  /// These, checked against `declared` and in its order, with defaults filled in. `noun` is what to call one.
  /// With `is_open`, any that are not declared follow.
  Attrs resolve(const Attrs& declared, const char* noun, bool is_open = false) const;
  /// Without the defaults that `resolve` filled in.
  Attrs given() const;
  /// With the attribute `name` set to `graph`.
  Attrs with_graph(const char* name, const Graph& graph) const;

  const frl_attr* find(std::string_view name) const;
  const frl_attr* const* data() const { return raw_.data(); }
  int64_t size() const { return std::ssize(raw_); }
  auto begin() const { return raw_.begin(); }
  auto end() const { return raw_.end(); }

 private:
  struct Stored;

  void add(std::shared_ptr<const Stored> attr);

  std::vector<std::shared_ptr<const Stored>> stored_;
  std::vector<const frl_attr*> raw_;
};

}  // namespace frl
