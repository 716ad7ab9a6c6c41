/// Symbolic dims, shapes and the types of values.
#pragma once

#include <algorithm>
#include <ferrule/cpp/dtype.hpp>

namespace ferrule {

/// The size of one axis: a number, or an expression in the symbols of a graph. Arithmetic on it is checked for
/// overflow.
class Dim {
 public:
  /// An unknown dim, which is equal to nothing, not even itself. The host turns it into a new symbol.
  Dim() = default;
  /// A dim of a known size.
  Dim(int64_t number) : raw_(number) {}
  /// Wraps a C dim, whose symbols are in `table`.
  Dim(frl_dim raw, const frl_dim_table* table) : raw_(raw), table_(table) {}

  /// The C dim.
  frl_dim get() const { return raw_; }
  /// Whether it is a number. In a plan, the dims of all dense inputs are.
  bool known() const { return raw_ < FRL_DIM_UNKNOWN || raw_ > FRL_DIM_LAST_SYMBOL; }
  /// The number. It throws unless the dim is `known`.
  int64_t value() const {
    require(known(), "the size ", *this, " is not known yet");
    return raw_;
  }

  /// Whether the two are sure to be equal. So `a != b` means only that they may differ: see `conflict`.
  friend bool operator==(Dim a, Dim b) { return a.raw_ == b.raw_ && a.raw_ != FRL_DIM_UNKNOWN; }
  /// Whether the two are sure to differ.
  friend bool conflict(Dim a, Dim b) { return a.known() && b.known() && a.raw_ != b.raw_; }

  /// Arithmetic gives a number if both dims are numbers, and otherwise an expression.
  friend Dim operator+(Dim a, Dim b) { return apply(FRL_DIM_ADD, a, b); }
  friend Dim operator-(Dim a, Dim b) { return apply(FRL_DIM_SUBTRACT, a, b); }
  friend Dim operator*(Dim a, Dim b) { return apply(FRL_DIM_MULTIPLY, a, b); }
  /// Divides and rounds down.
  friend Dim operator/(Dim a, Dim b) { return apply(FRL_DIM_DIVIDE, a, b); }
  /// Divides by a positive dim and rounds up.
  friend Dim ceil_div(Dim a, Dim b) { return (a + b - 1) / b; }
  /// The smaller or the larger of two dims.
  friend Dim min(Dim a, Dim b) { return apply(FRL_DIM_MIN, a, b); }
  friend Dim max(Dim a, Dim b) { return apply(FRL_DIM_MAX, a, b); }
  /// The size that two dims broadcast to.
  friend Dim broadcast(Dim a, Dim b) { return a == b ? a : apply(FRL_DIM_BROADCAST, a, b); }

#if FRL_TARGET_ABI >= 2
  /// The dim's value when each symbol in `sizes` has the size beside it, or an unknown dim if that does not decide it.
  /// See `frl_dim_evaluate`.
  Dim evaluate(std::span<const std::pair<Dim, int64_t>> sizes) const {
    if (table_ == nullptr) return *this;
    Ints symbols, numbers;
    for (const auto& [symbol, size] : sizes) symbols.push_back(symbol.raw_), numbers.push_back(size);
    return {detail::get<frl_dim>(api().dim_evaluate, table_, raw_, symbols.data(), numbers.data(), std::ssize(sizes)),
            nullptr};
  }
#endif

  /// The dim as text, such as "3" or "n+5".
  friend std::string to_string(Dim dim) {
    int64_t length = 0;
    check(api().dim_format(dim.table_, dim.raw_, nullptr, 0, &length));
    std::string text(length, '\0');
    check(api().dim_format(dim.table_, dim.raw_, text.data(), length + 1, &length));
    return text;
  }

 private:
  static Dim apply(int32_t operation, Dim a, Dim b) {
    // The host refuses to add to the table of a finished graph.
    auto* table = const_cast<frl_dim_table*>(a.table_ != nullptr ? a.table_ : b.table_);
    return {detail::get<frl_dim>(api().dim_apply, table, operation, a.raw_, b.raw_), table};
  }

  frl_dim raw_ = FRL_DIM_UNKNOWN;
  const frl_dim_table* table_ = nullptr;
};

/// One dim for each axis.
using Shape = std::vector<Dim>;

/// The shape that has these sizes.
inline Shape to_shape(std::span<const int64_t> dims) { return {dims.begin(), dims.end()}; }

/// Whether every dim of the shape is a number.
inline bool known(std::span<const Dim> shape) {
  return std::ranges::all_of(shape, [](Dim dim) { return dim.known(); });
}

/// The sizes of a shape. It throws unless the shape is `known`.
inline Ints to_ints(std::span<const Dim> shape) {
  Ints dims;
  dims.reserve(shape.size());
  for (const Dim dim : shape) dims.push_back(dim.value());
  return dims;
}

/// The number of elements in an array of this shape. It throws on overflow.
inline Dim product(std::span<const Dim> shape) {
  Dim result = 1;
  for (const Dim dim : shape) result = result * dim;
  return result;
}

inline int64_t product(std::span<const int64_t> dims) {
  int64_t result = 1;
  for (const int64_t dim : dims)
    require(!__builtin_mul_overflow(result, dim, &result), "the size ", dims, " overflows");
  return result;
}

/// The shape that two shapes broadcast to, by NumPy's rule. It throws if they are sure not to fit.
inline Shape broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape result = a;
  auto dim = result.end() - b.size();
  for (const Dim other : b) {
    require(!conflict(*dim, other) || *dim == 1 || other == 1, "shapes ", a, " and ", b, " do not broadcast");
    *dim = broadcast(*dim, other);
    ++dim;
  }
  return result;
}

