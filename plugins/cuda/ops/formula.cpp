#include "ops/formula.hpp"

#include <charconv>
#include <cmath>

namespace ferrule::cuda {

std::string literal(double value, const std::string& type) {
  if (std::isnan(value)) return type + "(not_a_number())";
  if (std::isinf(value)) return concat(type, value < 0 ? "(-" : "(", "infinity())");
  char digits[32];  // This uses to_chars, because printf's decimal point depends on the program's locale.
  char* end = std::to_chars(digits, std::end(digits), value, std::chars_format::scientific).ptr;
  return concat(type, "(", std::string(digits, end), ")");
}

std::string Formula::operand(Operand source, const Ints& dims) {
  source.walk = make_walk(dims_, broadcast_strides(dims, dims_));
  operands_.push_back(source);
  return concat("a", operands_.size() - 1);
}

std::string Formula::constant(const Array& array) {
  const DType dtype = array.dtype();
  if (array.size() == 1) {
    const std::string type = concat("Wide<", c_type(dtype), ">");
    if (!kFloats.contains(dtype)) return concat(type, "(", array.to_vector<uint64_t>()[0], "ULL)");
    return literal(array.cast(prepare_.context(), DType::float64).to_vector<double>()[0], type);
  }
  const auto fill = [&](std::byte* bytes) { std::copy_n(array.data<const std::byte>(), array.byte_size(), bytes); };
  return operand({0, prepare_.pack<std::byte>({}, std::ssize(operands_), array.byte_size(), fill), dtype},
                 dims_of(array));
}

std::string Formula::number(int64_t value) {
  numbers_.push_back(value);
  return concat("n", numbers_.size() - 1);
}

std::string Formula::let(DType dtype, const std::string& expression, const std::string& declarations) {
  const std::string name = concat("result_", variable_count_++);
  statements_ +=
      concat("    Wide<", c_type(dtype), "> ", name, ";\n    { ", declarations, name, " = (", expression, "); }\n");
  return name;
}

/// Returns how many adjacent elements each thread handles: a full vector load if every operand allows that, or else 1.
int64_t Formula::pack_width() const {
  int64_t bytes = std::max<int64_t>(bytes_of(prepare_.output_dtype()), 2);
  for (const Operand& operand : operands_) bytes = std::max(bytes, bytes_of(operand.dtype));
  const int64_t width = kAlignment / bytes;
  const auto fits = [&](const Operand& operand) { return operand.walk.sizes[0] % width == 0; };
  return product(dims_) % width == 0 && std::ranges::all_of(operands_, fits) ? width : 1;
}

Runner Formula::finish(const std::string& result) const {
  const int64_t width = pack_width();
  std::string pointers, sizes, loads, elements;
  for (size_t i = 0; i < numbers_.size(); ++i) sizes += concat(", i64 n", i);
  for (size_t i = 0; i < operands_.size(); ++i) {
    const auto& [input, packed, dtype, walk] = operands_[i];
    const bool repeats = walk.strides[0] == 0;
    const std::string offset = walk.rank > 1 ? concat("walk", i, ".offset(first)") : repeats ? "0" : "first";
    pointers += concat(", const ", c_type(dtype), "* in", i);
    if (walk.rank > 1) sizes += concat(", Walk walk", i);
    loads += concat("  const auto pack", i, " = *reinterpret_cast<const Pack<", c_type(dtype), ", ",
                    repeats ? 1 : width, ">*>(in", i, " + ", offset, ");\n");
    elements += concat("    const auto a", i, " = widen(pack", i, ".items[", repeats ? "0" : "lane", "]);\n");
  }
  const std::string source =
      concat(kernel_file("scalars.cuh"), "\n#line 1 \"formula\"\n", with_type("Out", prepare_.output_dtype()),
             "KERNEL(Out* out", pointers, problem_.empty() ? "" : ", Fault fault", ", i64 count", sizes, ") {\n",
             problem_.empty() ? "  const Fault fault{};\n" : "", "  const i64 first = item_index() * ", width, ";\n",
             "  if (first >= count) return;\n", loads, "  Pack<Out, ", width, "> results;\n", "#pragma unroll\n",
             "  for (int lane = 0; lane < ", width, "; ++lane) {\n", "    const i64 index = first + lane;\n", elements,
             statements_, "    results.items[lane] = narrow<Out>(", result, ");\n", "  }\n",
             "  *reinterpret_cast<decltype(results)*>(out + first) = results;\n", "}\n");

  Kernel kernel(prepare_, source, Grid::for_items(product(dims_) / width), product(dims_));
  for (const int64_t number : numbers_) kernel.add(number);
  for (const Operand& operand : operands_) {
    if (operand.walk.rank > 1) kernel.add(operand.walk);
  }
  if (!problem_.empty()) kernel.reports(prepare_.node(), problem_);
  require(operands_.size() <= kMaxOperands, "the kernel has too many operands");
  return [kernel, operands = operands_](Call& call) {
    std::array<const void*, kMaxOperands + 1> pointers{call.output().data()};
    std::ranges::transform(operands, pointers.begin() + 1, [&](const Operand& operand) -> const void* {
      if (operand.packed != nullptr) return operand.packed;
      return (operand.input == kOutput ? call.output() : call.input(operand.input)).data();
    });
    kernel(call, std::span(pointers).first(operands.size() + 1));
  };
}

}  // namespace ferrule::cuda
