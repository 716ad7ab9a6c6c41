#include "ops/declaring.hpp"

#include <bit>
#include <numeric>

namespace ferrule::cuda {

OpBuilder& add_kernel(OpBuilder& op, Runner (*prepare)(Prepare&), const Traits& traits) {
  const auto accepts = [test = traits.accepts](Node node) {
    return has_plain_values(node) && (test == nullptr || test(node));
  };
  return op.kernel(prepare, {.dtypes = traits.dtypes,
                             .in_place = traits.in_place,
                             .device = "cuda",
                             .host_inputs = traits.host_inputs,
                             .flags = FRL_KERNEL_CAPTURE_SAFE | FRL_KERNEL_IGNORES_SIZES,
                             .accepts = accepts});
}

bool has_plain_values(Node node) {
  const auto is_plain = [](Value value) {
    if (!value) return true;
    const Type type = value.type();
    return type.kind == Kind::dense && kNumbersAndBool.contains(type.dtype) && type.shape.size() <= kMaxAxes;
  };
  return std::ranges::all_of(node.inputs(), is_plain) && std::ranges::all_of(node.outputs(), is_plain);
}

std::string c_type(DType dtype) {
  switch (dtype) {
    case DType::boolean: return "boolean";
    case DType::float16: return "float16";
    case DType::bfloat16: return "bfloat16";
    case DType::float32: return "float";
    case DType::float64: return "double";
    case DType::int8: return "signed char";
    case DType::int16: return "short";
    case DType::int32: return "int";
    case DType::int64: return "i64";
    default: return cell_type(bytes_of(dtype));
  }
}

std::string cell_type(int64_t bytes) {
  constexpr std::array kTypes{"unsigned char", "unsigned short", "unsigned", "u64", "Pack<u64, 2>"};
  return kTypes.at(std::countr_zero<uint64_t>(bytes));
}

Ints row_major_strides(const Ints& dims) {
  Ints strides(dims.size());
  std::exclusive_scan(dims.rbegin(), dims.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

Ints broadcast_strides(const Ints& dims, const Ints& target) {
  const Ints own = row_major_strides(dims);
  Ints strides(target.size());
  for (size_t back = 1; back <= std::min(dims.size(), target.size()); ++back) {
    if (dims[dims.size() - back] != 1) strides[target.size() - back] = own[dims.size() - back];
  }
  return strides;
}

Walk make_walk(std::span<const int64_t> dims, std::span<const int64_t> strides) {
  Walk walk{};
  for (size_t axis = dims.size(); axis-- > 0;) {
    if (dims[axis] == 1) continue;
    if (const i64 last = walk.rank - 1; last >= 0 && strides[axis] == walk.sizes[last] * walk.strides[last]) {
      walk.sizes[last] *= dims[axis];
      continue;
    }
    require(walk.rank < kMaxAxes, "the shape ", dims, " has too many axes for the GPU");
    walk.sizes[walk.rank] = dims[axis];
    walk.strides[walk.rank++] = strides[axis];
  }
  return walk.rank > 0 ? walk : Walk{1, {1}, {1}};
}

Lines::Lines(const Ints& dims, int64_t axis) {
  axis = normalize_axis(axis, std::ssize(dims));
  outer = product(std::span(dims).first(axis));
  length = dims[axis];
  inner = product(std::span(dims).subspan(axis + 1));
}

Grid Lines::grid() const {
  const bool has_rows_enough = inner >= 8 && rows() >= 8 * length;
  return Grid::for_rows(rows(), has_rows_enough ? 1 : lanes_for(length));
}

int lanes_for(int64_t length) {
  return length < 16 ? 1 : static_cast<int>(std::clamp<uint64_t>(std::bit_floor<uint64_t>(length / 4), 32, 512));
}

}  // namespace ferrule::cuda
