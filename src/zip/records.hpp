/// The records of a zip archive, as section 4.3 of PKWARE's APPNOTE.TXT lays them out. All numbers are little-endian.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::zip {

constexpr uint16_t kStored = 0, kDeflated = 8;                                          // Methods.
constexpr uint16_t kIsEncrypted = 1, kSizesFollowData = 1 << 3, kNameIsUtf8 = 1 << 11;  // Flags.
constexpr uint16_t kZip64Version = 45, kZip64FieldId = 1;
/// A 32-bit field has this value when the real one is in a zip64 record.
constexpr uint32_t kSeeZip64 = 0xffffffff;
/// Tells zlib that a stream has the largest window, and no header of its own.
constexpr int kRawDeflate = -15;
/// zlib counts in 32 bits, so it gets at most this many bytes at a time.
constexpr size_t kChunkSize = 1 << 18;

/// The fields that both of an entry's headers have.
struct [[gnu::packed]] EntryFields {
  uint16_t version_needed = kZip64Version, flags = 0, method = 0;
  uint16_t time = 0, date = 1 << 5 | 1;  // 1 January 1980, so that the same contents give the same archive.
  uint32_t checksum = 0, packed_size = kSeeZip64, size = kSeeZip64;
  uint16_t name_size = 0, extra_size = 0;
};

/// Comes before an entry's name, extra fields and data.
struct [[gnu::packed]] LocalHeader {
  static constexpr uint32_t kSignature = 0x04034b50;
  uint32_t signature = kSignature;
  EntryFields entry;
};

/// Comes after the data of an entry with the flag `kSizesFollowData`.
struct [[gnu::packed]] DataDescriptor {
  uint32_t signature = 0x08074b50, checksum = 0;
  uint64_t packed_size = 0, size = 0;
};

/// Comes before an entry's name, extra fields and comment in the directory.
struct [[gnu::packed]] DirectoryHeader {
  static constexpr uint32_t kSignature = 0x02014b50;
  uint32_t signature = kSignature;
  uint16_t version_made_by = kZip64Version;
  EntryFields entry;
  uint16_t comment_size = 0, disk = 0, internal_attributes = 0;
  uint32_t external_attributes = 0, header_offset = kSeeZip64;
};

struct [[gnu::packed]] ExtraFieldHeader {
  uint16_t id = 0, size = 0;
};

struct [[gnu::packed]] Zip64End {
  static constexpr uint32_t kSignature = 0x06064b50;
  uint32_t signature = kSignature;
  uint64_t size_of_rest = 44;
  uint16_t version_made_by = kZip64Version, version_needed = kZip64Version;
  uint32_t disk = 0, directory_disk = 0;
  uint64_t entries_on_disk = 0, entries = 0, directory_size = 0, directory_offset = 0;
};

/// Comes just before the `End` of an archive that has a `Zip64End`.
struct [[gnu::packed]] Zip64Locator {
  static constexpr uint32_t kSignature = 0x07064b50;
  uint32_t signature = kSignature, disk = 0;
  uint64_t end_offset = 0;
  uint32_t disks = 1;
};

/// The last record, after which only a comment may come.
struct [[gnu::packed]] End {
  static constexpr uint32_t kSignature = 0x06054b50;
  uint32_t signature = kSignature;
  uint16_t disk = 0, directory_disk = 0, entries_on_disk = 0xffff, entries = 0xffff;
  uint32_t directory_size = kSeeZip64, directory_offset = kSeeZip64;
  uint16_t comment_size = 0;
};

}  // namespace ferrule::zip
