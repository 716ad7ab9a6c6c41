/// The inputs on which a model is calibrated and compared.
#pragma once

#include <filesystem>

#include "stacked_arrays.hpp"

namespace ferrule::quantize {

/// One array for each input of the model.
using Feed = std::vector<Array>;

class Samples {
 public:
  /// `path` is a folder with a file for each sample, or one file whose arrays have the samples along their first axis.
  Samples(const Graph& model, std::string path);

  int64_t count() const { return count_; }

  /// Reads and checks a sample, and gives it to `use`. An error from either names the sample.
  void visit(int64_t index, const std::function<void(const Feed&)>& use);

  /// Visits each in turn, and logs the progress under the name `activity`.
  void visit_all(const std::string& activity, const std::function<void(const Feed&)>& use);

 private:
  /// How one input's array divides into samples. With a count of 1, all samples share it.
  struct Division {
    std::unique_ptr<StackedArray> array;
    int64_t count = 1;
    Ints dims;
  };

  std::vector<Division> open(const std::string& path) const;
  void divide_stacks();
  Feed read(int64_t index);

  Graph model_;
  Values inputs_;
  std::string path_;
  std::vector<std::filesystem::path> files_;
  std::vector<Division> stacks_;
  int64_t count_ = 0;
};

}  // namespace ferrule::quantize
