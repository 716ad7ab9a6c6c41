/// Generating a kernel that computes each element of a node's first output from the matching elements of its operands.
#pragma once

#include "ops/declaring.hpp"

namespace ferrule::cuda {

/// Sizes are arguments, so one compiled kernel serves all shapes that broadcast alike. Most functions return the name
/// of a variable, of the type that its dtype is computed in. `index` is the element's row-major position.
class Formula {
 public:
  /// More would not fit a kernel's arguments.
  static constexpr int64_t kMaxOperands = 16;

  explicit Formula(const Prepare& prepare) : prepare_(prepare), dims_(prepare.output_dims()) {}

  std::string input(int64_t index) { return input(index, prepare_.dims(index)); }
  /// Reads an input as if it had the shape `dims`.
  std::string input(int64_t index, const Ints& dims) { return operand({index, nullptr, prepare_.dtype(index)}, dims); }
  /// Reads the value that an earlier launch left in the output.
  std::string output() { return operand({kOutput, nullptr, prepare_.output_dtype()}, dims_); }
  /// A constant that is no input of the node, and is the same in all of its plans.
  std::string constant(const Array& array);
  /// An i64 argument.
  std::string number(int64_t value);

  /// The value of `expression`, after the statements `declarations`.
  std::string let(DType dtype, const std::string& expression, const std::string& declarations = {});
  /// Lets expressions call `fault.raise()`.
  void may_fail(std::string problem) { problem_ = std::move(problem); }

  Runner finish(const std::string& result) const;

 private:
  static constexpr int64_t kOutput = -1;

  struct Operand {
    int64_t input;
    const void* packed;
    DType dtype;
    Walk walk;
  };
  std::string operand(Operand source, const Ints& dims);
  int64_t pack_width() const;

  const Prepare& prepare_;
  Ints dims_;
  std::vector<Operand> operands_;
  Ints numbers_;
  int64_t variable_count_ = 0;
  std::string statements_, problem_;
};

/// `value` as a constant of `type`, with no digit lost.
std::string literal(double value, const std::string& type);

}  // namespace ferrule::cuda
