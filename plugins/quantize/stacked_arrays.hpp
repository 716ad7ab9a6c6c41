/// Arrays that hold many samples along their first axis.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::quantize {

class StackedArray {
 public:
  StackedArray(std::string name, Ints dims) : name(std::move(name)), dims(std::move(dims)) {}
  StackedArray(const StackedArray&) = delete;
  virtual ~StackedArray() = default;

  /// Returns part `index` of `count` equal parts, in the shape `part_dims`. Reading the parts in order is fastest.
  virtual Array part(int64_t index, int64_t count, const Ints& part_dims) = 0;

  /// Empty if the file has one array and no names.
  const std::string name;
  const Ints dims;
};

/// The arrays of a file in any format that the context reads. Those of an .npz file stay on the disk.
std::vector<std::unique_ptr<StackedArray>> open_stacked_arrays(const Context& context, const std::string& path);

}  // namespace ferrule::quantize
