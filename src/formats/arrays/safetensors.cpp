#include "arrays/safetensors.hpp"

#include "support/json.hpp"

namespace ferrule::formats {
namespace {

/// The format's own limit.
constexpr uint64_t kMaxHeaderSize = 100'000'000;

struct TypeName {
  std::string_view name;
  DType dtype;
};

constexpr TypeName kTypeNames[] = {{"BOOL", DType::boolean},
                                   {"I8", DType::int8},
                                   {"I16", DType::int16},
                                   {"I32", DType::int32},
                                   {"I64", DType::int64},
                                   {"U8", DType::uint8},
                                   {"U16", DType::uint16},
                                   {"U32", DType::uint32},
                                   {"U64", DType::uint64},
                                   {"F16", DType::float16},
                                   {"BF16", DType::bfloat16},
                                   {"F32", DType::float32},
                                   {"F64", DType::float64},
                                   {"F8_E4M3", DType::float8_e4m3fn},
                                   {"F8_E4M3FNUZ", DType::float8_e4m3fnuz},
                                   {"F8_E5M2", DType::float8_e5m2},
                                   {"F8_E5M2FNUZ", DType::float8_e5m2fnuz},
                                   {"F8_E8M0", DType::float8_e8m0fnu},
                                   {"F4", DType::float4_e2m1fn}};

struct Entry {
  explicit Entry(Json json) : name(checked_text(json.key())), dims(json.at("shape").integers()) {
    const std::string type_name = json.at("dtype").text();
    const auto* type = std::ranges::find(kTypeNames, type_name, &TypeName::name);
    if (type == std::end(kTypeNames)) unsupported("the dtype \"", type_name, "\" is not supported");
    dtype = type->dtype;
    const Json range = json.at("data_offsets");
    require(range.size() == 2, "data_offsets must be two numbers");
    offsets = {range[0].unsigned_integer(), range[1].unsigned_integer()};
  }

  std::string name;
  Ints dims;
  DType dtype;
  std::pair<uint64_t, uint64_t> offsets;
};

/// Returns as much of the JSON header as `bytes` contains, or an empty view if this is not a safetensors file.
std::string_view peek_header(std::string_view bytes) {
  if (bytes.size() <= sizeof(uint64_t)) return {};
  const auto size = take<uint64_t>(bytes, "the header");
  return size <= kMaxHeaderSize && bytes.starts_with('{') ? bytes.substr(0, size) : "";
}

void read_arrays(const Source& source, Editor& editor) {
  const Safetensors file = Safetensors::read(editor.context(), source.array());
  for (const auto& [name, array] : file.arrays) add_array(editor, name, array);
  for (const auto& [key, value] : file.metadata) editor.set_metadata(key, value);
}

}  // namespace

bool looks_like_native_model(std::string_view bytes) {
  return peek_header(bytes).find(concat("\"", kGraphKey, "\":\"{")) != std::string_view::npos;
}

Safetensors Safetensors::read(const Context& context, const Array& file) {
  std::string_view bytes = bytes_in(file);
  const auto header_size = take<uint64_t>(bytes, "the header's size");
  require(header_size <= kMaxHeaderSize, "it is no safetensors file: its header would be ", header_size, " bytes");
  const JsonDocument header(context, take(bytes, header_size, "the header"), "header");

  Safetensors result;
  std::vector<Entry> entries;
  for (const Json member : header.root().members()) {
    if (member.key() != kMetadataEntry) {
      about("array", member.key(), [&] { entries.emplace_back(member); });
    } else if (!member.is_null()) {
      for (const Json item : member.members()) result.metadata.emplace_back(checked_text(item.key()), item.text());
    }
  }

  std::ranges::stable_sort(entries, {}, &Entry::offsets);
  uint64_t position = 0;
  for (const Entry& entry : entries) {
    about("array", entry.name, [&] {
      const auto [begin, end] = entry.offsets;
      require(begin == position && begin <= end, "its bytes are from ", begin, " to ", end,
              ", but the array before it ends at ", position);
      position = end;
      const std::string_view elements = take(bytes, end - begin, "its data");
      result.arrays.push_back({entry.name, borrow_array(context, entry.dtype, entry.dims, elements, file)});
    });
  }
  require(bytes.empty(), bytes.size(), " bytes at the end belong to no array");
  return result;
}

bool Safetensors::can_hold(const Array& array) {
  return std::ranges::count(kTypeNames, array.dtype(), &TypeName::dtype) != 0 &&
         array.size() * bits_of(array.dtype()) % 8 == 0;
}

void Safetensors::write(const Sink& sink) const {
  // The format allows no gaps, so the widest elements go first to keep every array aligned.
  std::vector<NamedArray> sorted = arrays;
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const NamedArray& entry) { return bits_of(entry.array.dtype()); });

  Strings members;
  if (!metadata.empty()) {
    Strings items;
    for (const auto& [key, value] : metadata) items.push_back(concat(quote(key), ":", quote(value)));
    members.push_back(concat(quote(kMetadataEntry), ":{", join(items, ","), "}"));
  }
  int64_t position = 0;
  for (const auto& [name, array] : sorted) {
    require(name != kMetadataEntry, "an array cannot be called ", name);
    if (!can_hold(array)) unsupported("array \"", name, "\" is ", array.type(), ", which safetensors cannot hold");
    const Ints offsets{position, position + array.byte_size()};
    position = offsets[1];
    const std::string_view type = std::ranges::find(kTypeNames, array.dtype(), &TypeName::dtype)->name;
    members.push_back(concat(quote(name), R"(:{"dtype":")", type, R"(","shape":)", array.dims(), R"(,"data_offsets":)",
                             offsets, "}"));
  }
  std::string header = concat("{", join(members, ","), "}");
  header.append(-(sizeof(uint64_t) + header.size()) % 64, ' ');
  if (header.size() > kMaxHeaderSize) unsupported("the header would be above the limit of ", kMaxHeaderSize, " bytes");

  sink.write(little_endian<uint64_t>(header.size()));
  sink.write(header);
  for (const NamedArray& entry : sorted) sink.write(bytes_in(entry.array));
}

FERRULE_PLUGIN_PART(plugin) {
  plugin.format("safetensors")
      .doc("Named arrays, with metadata.")
      .suffix(".safetensors")
      .arrays()
      .probe([](std::string_view bytes) { return !peek_header(bytes).empty() && !looks_like_native_model(bytes); })
      .read(untrusted(read_arrays))
      .write([](const Graph& graph, Sink& sink) { Safetensors{arrays_of(graph), graph.metadata()}.write(sink); });
}

}  // namespace ferrule::formats
