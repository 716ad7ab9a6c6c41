/// Facts about dtypes and kinds.
#pragma once

#include <dlpack/dlpack.h>
#include <ferrule/type.h>

#include <string>

namespace frl {

using DType = int32_t;
using Kind = int32_t;

struct DTypeInfo {
  DType dtype;
  const char* name;
  uint8_t bits;
  uint8_t dlpack_code;
};

/// Null if there is no such dtype.
const DTypeInfo* find_dtype(DType dtype);
const DTypeInfo* find_dtype(DLDataType dtype);
/// Fails if there is no such dtype.
const DTypeInfo& dtype_info(DType dtype);

std::string dtype_name(DType dtype);
std::string dtype_names(uint64_t set);

/// Fails if there is no such kind.
const char* kind_name(Kind kind);

inline bool contains(uint64_t set, int32_t member) { return (set & FRL_BIT(member)) != 0; }

/// Whether it holds other arrays, and so has no shape of its own.
inline bool is_container(Kind kind) { return FRL_KIND_SEQUENCE <= kind && kind <= FRL_KIND_OPTIONAL_SEQUENCE; }

/// Whether it is one block of numbers, and not made of parts.
inline bool is_plain(DType dtype, Kind kind) { return kind == FRL_KIND_DENSE && dtype != FRL_DTYPE_STRING; }

}  // namespace frl
