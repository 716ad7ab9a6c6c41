#include <zlib.h>

#include <algorithm>

#include "records.hpp"
#include "zip/zip.hpp"

namespace ferrule::zip {
namespace {

template <class Record>
std::string_view bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

/// The extra field that holds an entry's 64-bit numbers.
std::string zip64_field(std::initializer_list<uint64_t> numbers) {
  const auto size = static_cast<uint16_t>(numbers.size() * sizeof(uint64_t));
  std::string field(bytes_of(ExtraFieldHeader{.id = kZip64FieldId, .size = size}));
  for (const uint64_t number : numbers) field += bytes_of(number);
  return field;
}

EntryFields fields_of(const Entry& entry, std::string_view extra) {
  return {.flags = entry.flags,
          .method = entry.method,
          .checksum = entry.checksum,
          .name_size = static_cast<uint16_t>(entry.name.size()),
          .extra_size = static_cast<uint16_t>(extra.size())};
}

}  // namespace

void Writer::add(const std::string& name, std::initializer_list<std::string_view> pieces) {
  Entry entry{.name = name,
              .flags = static_cast<uint16_t>(kNameIsUtf8 | (compress_ ? kSizesFollowData : 0)),
              .method = compress_ ? kDeflated : kStored,
              .header_offset = size_};
  uint32_t checksum = 0;
  uint64_t size = 0;
  for (const std::string_view piece : pieces) {
    // For a null pointer, zlib would start the checksum again.
    if (!piece.empty()) checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
    size += piece.size();
  }
  // A deflated entry's packed size is known only afterwards, so its first header has zeros for all three numbers.
  if (!compress_) entry.checksum = checksum, entry.size = entry.packed_size = size;
  const std::string extra = zip64_field({entry.size, entry.packed_size});
  append(bytes_of(LocalHeader{.entry = fields_of(entry, extra)}));
  append(name + extra);

  if (compress_) {
    const uint64_t start = size_;
    append_deflated(pieces);
    entry.checksum = checksum, entry.size = size, entry.packed_size = size_ - start;
    append(bytes_of(DataDescriptor{.checksum = checksum, .packed_size = entry.packed_size, .size = size}));
  } else {
    for (const std::string_view piece : pieces) append(piece);
  }
  entries_.push_back(std::move(entry));
}

void Writer::finish() {
  // NumPy recognises an empty archive only if it starts with the plain last record.
  if (entries_.empty())
    return append(bytes_of(End{.entries_on_disk = 0, .entries = 0, .directory_size = 0, .directory_offset = 0}));
  const uint64_t start = size_;
  for (const Entry& entry : entries_) {
    const std::string extra = zip64_field({entry.size, entry.packed_size, entry.header_offset});
    append(bytes_of(DirectoryHeader{.entry = fields_of(entry, extra)}));
    append(entry.name + extra);
  }
  const uint64_t end = size_, count = entries_.size();
  append(bytes_of(
      Zip64End{.entries_on_disk = count, .entries = count, .directory_size = end - start, .directory_offset = start}));
  append(bytes_of(Zip64Locator{.end_offset = end}));
  append(bytes_of(End{}));
}

void Writer::append(std::string_view bytes) {
  write_(bytes);
  size_ += bytes.size();
}

void Writer::append_deflated(std::initializer_list<std::string_view> pieces) {
  constexpr int kDefaultMemoryLevel = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kRawDeflate, kDefaultMemoryLevel, Z_DEFAULT_STRATEGY) !=
      Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ender(&stream, deflateEnd);
  std::string packed(kChunkSize, '\0');
  const auto feed = [&](std::string_view chunk, int flush) {
    stream.next_in = reinterpret_cast<const Bytef*>(chunk.data());
    stream.avail_in = chunk.size();
    do {
      stream.next_out = reinterpret_cast<Bytef*>(packed.data());
      stream.avail_out = packed.size();
      deflate(&stream, flush);
      append({packed.data(), packed.size() - stream.avail_out});
    } while (stream.avail_out == 0);
  };
  for (const std::string_view piece : pieces) {
    for (size_t at = 0; at < piece.size(); at += kChunkSize) feed(piece.substr(at, kChunkSize), Z_NO_FLUSH);
  }
  feed({}, Z_FINISH);
}

}  // namespace ferrule::zip
