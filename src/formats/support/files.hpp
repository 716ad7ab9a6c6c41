/// Helpers for all file formats: checks on untrusted sizes, and conversions between arrays and bytes.
#pragma once

#include <bit>
#include <charconv>
#include <cstring>
#include <ferrule/plugin.hpp>
#include <set>

namespace ferrule::formats {

static_assert(std::endian::native == std::endian::little, "files hold arrays as little-endian memory does");

/// How deep subgraphs may nest in a file.
constexpr int kMaxNesting = 64;
/// How many nodes a model may have, with those of its subgraphs and with its functions inlined.
constexpr int64_t kMaxNodes = int64_t{1} << 20;

using ReadFunction = void(const Source&, Editor&);

/// Wraps a reader so that invalid arguments are blamed on the file: a failed `require`, or a node or an array that the
/// host refuses, becomes FRL_ERROR_CORRUPT.
std::function<ReadFunction> untrusted(ReadFunction* reader);

template <class... Parts>
[[noreturn, gnu::cold]] void unsupported(const Parts&... message) {
  throw Error(FRL_ERROR_UNSUPPORTED, concat(message...));
}

/// Runs `body`, and prefixes any error with `thing` and `name`, as in `input "x"`.
template <class Body>
auto about(std::string_view thing, std::string_view name, Body body) {
  try {
    return body();
  } catch (const Error& error) {
    throw error.within(concat(thing, " \"", name, "\""));
  }
}

/// Removes and returns the first `size` bytes, which hold `what`.
std::string_view take(std::string_view& bytes, uint64_t size, std::string_view what);

template <std::integral T>
T take(std::string_view& bytes, std::string_view what) {
  T number;
  std::memcpy(&number, take(bytes, sizeof number, what).data(), sizeof number);
  return number;
}

template <std::integral T>
std::string little_endian(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

bool is_utf8(std::string_view text);

/// Returns `text` after checking that it can cross the ABI: it must be UTF-8 and contain no NUL.
std::string checked_text(std::string_view text);

std::string join(const Strings& items, std::string_view separator);

/// The whole of `text` as a number, or nothing.
template <std::integral T>
std::optional<T> to_number(std::string_view text, int base = 10) {
  T number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

/// `DType::unknown` if there is none of that name.
DType dtype_named(std::string_view name);

/// Returns the name to write for a symbolic dim, or an empty string if it has no label.
std::string label_of(Dim dim);

/// Adds `wanted` to `taken` and returns it, with a number after it if it was there already.
std::string claim_name(std::set<std::string>& taken, const std::string& wanted);

/// The number of elements in a shape from a file. It is small enough to count their bits without overflow.
int64_t checked_count(const Ints& dims);

/// Checks that `size` bytes are exactly the elements of such an array.
void check_size(DType dtype, const Ints& dims, uint64_t size);

/// A dense array with a copy of `bytes`.
Array copy_array(const Context& context, DType dtype, const Ints& dims, std::string_view bytes);

/// Like `copy_array`, but shares the memory where alignment allows. `bytes` must lie inside `owner`.
Array borrow_array(const Context& context, DType dtype, const Ints& dims, std::string_view bytes, const Array& owner);

/// Sets every nonzero byte of a new bool array to 1, because other values are undefined behaviour in a C++ bool.
Array normalize_bools(Array array);

/// The elements of a contiguous array of numbers.
std::string_view bytes_in(const Array& array);

inline Ints dims_of(const Array& array) { return {array.dims().begin(), array.dims().end()}; }

/// Fails for ops of the domain `ferrule.internal`, which only this build of Ferrule understands.
void check_savable(Node node);

struct NamedArray {
  std::string name;
  Array array;
};

/// Adds one entry to a file of arrays.
void add_array(const Editor& editor, const std::string& name, const Array& array);

/// The entries of a file of dense arrays.
std::vector<NamedArray> arrays_of(const Graph& graph);

NamedArray only_array_of(const Graph& graph);

}  // namespace ferrule::formats
