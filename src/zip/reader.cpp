#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <ferrule/cpp/api.hpp>

#include "records.hpp"
#include "zip/zip.hpp"

namespace ferrule::zip {
namespace {

/// No deflate stream grows by more than this factor.
constexpr uint64_t kMaxInflation = 1032;

void require_intact(bool condition, const char* fault) {
  if (!condition) throw Error(FRL_ERROR_CORRUPT, concat("the zip archive is truncated or damaged: ", fault));
}

void require_within(const Archive& archive, uint64_t offset, uint64_t size) {
  require_intact(offset <= archive.size && size <= archive.size - offset, "a part lies past its end");
}

std::string read_bytes(const Archive& archive, uint64_t offset, uint64_t size) {
  require_within(archive, offset, size);
  std::string bytes(size, '\0');
  archive.read(offset, bytes);
  return bytes;
}

/// Removes `size` bytes from the front of `bytes`, and returns them.
std::string_view take(std::string_view& bytes, size_t size) {
  require_intact(size <= bytes.size(), "a record is cut short");
  const std::string_view front = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return front;
}

template <class Record>
Record take(std::string_view& bytes) {
  Record record;
  std::memcpy(&record, take(bytes, sizeof record).data(), sizeof record);
  return record;
}

template <class Record>
Record read_record(const Archive& archive, uint64_t offset) {
  const std::string bytes = read_bytes(archive, offset, sizeof(Record));
  std::string_view rest = bytes;
  return take<Record>(rest);
}

/// Where the directory is and how many entries it has, whether or not the archive has zip64's records.
Zip64End locate_directory(const Archive& archive) {
  const uint64_t tail_size = std::min<uint64_t>(archive.size, sizeof(End) + UINT16_MAX);
  const std::string tail = read_bytes(archive, archive.size - tail_size, tail_size);
  const size_t found = tail_size < sizeof(End) ? tail.npos : tail.rfind("PK\5\6", tail_size - sizeof(End));
  require_intact(found != tail.npos, "it has no directory");

  const uint64_t offset = archive.size - tail_size + found;
  if (offset >= sizeof(Zip64Locator)) {
    const auto locator = read_record<Zip64Locator>(archive, offset - sizeof(Zip64Locator));
    if (locator.signature == Zip64Locator::kSignature) {
      const auto end = read_record<Zip64End>(archive, locator.end_offset);
      require_intact(end.signature == Zip64End::kSignature, "its zip64 directory is missing");
      return end;
    }
  }
  const auto end = read_record<End>(archive, offset);
  return {.entries = end.entries, .directory_size = end.directory_size, .directory_offset = end.directory_offset};
}

Entry take_entry(std::string_view& directory) {
  const auto header = take<DirectoryHeader>(directory);
  require_intact(header.signature == DirectoryHeader::kSignature, "its directory is invalid");
  Entry entry{.name = std::string(take(directory, header.entry.name_size)),
              .flags = header.entry.flags,
              .method = header.entry.method,
              .checksum = header.entry.checksum,
              .size = header.entry.size,
              .packed_size = header.entry.packed_size,
              .header_offset = header.header_offset};
  for (std::string_view extra = take(directory, header.entry.extra_size); extra.size() >= sizeof(ExtraFieldHeader);) {
    const auto field = take<ExtraFieldHeader>(extra);
    std::string_view values = take(extra, field.size);
    for (uint64_t* number : {&entry.size, &entry.packed_size, &entry.header_offset}) {
      if (field.id == kZip64FieldId && *number == kSeeZip64) *number = take<uint64_t>(values);
    }
  }
  take(directory, header.comment_size);
  return entry;
}

}  // namespace

std::vector<Entry> list_entries(const Archive& archive) {
  const Zip64End end = locate_directory(archive);
  const std::string directory = read_bytes(archive, end.directory_offset, end.directory_size);
  std::vector<Entry> entries;
  for (std::string_view rest = directory; !rest.empty();) entries.push_back(take_entry(rest));
  require_intact(entries.size() == end.entries, "its directory has the wrong number of entries");
  std::erase_if(entries, [](const Entry& entry) { return entry.name.ends_with('/'); });
  return entries;
}

EntryReader::EntryReader(Archive archive, const Entry& entry)
    : archive_(std::move(archive)),
      packed_left_(entry.packed_size),
      unpacked_left_(entry.size),
      expected_checksum_(entry.checksum) {
  if ((entry.flags & kIsEncrypted) != 0) throw Error(FRL_ERROR_UNSUPPORTED, "it is encrypted");
  if (entry.method != kStored && entry.method != kDeflated) {
    throw Error(FRL_ERROR_UNSUPPORTED, concat("it is compressed by zip's method ", entry.method, ", not by deflate"));
  }
  const auto header = read_record<LocalHeader>(archive_, entry.header_offset);
  require_intact(header.signature == LocalHeader::kSignature, "the entry's header is invalid");
  offset_ = entry.header_offset + sizeof header + header.entry.name_size + header.entry.extra_size;
  require_within(archive_, offset_, entry.packed_size);
  if (entry.size > entry.packed_size * (entry.method == kStored ? 1 : kMaxInflation)) {
    throw Error(FRL_ERROR_CORRUPT, concat("it claims to unpack from ", entry.packed_size, " bytes to ", entry.size));
  }
  if (entry.method == kStored) return;

  inflater_ = {new z_stream{}, [](z_stream* stream) { inflateEnd(stream), delete stream; }};
  if (inflateInit2(inflater_.get(), kRawDeflate) != Z_OK) throw std::bad_alloc();
}

void EntryReader::read(std::span<char> bytes) {
  require_intact(bytes.size() <= unpacked_left_, "the entry is too short");
  while (!bytes.empty()) {
    const std::span<char> chunk = bytes.first(std::min(bytes.size(), kChunkSize));
    inflater_ ? inflate_into(chunk) : read_packed(chunk);
    checksum_ = crc32(checksum_, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size());
    unpacked_left_ -= chunk.size();
    bytes = bytes.subspan(chunk.size());
  }
  require_intact(unpacked_left_ > 0 || checksum_ == expected_checksum_, "the entry fails its CRC-32 check");
}

void EntryReader::read_packed(std::span<char> bytes) {
  archive_.read(offset_, bytes);
  offset_ += bytes.size();
  packed_left_ -= bytes.size();
}

void EntryReader::inflate_into(std::span<char> bytes) {
  z_stream& stream = *inflater_;
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_out = bytes.size();
  while (stream.avail_out > 0) {
    if (stream.avail_in == 0 && packed_left_ > 0) {
      buffer_.resize(std::min<uint64_t>(packed_left_, kChunkSize));
      read_packed(buffer_);
      stream.next_in = reinterpret_cast<const Bytef*>(buffer_.data());
      stream.avail_in = buffer_.size();
    }
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    require_intact(status == Z_OK || (status == Z_STREAM_END && stream.avail_out == 0), "the entry does not unpack");
  }
}

}  // namespace ferrule::zip
