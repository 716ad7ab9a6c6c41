#include "core/dtype.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "core/error.hpp"

namespace frl {
namespace {

constexpr DTypeInfo kDTypes[] = {
    {FRL_DTYPE_FLOAT32, "float32", 32, kDLFloat},
    {FRL_DTYPE_FLOAT64, "float64", 64, kDLFloat},
    {FRL_DTYPE_FLOAT16, "float16", 16, kDLFloat},
    {FRL_DTYPE_BFLOAT16, "bfloat16", 16, kDLBfloat},
    {FRL_DTYPE_INT8, "int8", 8, kDLInt},
    {FRL_DTYPE_INT16, "int16", 16, kDLInt},
    {FRL_DTYPE_INT32, "int32", 32, kDLInt},
    {FRL_DTYPE_INT64, "int64", 64, kDLInt},
    {FRL_DTYPE_UINT8, "uint8", 8, kDLUInt},
    {FRL_DTYPE_UINT16, "uint16", 16, kDLUInt},
    {FRL_DTYPE_UINT32, "uint32", 32, kDLUInt},
    {FRL_DTYPE_UINT64, "uint64", 64, kDLUInt},
    {FRL_DTYPE_BOOL, "bool", 8, kDLBool},
    {FRL_DTYPE_STRING, "string", 0, kDLOpaqueHandle},
    {FRL_DTYPE_FLOAT8_E4M3FN, "float8_e4m3fn", 8, kDLFloat8_e4m3fn},
    {FRL_DTYPE_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", 8, kDLFloat8_e4m3fnuz},
    {FRL_DTYPE_FLOAT8_E5M2, "float8_e5m2", 8, kDLFloat8_e5m2},
    {FRL_DTYPE_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", 8, kDLFloat8_e5m2fnuz},
    {FRL_DTYPE_FLOAT8_E8M0FNU, "float8_e8m0fnu", 8, kDLFloat8_e8m0fnu},
    {FRL_DTYPE_FLOAT4_E2M1FN, "float4_e2m1fn", 4, kDLFloat4_e2m1fn},
    {FRL_DTYPE_INT4, "int4", 4, kDLInt},
    {FRL_DTYPE_UINT4, "uint4", 4, kDLUInt},
    {FRL_DTYPE_INT2, "int2", 2, kDLInt},
    {FRL_DTYPE_UINT2, "uint2", 2, kDLUInt},
};

constexpr auto kByNumber = [] {
  std::array<const DTypeInfo*, 64> table{};
  for (const DTypeInfo& info : kDTypes) table[info.dtype] = &info;
  return table;
}();

}  // namespace

const DTypeInfo* find_dtype(DType dtype) {
  return static_cast<uint32_t>(dtype) < kByNumber.size() ? kByNumber[dtype] : nullptr;
}

const DTypeInfo* find_dtype(DLDataType dtype) {
  if (dtype.lanes != 1 || dtype.bits == 0) return nullptr;
  const auto* found = std::ranges::find_if(
      kDTypes, [&](const DTypeInfo& info) { return info.dlpack_code == dtype.code && info.bits == dtype.bits; });
  return found != std::end(kDTypes) ? found : nullptr;
}

const DTypeInfo& dtype_info(DType dtype) {
  const DTypeInfo* info = find_dtype(dtype);
  if (info == nullptr) invalid("there is no dtype ", dtype);
  return *info;
}

std::string dtype_name(DType dtype) { return find_dtype(dtype) != nullptr ? find_dtype(dtype)->name : "?"; }

std::string dtype_names(uint64_t set) {
  std::vector<const char*> names;
  for (const DTypeInfo& info : kDTypes) {
    if (contains(set, info.dtype)) names.push_back(info.name);
  }
  return listed(names);
}

const char* kind_name(Kind kind) {
  constexpr const char* kNames[] = {"dense",   "csr",       "row_sparse", "sequence", "optional", "optional_sequence",
                                    "int_map", "string_map"};
  if (static_cast<uint32_t>(kind) >= std::size(kNames)) invalid("there is no kind ", kind);
  return kNames[kind];
}

}  // namespace frl
