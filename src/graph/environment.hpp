/// What graphs need from the context that they belong to.
#pragma once

#include <set>

#include "core/memory.hpp"
#include "graph/registry.hpp"

namespace frl {

class Environment : public RefCounted<Environment, Tag::context> {
 public:
  virtual ~Environment() = default;

  virtual std::shared_ptr<const Registry> registry() const = 0;
  virtual const std::shared_ptr<Memory>& host_memory() const = 0;
  /// The names of installed plugins that list any of these ops as theirs. It loads none.
  virtual std::vector<std::string> providers(const std::set<std::string>& ops) const = 0;
};

}  // namespace frl
