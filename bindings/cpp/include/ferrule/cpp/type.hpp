/// Symbolic dims, shapes and the types of values.
#pragma once

#include <algorithm>
#include <ferrule/cpp/dtype.hpp>

namespace ferrule {

/// A number, or an expression in the symbols of a graph. Arithmetic on it is checked for overflow.
class Dim {
 public:
  /// Equal to nothing, not even itself. The host turns it into a new symbol.
  Dim() = default;
  Dim(int64_t number) : raw_(number) {}
  Dim(frl_dim raw, const frl_dim_table* table) : raw_(raw), table_(table) {}

  frl_dim get() const { return raw_; }
  /// Whether it is a number. In a plan, the dims of all dense inputs are.
  bool known() const { return raw_ < FRL_DIM_UNKNOWN || raw_ > FRL_DIM_LAST_SYMBOL; }
  int64_t value() const {
    require(known(), "the size ", *this, " is not known yet");
    return raw_;
  }

  /// Whether the two are sure to be equal. So `a != b` means only that they may differ: see `conflict`.
  friend bool operator==(Dim a, Dim b) { return a.raw_ == b.raw_ && a.raw_ != FRL_DIM_UNKNOWN; }
  /// Whether the two are sure to differ.
  friend bool conflict(Dim a, Dim b) { return a.known() && b.known() && a.raw_ != b.raw_; }

  friend Dim operator+(Dim a, Dim b) { return apply(FRL_DIM_ADD, a, b); }
  friend Dim operator-(Dim a, Dim b) { return apply(FRL_DIM_SUBTRACT, a, b); }
  friend Dim operator*(Dim a, Dim b) { return apply(FRL_DIM_MULTIPLY, a, b); }
  /// Rounds down.
  friend Dim operator/(Dim a, Dim b) { return apply(FRL_DIM_DIVIDE, a, b); }
  friend Dim ceil_div(Dim a, Dim b) { return (a + b - 1) / b; }
  friend Dim min(Dim a, Dim b) { return apply(FRL_DIM_MIN, a, b); }
  friend Dim max(Dim a, Dim b) { return apply(FRL_DIM_MAX, a, b); }
  friend Dim broadcast(Dim a, Dim b) { return a == b ? a : apply(FRL_DIM_BROADCAST, a, b); }

#if FRL_TARGET_ABI >= 2
  /// The number that it is where each symbol has the size beside it, or else an unknown dim. See `frl_dim_evaluate`.
  Dim evaluate(std::span<const std::pair<Dim, int64_t>> sizes) const {
    if (table_ == nullptr) return *this;
    Ints symbols, numbers;
    for (const auto& [symbol, size] : sizes) symbols.push_back(symbol.raw_), numbers.push_back(size);
    return {detail::get<frl_dim>(api().dim_evaluate, table_, raw_, symbols.data(), numbers.data(), std::ssize(sizes)),
            nullptr};
  }
#endif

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

using Shape = std::vector<Dim>;

inline Shape to_shape(std::span<const int64_t> dims) { return {dims.begin(), dims.end()}; }

inline bool known(std::span<const Dim> shape) {
  return std::ranges::all_of(shape, [](Dim dim) { return dim.known(); });
}

/// The numbers of a shape that is known.
inline Ints to_ints(std::span<const Dim> shape) {
  Ints dims;
  dims.reserve(shape.size());
  for (const Dim dim : shape) dims.push_back(dim.value());
  return dims;
}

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

/// NumPy's rule.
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

/// Whether it holds other arrays, and so has no shape of its own.
constexpr bool is_container(Kind kind) { return Kind::sequence <= kind && kind <= Kind::optional_sequence; }

#if FRL_TARGET_ABI >= 2
constexpr bool is_map(Kind kind) { return kind == Kind::int_map || kind == Kind::string_map; }
#endif

inline std::string to_string(Kind kind) {
  constexpr const char* kNames[] = {"dense",   "csr",       "row_sparse", "sequence", "optional", "optional_sequence",
                                    "int_map", "string_map"};
  return static_cast<size_t>(kind) < std::size(kNames) ? kNames[static_cast<size_t>(kind)] : "?";
}

/// A set of kinds.
struct Kinds {
  constexpr Kinds() = default;
  constexpr Kinds(Kind kind) : mask(FRL_BIT(static_cast<int32_t>(kind))) {}
  constexpr explicit Kinds(uint64_t bits) : mask(bits) {}

  uint64_t mask = 0;
};

constexpr Kinds operator|(Kinds a, Kinds b) { return Kinds(a.mask | b.mask); }
constexpr Kinds operator|(Kind a, Kind b) { return Kinds(a) | Kinds(b); }

struct Type {
  Type() = default;
  /// With an unknown rank.
  explicit Type(DType dtype, Kind kind = Kind::dense) : dtype(dtype), kind(kind) {}
  Type(DType dtype, Shape shape, Kind kind = Kind::dense)
      : dtype(dtype), kind(kind), ranked(true), shape(std::move(shape)) {}
  Type(const frl_type& raw, const frl_dim_table* table) : dtype(DType{raw.dtype}), kind(Kind{raw.kind}) {
    ranked = raw.rank != FRL_RANK_UNKNOWN;
    if (ranked) shape.reserve(raw.rank);
    for (int64_t axis = 0; axis < raw.rank; ++axis) shape.emplace_back(raw.dims[axis], table);
  }

  void write(frl_type& raw) const {
    require(shape.size() <= FRL_MAX_RANK, "rank ", shape.size(), " is above the limit of ", +FRL_MAX_RANK);
    raw.dtype = static_cast<int32_t>(dtype);
    raw.kind = static_cast<int32_t>(kind);
    raw.rank = ranked ? std::ssize(shape) : int64_t{FRL_RANK_UNKNOWN};
    for (int64_t axis = 0; axis < raw.rank; ++axis) raw.dims[axis] = shape[axis].get();
  }
  frl_type to_c() const {
    frl_type raw{.struct_size = sizeof raw};
    write(raw);
    return raw;
  }

  DType dtype = DType::unknown;
  Kind kind = Kind::dense;
  bool ranked = false;
  Shape shape;
};

/// Such as "float32[batch,3]" or "csr float64[...]".
inline std::string to_string(const Type& type) {
  return concat(type.kind == Kind::dense ? "" : concat(type.kind, " "), type.dtype,
                type.ranked ? concat(type.shape) : "[...]");
}

}  // namespace ferrule
