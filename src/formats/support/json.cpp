#include "support/json.hpp"

#include <cmath>
#include <istream>
#include <nlohmann/json.hpp>

namespace ferrule::formats {
namespace {

/// A first pass over the text, which finds errors, including duplicate keys, and estimates the document's memory.
class Survey final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit Survey(const char* what) : what_(what) {}

  int64_t size() const { return size_; }

  bool null() override { return add(0); }
  bool boolean(bool /*value*/) override { return add(0); }
  bool number_integer(int64_t /*value*/) override { return add(0); }
  bool number_unsigned(uint64_t /*value*/) override { return add(0); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return add(0); }
  bool binary(binary_t& /*value*/) override { return add(0); }
  bool string(std::string& value) override { return add(kPerAllocation + value.size()); }
  bool start_object(size_t /*count*/) override { return open(); }
  bool start_array(size_t /*count*/) override { return open(); }
  bool end_object() override { return keys_.pop_back(), true; }
  bool end_array() override { return keys_.pop_back(), true; }

  bool key(std::string& key) override {
    require(keys_.back().insert(key).second, "\"", key, "\" is given twice");
    return string(key);
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const nlohmann::json::exception& error) override {
    // The message starts with an id, and ends by quoting the file, which may be long and need not be text.
    const std::string_view message = std::strchr(error.what(), ' ') + 1;
    fail("the ", what_, " is truncated or is not JSON: ", message.substr(0, message.find("; last read")));
  }

 private:
  static constexpr size_t kPerValue = 2 * sizeof(nlohmann::json), kPerAllocation = 64;
  static constexpr size_t kMaxDepth = 8 * kMaxNesting;

  bool add(size_t bytes) { return size_ += kPerValue + bytes, true; }
  bool open() {
    require(keys_.size() < kMaxDepth, "the ", what_, " is nested more than ", kMaxDepth, " deep");
    keys_.emplace_back();
    return add(kPerAllocation);
  }

  const char* what_;
  int64_t size_ = 0;
  std::vector<std::set<std::string>> keys_;
};

/// JSON does not distinguish 2.0 from 2. Floats from 2^53 up are refused, because the parser may have rounded them.
bool is_whole_float(const nlohmann::json& value) {
  if (!value.is_number_float()) return false;
  const auto number = value.get<double>();
  return std::abs(number) < 0x1p53 && number == std::trunc(number);
}

/// Empties a value before it is destroyed. nlohmann's destructor allocates for a value that has members, and so would
/// terminate the process if memory ran out.
void remove_members(nlohmann::json& value) {
  if (!value.is_structured()) return;
  for (nlohmann::json& member : value) remove_members(member);
  value.clear();
}

struct TextBuffer : std::streambuf {
  explicit TextBuffer(std::string_view text) {
    char* const first = const_cast<char*>(text.data());
    setg(first, first, first + text.size());
  }
};

}  // namespace

const nlohmann::json& Json::expect(bool is_right, const char* wanted) const {
  if (is_right) return *value_;
  const std::string found = value_->is_number() ? value_->dump() : concat("a JSON ", value_->type_name());
  fail("\"", key_, "\" has ", found, " where ", wanted, " is expected");
}

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_object() const { return value_->is_object(); }

bool Json::boolean() const { return expect(value_->is_boolean(), "true or false").get<bool>(); }

int64_t Json::integer() const {
  if (is_whole_float(*value_)) return value_->get<int64_t>();
  const bool fits = value_->is_number_unsigned() ? value_->get<uint64_t>() <= INT64_MAX : value_->is_number_integer();
  return expect(fits, "a 64-bit integer").get<int64_t>();
}

uint64_t Json::unsigned_integer() const {
  const bool fits = value_->is_number_unsigned() || (is_whole_float(*value_) && number() >= 0);
  return expect(fits, "an unsigned integer").get<uint64_t>();
}

double Json::number() const { return expect(value_->is_number(), "a number").get<double>(); }

const std::string& Json::string() const { return expect(is_string(), "a string").get_ref<const std::string&>(); }

std::string Json::text() const {
  require(string().find('\0') == std::string::npos, "\"", key_, "\" has a NUL");  // The parser has checked the rest.
  return string();
}

int64_t Json::size() const { return std::ssize(expect(value_->is_array(), "a list")); }

Json Json::operator[](int64_t index) const {
  require(index < size(), "\"", key_, "\" has too few items");
  return {(*value_)[index], key_};
}

std::vector<Json> Json::items() const {
  std::vector<Json> result;
  result.reserve(size());
  for (const nlohmann::json& item : *value_) result.emplace_back(item, key_);
  return result;
}

Ints Json::integers() const {
  Ints result;
  for (const Json item : items()) result.push_back(item.integer());
  return result;
}

std::optional<Json> Json::find(std::string_view key) const {
  const auto found = expect(is_object(), "an object").find(key);
  if (found == value_->end()) return std::nullopt;
  return Json(*found, found.key());
}

Json Json::at(std::string_view key) const {
  const std::optional<Json> found = find(key);
  if (!found) fail("\"", key, "\" is missing from \"", key_, "\"");
  return *found;
}

std::vector<Json> Json::members() const {
  std::vector<Json> result;
  for (const auto& [key, value] : expect(is_object(), "an object").get_ref<const nlohmann::json::object_t&>()) {
    result.emplace_back(value, key);
  }
  return result;
}

std::vector<Json> Json::items_at(std::string_view key) const {
  const std::optional<Json> found = find(key);
  return found ? found->items() : std::vector<Json>();
}

std::vector<Json> Json::members_at(std::string_view key) const {
  const std::optional<Json> found = find(key);
  return found ? found->members() : std::vector<Json>();
}

void Json::allow_keys(std::initializer_list<std::string_view> keys) const {
  for (const Json member : members()) {
    require(std::ranges::count(keys, member.key()) != 0, "\"", key_, "\" has the unknown key \"", member.key(), "\"");
  }
}

JsonDocument::JsonDocument(const Context& context, std::string_view text, const char* what) : what_(what) {
  require(text.size() <= INT32_MAX, "the ", what, " is larger than 2 GiB");
  Survey survey(what);
  nlohmann::json::sax_parse(text, &survey);
  // The parser takes no allocator, so an untouched allocation of the estimated size counts against the context's limit.
  reservation_ = Array::create(context, DType::uint8, {survey.size()});
  root_ = {new nlohmann::json, [](nlohmann::json* root) { remove_members(*root), delete root; }};
  // Only the stream operator parses directly into `root_`, so that its deleter also handles a partly built document.
  TextBuffer buffer(text);
  std::istream stream(&buffer);
  stream >> *root_;
}

JsonDocument::~JsonDocument() = default;

std::string quote(std::string_view text) {
  require(is_utf8(text), "a name or a text is not UTF-8");
  return nlohmann::json(text).dump();
}

}  // namespace ferrule::formats