/// Checks an axis of `rank` dims, and counts a negative one from the end.
inline int64_t normalize_axis(int64_t axis, int64_t rank) {
  require(-rank <= axis && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

/// How a value is stored: as a dense array, a sparse array, a container of arrays or a map.
enum class Kind : int32_t {
  dense = FRL_KIND_DENSE,
  csr = FRL_KIND_CSR,
  row_sparse = FRL_KIND_ROW_SPARSE,
  sequence = FRL_KIND_SEQUENCE,
  optional = FRL_KIND_OPTIONAL,
  optional_sequence = FRL_KIND_OPTIONAL_SEQUENCE,
#if FRL_TARGET_ABI >= 2
  int_map = FRL_KIND_INT_MAP,
  string_map = FRL_KIND_STRING_MAP,
#endif
};

/// Whether a value of this kind holds other arrays, and so has no shape of its own.
constexpr bool is_container(Kind kind) { return Kind::sequence <= kind && kind <= Kind::optional_sequence; }

#if FRL_TARGET_ABI >= 2
/// Whether the kind is one of the two kinds of map.
constexpr bool is_map(Kind kind) { return kind == Kind::int_map || kind == Kind::string_map; }
#endif

/// The kind's name, such as "csr".
inline std::string to_string(Kind kind) {
  constexpr const char* kNames[] = {"dense",   "csr",       "row_sparse", "sequence", "optional", "optional_sequence",
                                    "int_map", "string_map"};
  return static_cast<size_t>(kind) < std::size(kNames) ? kNames[static_cast<size_t>(kind)] : "?";
}

/// A set of kinds. One `Kind` converts to a set, and `|` joins sets.
struct Kinds {
  constexpr Kinds() = default;
  constexpr Kinds(Kind kind) : mask(FRL_BIT(static_cast<int32_t>(kind))) {}
  constexpr explicit Kinds(uint64_t bits) : mask(bits) {}

  /// One bit for each kind, as the C ABI has it.
  uint64_t mask = 0;
};

/// The union of two sets of kinds.
constexpr Kinds operator|(Kinds a, Kinds b) { return Kinds(a.mask | b.mask); }
constexpr Kinds operator|(Kind a, Kind b) { return Kinds(a) | Kinds(b); }

/// What is known of a value: its dtype, its kind and its shape. By default the dtype and the rank are unknown.
struct Type {
  Type() = default;
  /// A type whose rank is unknown.
  explicit Type(DType dtype, Kind kind = Kind::dense) : dtype(dtype), kind(kind) {}
  /// A type whose rank is that of `shape`.
  Type(DType dtype, Shape shape, Kind kind = Kind::dense)
      : dtype(dtype), kind(kind), ranked(true), shape(std::move(shape)) {}
  /// A copy of a C type, whose symbols are in `table`.
  Type(const frl_type& raw, const frl_dim_table* table) : dtype(DType{raw.dtype}), kind(Kind{raw.kind}) {
    ranked = raw.rank != FRL_RANK_UNKNOWN;
    if (ranked) shape.reserve(raw.rank);
    for (int64_t axis = 0; axis < raw.rank; ++axis) shape.emplace_back(raw.dims[axis], table);
  }

  /// Copies this type into a C type.
  void write(frl_type& raw) const {
    require(shape.size() <= FRL_MAX_RANK, "rank ", shape.size(), " is above the limit of ", +FRL_MAX_RANK);
    raw.dtype = static_cast<int32_t>(dtype);
    raw.kind = static_cast<int32_t>(kind);
    raw.rank = ranked ? std::ssize(shape) : int64_t{FRL_RANK_UNKNOWN};
    for (int64_t axis = 0; axis < raw.rank; ++axis) raw.dims[axis] = shape[axis].get();
  }
  /// This type as a C type.
  frl_type to_c() const {
    frl_type raw{.struct_size = sizeof raw};
    write(raw);
    return raw;
  }

  /// The type of the elements, or `DType::unknown`.
  DType dtype = DType::unknown;
  /// How the value is stored.
  Kind kind = Kind::dense;
  /// Whether the rank is known.
  bool ranked = false;
  /// The dims, if the rank is known.
  Shape shape;
};

/// The type as text, such as "float32[batch,3]" or "csr float64[...]".
inline std::string to_string(const Type& type) {
  return concat(type.kind == Kind::dense ? "" : concat(type.kind, " "), type.dtype,
                type.ranked ? concat(type.shape) : "[...]");
}

}  // namespace ferrule
