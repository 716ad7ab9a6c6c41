/// Reading JSON with checks and clear errors. The parser is slow to compile, so only one file sees it.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "support/files.hpp"

namespace ferrule::formats {

/// A value inside a `JsonDocument`. Reading it as the wrong type throws an error that names its key.
class Json {
 public:
  Json(const nlohmann::json& value, std::string_view key) : value_(&value), key_(key) {}

  std::string_view key() const { return key_; }

  bool is_null() const;
  bool is_string() const;
  bool is_object() const;

  bool boolean() const;
  int64_t integer() const;
  uint64_t unsigned_integer() const;
  double number() const;
  /// Returns the string, which may contain NULs.
  const std::string& string() const;
  /// Returns the string, and fails if it contains a NUL, which cannot cross the ABI.
  std::string text() const;

  int64_t size() const;
  Json operator[](int64_t index) const;
  std::vector<Json> items() const;
  Ints integers() const;

  std::optional<Json> find(std::string_view key) const;
  Json at(std::string_view key) const;
  /// Returns an object's members, sorted by key.
  std::vector<Json> members() const;
  /// These two return an empty list if the key is absent.
  std::vector<Json> items_at(std::string_view key) const;
  std::vector<Json> members_at(std::string_view key) const;
  /// Refuses any other key.
  void allow_keys(std::initializer_list<std::string_view> keys) const;

 private:
  const nlohmann::json& expect(bool is_right, const char* wanted) const;

  const nlohmann::json* value_;
  std::string_view key_;
};

class JsonDocument {
 public:
  /// `what` is static, and names the document in errors.
  JsonDocument(const Context& context, std::string_view text, const char* what);
  JsonDocument(const JsonDocument&) = delete;
  ~JsonDocument();

  Json root() const { return {*root_, what_}; }

 private:
  const char* what_;
  Array reservation_;
  std::unique_ptr<nlohmann::json, void (*)(nlohmann::json*)> root_{nullptr, nullptr};
};

/// `text` as a JSON string.
std::string quote(std::string_view text);

}  // namespace ferrule::formats
