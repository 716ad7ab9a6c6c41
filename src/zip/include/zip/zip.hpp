/// Reading and writing zip archives whose entries are stored or deflated, with or without zip64.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct z_stream_s;

namespace ferrule::zip {

/// The bytes of an archive, wherever they are.
struct Archive {
  uint64_t size;
  /// Fills `bytes` from `offset`. It is only asked for what lies within `size`.
  std::function<void(uint64_t offset, std::span<char> bytes)> read;
};

/// What an archive's directory says of one file.
struct Entry {
  std::string name;
  uint16_t flags = 0, method = 0;
  uint32_t checksum = 0;
  uint64_t size = 0, packed_size = 0, header_offset = 0;
};

/// The files of an archive, without its folders. Like all reading here, it throws an `Error` if the archive is damaged.
std::vector<Entry> list_entries(const Archive& archive);

/// Unpacks one entry from front to back.
class EntryReader {
 public:
  /// Refuses an entry that claims to be larger than its packed bytes could make it.
  EntryReader(Archive archive, const Entry& entry);

  /// Fills `bytes` with what comes next. The call that reaches the entry's end also verifies the checksum.
  void read(std::span<char> bytes);

 private:
  void read_packed(std::span<char> bytes);
  void inflate_into(std::span<char> bytes);

  Archive archive_;
  uint64_t offset_ = 0, packed_left_, unpacked_left_;
  uint32_t expected_checksum_, checksum_ = 0;
  std::unique_ptr<z_stream_s, void (*)(z_stream_s*)> inflater_{nullptr, nullptr};  // Null for a stored entry.
  std::vector<char> buffer_;                                                       // The inflater's input.
};

/// Writes a zip64 archive from front to back.
class Writer {
 public:
  Writer(std::function<void(std::string_view)> write, bool compress) : write_(std::move(write)), compress_(compress) {}

  /// Adds a file whose contents are the `pieces`, one after another. Its name has at most 65,535 bytes of UTF-8.
  void add(const std::string& name, std::initializer_list<std::string_view> pieces);
  /// Writes the directory, which ends the archive.
  void finish();

 private:
  void append(std::string_view bytes);
  void append_deflated(std::initializer_list<std::string_view> pieces);

  std::function<void(std::string_view)> write_;
  bool compress_;
  uint64_t size_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace ferrule::zip
