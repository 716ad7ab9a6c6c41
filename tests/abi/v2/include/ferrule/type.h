/** @file Dtypes, storage kinds, symbolic dims, and the type of a value. */
#ifndef FERRULE_TYPE_H
#define FERRULE_TYPE_H

#include <ferrule/base.h>

FRL_BEGIN_DECLS

/** Element types, numbered as in ONNX. Those narrower than a byte are packed, the first element in the lowest bits. */
enum {
  FRL_DTYPE_UNKNOWN = 0,
  FRL_DTYPE_FLOAT32 = 1,
  FRL_DTYPE_UINT8 = 2,
  FRL_DTYPE_INT8 = 3,
  FRL_DTYPE_UINT16 = 4,
  FRL_DTYPE_INT16 = 5,
  FRL_DTYPE_INT32 = 6,
  FRL_DTYPE_INT64 = 7,
  FRL_DTYPE_STRING = 8,
  FRL_DTYPE_BOOL = 9,
  FRL_DTYPE_FLOAT16 = 10,
  FRL_DTYPE_FLOAT64 = 11,
  FRL_DTYPE_UINT32 = 12,
  FRL_DTYPE_UINT64 = 13,
  FRL_DTYPE_BFLOAT16 = 16,
  FRL_DTYPE_FLOAT8_E4M3FN = 17,
  FRL_DTYPE_FLOAT8_E4M3FNUZ = 18,
  FRL_DTYPE_FLOAT8_E5M2 = 19,
  FRL_DTYPE_FLOAT8_E5M2FNUZ = 20,
  FRL_DTYPE_UINT4 = 21,
  FRL_DTYPE_INT4 = 22,
  FRL_DTYPE_FLOAT4_E2M1FN = 23,
  FRL_DTYPE_FLOAT8_E8M0FNU = 24,
  FRL_DTYPE_UINT2 = 25,
  FRL_DTYPE_INT2 = 26
};

/** How a value is stored. All but dense arrays of numbers are made of parts: see `frl_array_compose`. */
enum {
  FRL_KIND_DENSE = 0,
  FRL_KIND_CSR = 1,
  FRL_KIND_ROW_SPARSE = 2,
  FRL_KIND_SEQUENCE = 3,         /**< Any number of dense arrays of one dtype. */
  FRL_KIND_OPTIONAL = 4,         /**< A dense array, or nothing. */
  FRL_KIND_OPTIONAL_SEQUENCE = 5 /**< A sequence, or nothing. */
};

#if FRL_TARGET_ABI >= 2
/** Since ABI 2. A map has the dtype and shape of its values. With the shape [n] it is one map of n entries, and with
 *  [rows, n] it is a sequence of maps that all have the same keys. See `frl_array_compose` for its parts. */
enum {
  FRL_KIND_INT_MAP = 6,   /**< Its keys are int64. */
  FRL_KIND_STRING_MAP = 7 /**< Its keys are strings. */
};
#endif

/** A set of dtypes or of kinds has the bit `1 << member` for each member. */
#define FRL_BIT(member) (UINT64_C(1) << (member))

/* These sets never grow, so no plugin meets a dtype that is newer than itself. */
#define FRL_DTYPES_FLOAT UINT64_C(0x10C02)   /**< float16, bfloat16, float32 and float64 */
#define FRL_DTYPES_INTEGER UINT64_C(0x30FC)  /**< Signed and unsigned, 8 to 64 bits */
#define FRL_DTYPES_DEFAULT UINT64_C(0x13EFE) /**< Both of these, and bool */

/** A size, or one element of a small integer array during inference: a number, or a symbolic expression.
 *
 *  The values from FRL_DIM_UNKNOWN to FRL_DIM_LAST_SYMBOL name expressions in a graph's dim table, and all others are
 *  plain numbers. So within a shape, a dim is a number exactly if it is not negative. Two equal dims are equal at run
 *  time, unless they are FRL_DIM_UNKNOWN; two that differ may still turn out equal. */
typedef int64_t frl_dim;

#define FRL_DIM_UNKNOWN (-INT64_C(0x5000000000000000))
#define FRL_DIM_LAST_SYMBOL (-INT64_C(0x4FFFFFFF00000001))

enum { FRL_MAX_RANK = 64, FRL_RANK_UNKNOWN = -1 };

/** What is known of a value. For a sequence or an optional, the dtype and shape are those of the arrays inside. */
typedef struct frl_type {
  uint64_t struct_size;
  int32_t dtype; /**< FRL_DTYPE_*. While it is unknown, so is the kind. */
  int32_t kind;  /**< FRL_KIND_* */
  int64_t rank;  /**< Up to FRL_MAX_RANK, or FRL_RANK_UNKNOWN. */
  frl_dim dims[FRL_MAX_RANK];
} frl_type;

/** A static name as NumPy spells it, such as "float32"; NULL if there is no such dtype. */
FRL_EXPORT const char* frl_dtype_name(int32_t dtype);

/** The width of one element in bits; 0 for strings, or if there is no such dtype. */
FRL_EXPORT int32_t frl_dtype_bits(int32_t dtype);

/** Operations on dims. */
enum {
  FRL_DIM_ADD = 1,
  FRL_DIM_SUBTRACT = 2,
  FRL_DIM_MULTIPLY = 3,
  FRL_DIM_DIVIDE = 4, /**< Rounds down, as Python's `//`. */
  FRL_DIM_MIN = 5,
  FRL_DIM_MAX = 6,
  FRL_DIM_BROADCAST = 7 /**< NumPy's rule. Two numbers that do not broadcast are an error. */
};

/** Computes `a operation b`, simplified. Overflow and division by zero are errors. `table` may be NULL if neither dim
 *  is an expression. A table belongs to the editor or the inference call that it came from. */
FRL_EXPORT frl_error* frl_dim_apply(frl_dim_table* table, int32_t operation, frl_dim a, frl_dim b, frl_dim* out_dim);

/** Makes a symbol that equals no other. `label`, which may be NULL, is only for display. */
FRL_EXPORT frl_error* frl_dim_create_symbol(frl_dim_table* table, const char* label, frl_dim* out_dim);

/** Writes `dim` as text such as "batch" or "n+5", cut to `capacity` bytes with its NUL; a symbol with no label starts
 *  with "?". `out_length` gets the whole length without the NUL. The text is for people, so it is kept short: it takes
 *  symbols with one label for equal, and sizes for more than 0. Two dims with one text may still differ. */
FRL_EXPORT frl_error* frl_dim_format(const frl_dim_table* table, frl_dim dim, char* buffer, int64_t capacity,
                                     int64_t* out_length);

#if FRL_TARGET_ABI >= 2
/** Since ABI 2. Computes the number that `dim` stands for when each of `symbols` has the size at the same index of
 *  `sizes`. It gives FRL_DIM_UNKNOWN if `dim` depends on any other symbol, and may do so for a very long expression. It
 *  does not change the table, which may be a finished graph's and must not be NULL. Overflow, division by zero, and an
 *  entry of `symbols` that is a number or a compound expression are errors. */
FRL_EXPORT frl_error* frl_dim_evaluate(const frl_dim_table* table, frl_dim dim, const frl_dim* symbols,
                                       const int64_t* sizes, int64_t symbol_count, frl_dim* out_dim);
#endif

FRL_END_DECLS

#endif
