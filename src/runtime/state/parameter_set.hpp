/// A cached op's parameters, and the snapshots of their values.
#pragma once

#include <unordered_map>

#include "runtime/execute/executable.hpp"

namespace frl {

/// A value for each parameter, and the executable that runs with those values. The parameters that the graph updates
/// are its last inputs, and their next values are its last outputs. The other parameters are folded in as constants.
struct Snapshot {
  std::vector<Ref<Array>> values;
  std::unique_ptr<Executable> executable;
};

class ParameterSet {
 public:
  /// `graph` must have parameters.
  ParameterSet(Program& program, GraphPtr graph);

  const Names& names() const { return names_; }
  const Value& operator[](size_t index) const { return *parameters_[index]; }
  std::optional<size_t> find(const std::string& name) const;
  /// Fails if there is none.
  size_t index_of(const std::string& name) const;
  /// The indices of the parameters that the graph updates, in order.
  const std::vector<size_t>& updated() const { return updated_; }

  /// The graph as callers see it: with neither parameters nor updates in its signature.
  GraphPtr public_graph() const;

  std::shared_ptr<const Snapshot> snapshot() const {
    const std::scoped_lock lock(mutex_);
    return snapshot_;
  }
  void replace(std::span<const char* const> names, std::span<frl_array* const> arrays);

 private:
  enum class Updates : uint8_t { last, dropped };

  void bind(Editor& editor, const std::vector<Ref<Array>>& values, Updates updates) const;
  std::shared_ptr<const Snapshot> make_snapshot(std::vector<Ref<Array>> values) const;

  Program& program_;
  const GraphPtr graph_;
  std::vector<const Value*> parameters_;
  std::vector<size_t> updated_;
  Names names_;
  std::unordered_map<std::string, size_t> indices_;

  Turns replacing_;  // Held while parameters are replaced. Calls never wait for it.
  mutable Mutex mutex_;
  std::shared_ptr<const Snapshot> snapshot_;
};

}  // namespace frl
