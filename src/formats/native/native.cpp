/// Ferrule's own files: the graph as JSON, alone or in the metadata of a safetensors file with its arrays.
#include <map>

#include "arrays/safetensors.hpp"
#include "native/document.hpp"

namespace ferrule::formats::native {
namespace {

void read_model(const Source& source, Editor& editor) {
  const Context context = editor.context();
  const Safetensors file = Safetensors::read(context, source.array());
  const auto document = std::ranges::find_if(file.metadata, [](const auto& entry) { return entry.first == kGraphKey; });
  require(document != file.metadata.end(), "it is a safetensors file with no graph in its metadata");

  std::map<std::string_view, Array> tensors;
  for (const auto& [name, array] : file.arrays) tensors.emplace(name, array);
  read_document(document->second, editor, [&](const std::string& key, DType dtype, const Ints& dims) {
    const auto found = tensors.find(key);
    require(found != tensors.end(), "the file has no tensor \"", key, "\"");
    const Array& tensor = found->second;
    if (tensor.dtype() == dtype && dims_of(tensor) == dims) return tensor;
    require(tensor.dtype() == DType::uint8, "tensor \"", key, "\" is ", tensor.type(), ", not ", dtype, dims);
    return borrow_array(context, dtype, dims, bytes_in(tensor), tensor);
  });
}

/// An array whose dtype safetensors lacks is stored as raw bytes. An array that several graphs share is stored once.
void write_model(const Graph& graph, Sink& sink) {
  Safetensors file;
  std::set<std::string> names{kMetadataEntry};
  std::map<const frl_array*, std::string> keys;
  const auto store = [&](const std::string& name, const Array& array) {
    std::string& key = keys[array.get()];
    if (!key.empty()) return key;
    key = claim_name(names, name);
    file.arrays.push_back(
        {key, Safetensors::can_hold(array)
                  ? array
                  : borrow_array(graph.context(), DType::uint8, {array.byte_size()}, bytes_in(array), array)});
    return key;
  };
  file.metadata.emplace_back(kGraphKey, write_document(graph, store));
  file.write(sink);
}

bool looks_like_document(std::string_view bytes) {
  constexpr std::string_view kByteOrderMarkAndSpace = "\xEF\xBB\xBF \t\r\n";
  bytes.remove_prefix(std::min(bytes.find_first_not_of(kByteOrderMarkAndSpace), bytes.size()));
  return bytes.starts_with('{') && bytes.find('\0') == std::string_view::npos &&
         bytes.find(concat("\"", kFormatName, "\"")) != std::string_view::npos;
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.format("ferrule")
      .doc("A graph and its weights, in one safetensors file.")
      .suffix(".ferrule")
      .probe(looks_like_native_model)
      .read(untrusted(read_model))
      .write(write_model);

  plugin.format("json")
      .doc("A graph as text, with its constants inline.")
      .suffix(".json")
      .probe(looks_like_document)
      .read(untrusted([](const Source& source, Editor& editor) { read_document(source.bytes(), editor); }))
      .write([](const Graph& graph, Sink& sink) { sink.write(write_document(graph)); });
}

}  // namespace ferrule::formats::native
