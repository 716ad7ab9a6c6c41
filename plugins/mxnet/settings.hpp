/// The attributes of an MXNet node, which are all text in Python's spelling.
#pragma once

#include <ferrule/plugin.hpp>
#include <map>

namespace ferrule::mxnet {

/// The pieces of `text` between any of `separators`, without the empty ones.
Strings split(std::string_view text, std::string_view separators);
std::string join(const Strings& items, std::string_view separator = ", ");
std::string lowercase(std::string text);

/// Normalises a number or bool in any spelling that MXNet accepts, such as " +2L", "0.5f" or "TRUE", for `from_chars`.
std::string plain_number(std::string_view text);

/// MXNet's numbering of dtypes and of storage kinds.
DType dtype_from_code(int64_t code);
DType dtype_named(std::string_view name);
int32_t code_of(DType dtype);
Kind kind_from_code(int64_t code);
int32_t code_of(Kind kind);

class Settings {
 public:
  Settings() = default;
  /// From a list of KEY=VALUE.
  explicit Settings(const Strings& pairs);
  Strings pairs() const;

  /// Whether the key is present and not None. If it is not, the getters below return their fallback or throw.
  bool has(std::string_view key) const;

  const std::string& text(std::string_view key) const;
  std::string text(std::string_view key, std::string_view fallback) const;
  bool flag(std::string_view key, bool fallback = false) const;
  double number(std::string_view key) const;
  double number(std::string_view key, double fallback) const { return has(key) ? number(key) : fallback; }
  DType dtype(std::string_view key, DType fallback) const;

  /// These three allow 32 bits, as MXNet does, so that a product of two cannot overflow.
  int64_t integer(std::string_view key) const;
  int64_t integer(std::string_view key, int64_t fallback) const { return has(key) ? integer(key) : fallback; }
  Ints integers(std::string_view key) const;

  Floats numbers(std::string_view key, Floats fallback) const;
  /// A list in which any item may be None.
  std::vector<std::optional<int64_t>> bounds(std::string_view key) const;

  std::map<std::string, std::string, std::less<>> values;

 private:
  /// Returns the items of a tuple or list, however nested, or a lone value as one item.
  Strings items(std::string_view key) const;
  template <class Number>
  Number parse(std::string_view key, std::string_view item) const;
};

}  // namespace ferrule::mxnet
