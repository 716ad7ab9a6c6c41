/// What graphs need from the context that they belong to.
#pragma once

#include <set>

#include "core/memory.hpp"
#include "graph/registry.hpp"

namespace frl {

class Environment : public RefCounted<Environment, Tag::context> {
 public:
  virtual ~Environment() = default;

  /// As `Registry::find_op`, after loading the plugin that supplies the op if it is missing.
  std::shared_ptr<const Op> find_op(std::string_view domain, std::string_view name, int64_t version) {
    if (auto op = registry()->find_op(domain, name, version)) return op;
    return autoload(qualified_name(domain, name)) ? registry()->find_op(domain, name, version) : nullptr;
  }

  virtual std::shared_ptr<const Registry> registry() const = 0;
  virtual const std::shared_ptr<Memory>& host_memory() const = 0;
  /// Loads the plugin of Ferrule's own that has the op, unless that is forbidden or done. Returns whether it has one.
  virtual bool autoload(const std::string& op) = 0;
  /// What a user can do about these missing ops, as clauses that each start with "; ". It loads nothing.
  virtual std::string advice(const std::set<std::string>& ops) const = 0;
};

}  // namespace frl
