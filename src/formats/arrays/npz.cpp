/// NumPy's zip archive of .npy files.
#include "arrays/npy.hpp"
#include "zip/zip.hpp"

namespace ferrule::formats {
namespace {

constexpr std::string_view kEntrySuffix = ".npy";

Array extract(const Context& context, const zip::Archive& archive, const zip::Entry& entry) {
  zip::EntryReader reader(archive, entry);
  Array file = Array::create(context, DType::uint8, {static_cast<int64_t>(entry.size)});
  reader.read({static_cast<char*>(file.data()), entry.size});
  return file;
}

void read_npz(const Source& source, Editor& editor) {
  const Context context = editor.context();
  const std::string_view file = source.bytes();
  const zip::Archive archive{
      file.size(), [file](uint64_t offset, std::span<char> bytes) { file.copy(bytes.data(), bytes.size(), offset); }};
  for (const zip::Entry& entry : zip::list_entries(archive)) {
    std::string name = checked_text(entry.name);
    if (name.ends_with(kEntrySuffix)) name.resize(name.size() - kEntrySuffix.size());
    about("entry", name, [&] { add_array(editor, name, decode_npy(context, extract(context, archive, entry))); });
  }
}

/// Whether unpacking the archive, on any system, puts this entry below the current folder.
bool stays_in_folder(std::string entry) {
  std::ranges::replace(entry, '\\', '/');
  return !entry.starts_with('/') && concat("/", entry).find("/../") == std::string::npos;
}

void write_npz(const Graph& graph, Sink& sink) {
  zip::Writer archive([&](std::string_view bytes) { sink.write(bytes); }, sink.option<bool>("compress"));
  for (const auto& [name, array] : arrays_of(graph)) {
    const NpyFile file = about("array", name, [&] { return encode_npy(graph.context(), array); });
    const std::string entry = concat(name, kEntrySuffix);
    require(stays_in_folder(entry) && entry.size() <= UINT16_MAX, "a zip archive cannot hold the name \"", name,
            "\" safely; use .safetensors");
    archive.add(entry, {file.header, bytes_in(file.elements)});
  }
  archive.finish();
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.format("npz")
      .doc("NumPy's archive of named arrays.")
      .suffix(".npz")
      .arrays()
      .option("compress", false, "Whether to deflate the entries when writing.")
      .probe([](std::string_view bytes) { return bytes.starts_with("PK"); })
      .read(untrusted(read_npz))
      .write(write_npz);
}

}  // namespace ferrule::formats
