/// Validation of the arrays that are made of parts, so that no kernel has to distrust their indices.
#include <functional>

#include "core/array.hpp"

namespace frl {
namespace {

using Parts = std::span<frl_array* const>;

const Array& part(Parts parts, size_t index) { return object<Array>(parts[index], "a part"); }

void expect_count(Parts parts, size_t count, const char* names) {
  if (parts.size() != count) invalid("expected ", count, " parts (", names, "), not ", parts.size());
}

template <class T>
std::span<const T> vector_part(const Array& array, DType dtype, const char* name) {
  const View& view = array.view();
  if (view.dtype != dtype || view.kind != FRL_KIND_DENSE || view.rank != 1) {
    invalid("the ", name, " must be a vector of ", dtype_name(dtype), ", not ", describe(view));
  }
  return array.elements<T>();
}

Dims offsets_part(const Array& array, int64_t count, int64_t total) {
  const Dims offsets = vector_part<int64_t>(array, FRL_DTYPE_INT64, "offsets");
  if (std::ssize(offsets) != count + 1) invalid("expected ", count + 1, " offsets, not ", offsets.size());
  if (offsets.front() != 0 || offsets.back() != total || !std::ranges::is_sorted(offsets)) {
    invalid("the offsets must rise from 0 to ", total);
  }
  return offsets;
}

void check_ids(Dims ids, int64_t limit, const char* name) {
  if (ids.empty()) return;
  if (std::ranges::adjacent_find(ids, std::greater_equal()) != ids.end()) invalid("the ", name, " must be increasing");
  if (ids.front() < 0 || ids.back() >= limit) invalid("the ", name, " must be at least 0 and below ", limit);
}

void check_values(const Array& values, DType dtype, Dims dims) {
  const View expected = make_view(dtype, FRL_KIND_DENSE, dims);
  if (!is_plain(expected)) invalid("a sparse array cannot hold strings");
  if (!same_type(values.view(), expected)) {
    invalid("the values must be ", describe(expected), ", not ", describe(values.view()));
  }
}

void check_strings(Dims dims, Parts parts) {
  expect_count(parts, 2, "offsets, bytes");
  offsets_part(part(parts, 0), element_count(dims),
               vector_part<uint8_t>(part(parts, 1), FRL_DTYPE_UINT8, "bytes").size());
}

void check_csr(DType dtype, Dims dims, Parts parts) {
  if (dims.size() != 2) invalid("a CSR array has rank 2, not ", dims.size());
  expect_count(parts, 3, "values, row offsets, column ids");
  const Dims columns = vector_part<int64_t>(part(parts, 2), FRL_DTYPE_INT64, "column ids");
  check_values(part(parts, 0), dtype, dims_of(part(parts, 2).view()));
  const Dims offsets = offsets_part(part(parts, 1), dims[0], std::ssize(columns));
  for (int64_t row = 0; row < dims[0]; ++row) {
    check_ids(columns.subspan(offsets[row], offsets[row + 1] - offsets[row]), dims[1], "column ids of each row");
  }
}

void check_row_sparse(DType dtype, Dims dims, Parts parts) {
  if (dims.empty()) invalid("a row-sparse array has a rank of at least 1");
  expect_count(parts, 2, "values, row ids");
  const Dims rows = vector_part<int64_t>(part(parts, 1), FRL_DTYPE_INT64, "row ids");
  check_ids(rows, dims[0], "row ids");
  std::vector<int64_t> stored(dims.begin(), dims.end());
  stored.front() = std::ssize(rows);
  check_values(part(parts, 0), dtype, stored);
}

void check_map(DType dtype, DType key_dtype, Dims dims, Parts parts) {
  if (dims.size() != 1 && dims.size() != 2)
    invalid("a map has rank 1, and a sequence of maps rank 2, not ", dims.size());
  expect_count(parts, 2, "values, keys");
  const auto expect = [](const char* name, const Array& given, const View& expected) {
    if (!same_type(given.view(), expected))
      invalid("the ", name, " must be ", describe(expected), ", not ", describe(given.view()));
  };
  expect("values", part(parts, 0), make_view(dtype, FRL_KIND_DENSE, dims));
  expect("keys", part(parts, 1), make_view(key_dtype, FRL_KIND_DENSE, dims.last(1)));
}

void check_container(DType dtype, Kind kind, Parts parts) {
  if (kind != FRL_KIND_SEQUENCE && parts.size() > 1) invalid("an optional holds at most one value");
  const Kind inner = kind == FRL_KIND_OPTIONAL_SEQUENCE ? FRL_KIND_SEQUENCE : FRL_KIND_DENSE;
  for (size_t i = 0; i < parts.size(); ++i) {
    const View& item = part(parts, i).view();
    if (item.dtype != dtype || item.kind != inner) {
      invalid("item ", i, " is ", describe(item), ", not ", kind_name(inner), " ", dtype_name(dtype));
    }
  }
}

}  // namespace

void check_parts(DType dtype, Kind kind, Dims dims, Parts parts) {
  if (is_container(kind)) return check_container(dtype, kind, parts);
  element_count(dims);
  if (kind == FRL_KIND_CSR) return check_csr(dtype, dims, parts);
  if (kind == FRL_KIND_ROW_SPARSE) return check_row_sparse(dtype, dims, parts);
  if (kind == FRL_KIND_INT_MAP) return check_map(dtype, FRL_DTYPE_INT64, dims, parts);
  if (kind == FRL_KIND_STRING_MAP) return check_map(dtype, FRL_DTYPE_STRING, dims, parts);
  if (dtype != FRL_DTYPE_STRING) invalid("a dense array of numbers has no parts");
  check_strings(dims, parts);
}

}  // namespace frl
