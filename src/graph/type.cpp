#include "graph/type.hpp"

#include "core/boundary.hpp"

namespace frl {
namespace {

// Types are read and written in place, and only up to their rank, as they are too large to copy whole.
void check_size(const frl_type* raw) {
  const uint64_t size = not_null(raw, "the type").struct_size;
  if (size < offsetof(frl_type, dims) + sizeof raw->dims || size > kMaxStructSize) {
    invalid("the type has the struct_size ", size, "; set it to its sizeof");
  }
}

}  // namespace

Type Type::of(const View& view) {
  return {view.dtype, view.kind, !is_container(view.kind), {view.dims, view.dims + view.rank}};
}

Type Type::read(const frl_type* raw, const DimTable* table) {
  check_size(raw);
  check_struct_size(raw, raw->struct_size, sizeof *raw, "the type");
  if (raw->dtype != FRL_DTYPE_UNKNOWN) dtype_info(raw->dtype);
  kind_name(raw->kind);
  if (raw->rank < FRL_RANK_UNKNOWN || raw->rank > FRL_MAX_RANK) {
    invalid("rank ", raw->rank, " is not between 0 and the limit of ", +FRL_MAX_RANK);
  }
  Type type{raw->dtype, raw->kind, raw->rank >= 0, {raw->dims, raw->dims + std::max<int64_t>(raw->rank, 0)}};
  for (const Dim dim : type.dims) {
    if (is_number(dim) && dim < 0) invalid("the type ", describe(type), " has a negative size");
    if (table != nullptr) {
      table->check(dim);
    } else if (!is_number(dim) && dim != FRL_DIM_UNKNOWN) {
      invalid("a dim here is a number or FRL_DIM_UNKNOWN, not an expression");
    }
  }
  return type;
}

void Type::write(frl_type* raw) const {
  check_size(raw);
  raw->dtype = dtype;
  raw->kind = kind;
  raw->rank = ranked ? std::ssize(dims) : int64_t{FRL_RANK_UNKNOWN};
  std::ranges::copy(dims, raw->dims);
}

Type Type::without_symbols() const {
  Type result = *this;
  std::ranges::replace_if(result.dims, [](Dim dim) { return !is_number(dim); }, FRL_DIM_UNKNOWN);
  return result;
}

bool conflict(const Type& a, const Type& b) {
  const bool both_known = a.dtype != FRL_DTYPE_UNKNOWN && b.dtype != FRL_DTYPE_UNKNOWN;
  if (both_known && (a.dtype != b.dtype || a.kind != b.kind)) return true;
  const auto may_agree = [](Dim x, Dim y) { return x == y || !is_number(x) || !is_number(y); };
  return a.ranked && b.ranked && !std::ranges::equal(a.dims, b.dims, may_agree);
}

std::string describe(const Type& type, const DimTable* table) {
  std::vector<std::string> dims;
  dims.reserve(type.dims.size());
  for (const Dim dim : type.dims) {
    dims.push_back(is_number(dim) ? std::to_string(dim) : table != nullptr ? table->format(dim) : "?");
  }
  return concat(type.kind == FRL_KIND_DENSE ? "" : concat(kind_name(type.kind), " "), dtype_name(type.dtype),
                type.ranked ? concat(dims) : "[...]");
}

}  // namespace frl
