#include "platform/library_file.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <map>

namespace ferrule::platform {
namespace {

/// A 64-bit ELF file, every read of which is checked against its size.
class ElfFile {
 public:
  explicit ElfFile(std::string_view bytes) : bytes_(bytes), header_(read<Elf64_Ehdr>(0)) {}

  const Elf64_Ehdr& header() const { return header_; }
  bool is_64_bit() const { return header_.e_ident[EI_CLASS] == ELFCLASS64; }
  Elf64_Phdr segment(uint64_t index) const { return read<Elf64_Phdr>(header_.e_phoff + index * sizeof(Elf64_Phdr)); }
  Elf64_Shdr section(uint64_t index) const { return read<Elf64_Shdr>(header_.e_shoff + index * sizeof(Elf64_Shdr)); }

  void require_bytes(uint64_t offset, uint64_t size) const {
    if (offset > bytes_.size() || size > bytes_.size() - offset) throw TruncatedLibrary();
  }

  template <class T>
  T read(uint64_t offset) const {
    require_bytes(offset, sizeof(T));
    T value;
    std::memcpy(&value, bytes_.data() + offset, sizeof value);
    return value;
  }

  template <class T>
  std::vector<T> entries(const Elf64_Shdr& table) const {
    std::vector<T> all;
    for (uint64_t at = 0; at < table.sh_size; at += sizeof(T)) all.push_back(read<T>(table.sh_offset + at));
    return all;
  }

  /// A name in the string table that belongs to `table`.
  std::string name(const Elf64_Shdr& table, uint64_t offset) const {
    const uint64_t start = section(table.sh_link).sh_offset + offset;
    require_bytes(start, 1);
    return std::string(bytes_.substr(start, bytes_.find('\0', start) - start));
  }

 private:
  std::string_view bytes_;
  Elf64_Ehdr header_;
};

std::string family_of(const std::string& version) { return version.substr(0, version.rfind('_')); }

std::vector<std::string> newest_versions(const ElfFile& file, const Elf64_Shdr& table) {
  std::map<std::string, std::string> newest;
  // Both lists are linked by offsets, and end with an offset of 0.
  for (uint64_t at = table.sh_offset, next = 1; next != 0; at += next) {
    const auto library = file.read<Elf64_Verneed>(at);
    next = library.vn_next;
    for (uint64_t item = at + library.vn_aux, step = 1; step != 0; item += step) {
      const auto need = file.read<Elf64_Vernaux>(item);
      step = need.vna_next;
      const std::string version = file.name(table, need.vna_name);
      std::string& known = newest[family_of(version)];
      if (known.empty() || is_newer_version(version, known)) known = version;
    }
  }
  std::vector<std::string> versions;
  versions.reserve(newest.size());
  for (const auto& [family, version] : newest) versions.push_back(version);
  return versions;
}

}  // namespace

bool is_library(std::string_view bytes) { return bytes.starts_with(ELFMAG); }

bool is_for_this_machine(std::string_view bytes) {
#if defined(__x86_64__)
  constexpr int kMachine = EM_X86_64;
#elif defined(__aarch64__)
  constexpr int kMachine = EM_AARCH64;
#endif
  const ElfFile file(bytes);
  return file.is_64_bit() && file.header().e_machine == kMachine && file.header().e_phentsize == sizeof(Elf64_Phdr);
}

uint64_t loaded_size(std::string_view bytes) {
  const ElfFile file(bytes);
  uint64_t size = 0;
  for (uint64_t index = 0; index < file.header().e_phnum; ++index) {
    const Elf64_Phdr segment = file.segment(index);
    if (segment.p_type != PT_LOAD) continue;
    if (segment.p_filesz > 0) file.require_bytes(segment.p_offset, segment.p_filesz);
    size = std::max(size, segment.p_vaddr + segment.p_memsz);
  }
  return size;
}

std::optional<Linkage> read_linkage(std::string_view bytes) {
  const ElfFile file(bytes);
  if (!file.is_64_bit() || file.header().e_shnum == 0) return std::nullopt;
  Linkage linkage;
  for (uint64_t index = 0; index < file.header().e_shnum; ++index) {
    const Elf64_Shdr section = file.section(index);
    if (section.sh_type == SHT_GNU_verneed) {
      linkage.versions = newest_versions(file, section);
    } else if (section.sh_type == SHT_DYNAMIC) {
      for (const Elf64_Dyn& entry : file.entries<Elf64_Dyn>(section)) {
        if (entry.d_tag == DT_NEEDED) linkage.libraries.push_back(file.name(section, entry.d_un.d_val));
      }
    } else if (section.sh_type == SHT_DYNSYM) {
      for (const Elf64_Sym& symbol : file.entries<Elf64_Sym>(section)) {
        const std::string name = file.name(section, symbol.st_name);
        if (symbol.st_shndx == SHN_UNDEF) linkage.imported_symbols.push_back(name);
        if (ELF64_ST_BIND(symbol.st_info) == STB_GNU_UNIQUE) linkage.unique_symbols.push_back(name);
      }
    }
  }
  return linkage;
}

bool is_newer_version(const std::string& version, const std::string& other) {
  return family_of(version) == family_of(other) && strverscmp(version.c_str(), other.c_str()) > 0;
}

}  // namespace ferrule::platform
