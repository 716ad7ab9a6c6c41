/// What the emulator remembers of cuDNN's descriptors, and running a graph of them.
#pragma once

#include <cudnn_graph.h>

#include <cstring>

#include "machine.hpp"

namespace emulator {

struct Record {
  template <class T>
  std::vector<T> list(cudnnBackendAttributeName_t name) const {
    const std::string& bytes = values.at(name);
    std::vector<T> items(bytes.size() / sizeof(T));
    std::memcpy(items.data(), bytes.data(), bytes.size());
    return items;
  }
  template <class T>
  T one(cudnnBackendAttributeName_t name) const {
    return list<T>(name).at(0);
  }
  const Record& child(cudnnBackendAttributeName_t name) const { return *children.at(name).at(0); }

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::string> values;
  std::map<cudnnBackendAttributeName_t, std::vector<std::shared_ptr<Record>>> children;
};

/// Checks the arguments of a variant pack, and returns the work of running an operation graph on them.
Work bind_graph(const std::shared_ptr<const Record>& graph, const Record& pack);

}  // namespace emulator
