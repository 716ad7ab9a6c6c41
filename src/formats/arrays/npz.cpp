/// NumPy's zip archive of .npy files.
#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#include <miniz.h>

#include "arrays/npy.hpp"

namespace ferrule::formats {
namespace {

constexpr std::string_view kEntrySuffix = ".npy";

/// No deflate stream grows by more than this, so an entry that claims to is refused before it is allocated.
constexpr uint64_t kMaxInflation = 1032;

struct Archive : mz_zip_archive {
  Archive() : mz_zip_archive() {}
  Archive(const Archive&) = delete;
  ~Archive() { mz_zip_end(this); }

  /// Throws what made a miniz call fail.
  void check(bool succeeded) {
    if (succeeded) return;
    if (sink_error) std::rethrow_exception(sink_error);
    if (m_last_error == MZ_ZIP_ALLOC_FAILED) throw std::bad_alloc();
    fail("the zip archive is truncated or damaged: ", mz_zip_get_error_string(m_last_error));
  }

  const Sink* sink = nullptr;
  std::exception_ptr sink_error;
};

std::string entry_name(Archive& archive, mz_uint index) {
  std::string name(mz_zip_reader_get_filename(&archive, index, nullptr, 0), '\0');
  archive.check(!name.empty() && mz_zip_reader_get_filename(&archive, index, name.data(), name.size()) != 0);
  name.pop_back();
  if (name.ends_with(kEntrySuffix)) name.resize(name.size() - kEntrySuffix.size());
  return checked_text(name);
}

Array extract(const Context& context, Archive& archive, mz_uint index) {
  mz_zip_archive_file_stat entry;
  archive.check(mz_zip_reader_file_stat(&archive, index, &entry));
  require(entry.m_comp_size <= archive.m_archive_size && entry.m_uncomp_size <= entry.m_comp_size * kMaxInflation,
          "it claims to unpack from ", entry.m_comp_size, " bytes to ", entry.m_uncomp_size);
  Array file = Array::create(context, DType::uint8, {static_cast<int64_t>(entry.m_uncomp_size)});
  archive.check(mz_zip_reader_extract_to_mem(&archive, index, file.data(), entry.m_uncomp_size, 0));
  return file;
}

void read_npz(const Source& source, Editor& editor) {
  const Context context = editor.context();
  Archive archive;
  archive.check(mz_zip_reader_init_mem(&archive, source.bytes().data(), source.bytes().size(), 0));
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&archive); ++index) {
    if (mz_zip_reader_is_file_a_directory(&archive, index)) continue;
    const std::string name = entry_name(archive, index);
    about("entry", name, [&] { add_array(editor, name, decode_npy(context, extract(context, archive, index))); });
  }
}

/// miniz writes an archive from front to back, so the offset is always that of the end.
size_t append_to_sink(void* opaque, mz_uint64 /*offset*/, const void* data, size_t size) {
  auto& archive = *static_cast<Archive*>(opaque);
  try {
    archive.sink->write({static_cast<const char*>(data), size});
    return size;
  } catch (...) {
    archive.sink_error = std::current_exception();
    return 0;
  }
}

size_t read_from_npy(void* opaque, mz_uint64 offset, void* buffer, size_t size) {
  const auto& file = *static_cast<const NpyFile*>(opaque);
  auto* const out = static_cast<char*>(buffer);
  if (offset < file.header.size()) return file.header.copy(out, size, offset);
  return bytes_in(file.elements).copy(out, size, offset - file.header.size());
}

/// Whether unpacking the archive, on any system, puts this entry below the current folder.
bool stays_in_folder(std::string entry) {
  std::ranges::replace(entry, '\\', '/');
  return !entry.starts_with('/') && concat("/", entry).find("/../") == std::string::npos;
}

void write_npz(const Graph& graph, Sink& sink) {
  const mz_uint level = sink.option<bool>("compress") ? MZ_DEFAULT_LEVEL : MZ_NO_COMPRESSION;
  Archive archive;
  archive.sink = &sink;
  archive.m_pWrite = append_to_sink;
  archive.m_pIO_opaque = &archive;
  archive.check(mz_zip_writer_init_v2(&archive, 0, MZ_ZIP_FLAG_WRITE_ZIP64));
  for (const auto& [name, array] : arrays_of(graph)) {
    NpyFile file = about("array", name, [&] { return encode_npy(graph.context(), array); });
    const std::string entry = concat(name, kEntrySuffix);
    require(stays_in_folder(entry) && entry.size() <= UINT16_MAX, "a zip archive cannot hold the name \"", name,
            "\" safely; use .safetensors");
    archive.check(mz_zip_writer_add_read_buf_callback(&archive, entry.c_str(), read_from_npy, &file,
                                                      file.header.size() + file.elements.byte_size(), nullptr, nullptr,
                                                      0, level, nullptr, 0, nullptr, 0));
  }
  archive.check(mz_zip_writer_finalize_archive(&archive));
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
