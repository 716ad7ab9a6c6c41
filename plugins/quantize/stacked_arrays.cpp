// The host reads a file whole, which a calibration set may be too large for. So the entries of an .npz file are
// unpacked here, a part at a time. The host still decodes each part, from a header with the part's shape.
#include "stacked_arrays.hpp"

#include <fstream>
#include <regex>
#include <sstream>

#include "zip/zip.hpp"

namespace ferrule::quantize {
namespace {

class ArrayInMemory final : public StackedArray {
 public:
  ArrayInMemory(Context context, std::string name, Array array)
      : StackedArray(std::move(name), {array.dims().begin(), array.dims().end()}),
        context_(std::move(context)),
        array_(std::move(array)) {}

  Array part(int64_t index, int64_t count, const Ints& part_dims) override {
    const int64_t size = array_.size() / count;
    if (array_.dtype() != DType::string) {
      return Array::create(context_, array_.dtype(), part_dims,
                           array_.data<char>() + index * (array_.byte_size() / count));
    }
    const auto all = array_.strings();
    return Array::from_strings(context_, part_dims,
                               Strings(all.begin() + index * size, all.begin() + (index + 1) * size));
  }

 private:
  Context context_;
  Array array_;
};

std::string read_bytes(zip::EntryReader& reader, size_t size) {
  std::string bytes(size, '\0');
  reader.read(bytes);
  return bytes;
}

/// The header of an .npy file in version 1 of the format and in row-major order, as NumPy writes it.
struct NpyHeader {
  static constexpr std::string_view kMagic{"\x93NUMPY\x01\x00", 8};

  static std::optional<NpyHeader> read(zip::EntryReader& entry) {
    const std::string start = read_bytes(entry, kMagic.size() + 2);
    if (!start.starts_with(kMagic)) return std::nullopt;
    const std::string text = read_bytes(entry, static_cast<uint8_t>(start[8]) + 256 * static_cast<uint8_t>(start[9]));
    std::smatch parts;
    const std::regex form(R"((\{'descr': '[^']{1,9}', 'fortran_order': False, 'shape': \()([0-9, ]{0,200})\))");
    if (!std::regex_search(text, parts, form, std::regex_constants::match_continuous)) return std::nullopt;
    NpyHeader header{.before_shape = parts[1], .size = std::ssize(start) + std::ssize(text)};
    std::istringstream numbers(parts[2]);
    for (int64_t dim = 0; numbers >> dim; numbers.ignore()) header.dims.push_back(dim);
    return header;
  }

  std::string with_dims(const Ints& other) const {
    std::string text = before_shape;
    for (const int64_t dim : other) text += concat(dim, ", ");
    text += "), }\n";
    return std::string(kMagic) + static_cast<char>(text.size() % 256) + static_cast<char>(text.size() / 256) + text;
  }

  std::string before_shape;
  Ints dims;
  int64_t size = 0;
};

class ArrayOnDisk final : public StackedArray {
 public:
  ArrayOnDisk(Context context, std::string name, NpyHeader header, zip::Archive archive, zip::Entry entry)
      : StackedArray(std::move(name), header.dims),
        context_(std::move(context)),
        header_(std::move(header)),
        archive_(std::move(archive)),
        entry_(std::move(entry)) {}

  Array part(int64_t index, int64_t count, const Ints& part_dims) override {
    if (!reader_ || index < next_) {
      read_bytes(reader_.emplace(archive_, entry_), header_.size);
      next_ = 0;
    }
    std::string elements;
    for (; next_ <= index; ++next_) elements = read_bytes(*reader_, (entry_.size - header_.size) / count);
    if (next_ == count) read_bytes(*reader_, (entry_.size - header_.size) % count);  // The checksum is at the end.
    return Graph::load_bytes(context_, header_.with_dims(part_dims) + elements, {"npy"}).outputs().at(0).constant();
  }

 private:
  Context context_;
  NpyHeader header_;
  zip::Archive archive_;
  zip::Entry entry_;
  std::optional<zip::EntryReader> reader_;
  int64_t next_ = 0;  // The part that the reader comes to next.
};

/// None if it is not an archive of row-major arrays.
std::vector<std::unique_ptr<StackedArray>> open_on_disk(const Context& context, const std::string& path) {
  const auto file = std::make_shared<std::ifstream>(path, std::ios::binary);
  std::string magic(2, '\0');
  if (!file->read(magic.data(), std::ssize(magic)) || magic != "PK") return {};
  const zip::Archive archive{static_cast<uint64_t>(file->seekg(0, std::ios::end).tellg()),
                             [file](uint64_t offset, std::span<char> bytes) {
                               file->seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), std::ssize(bytes));
                               if (!*file) throw Error(FRL_ERROR_IO, "cannot read the archive");
                             }};
  std::vector<std::unique_ptr<StackedArray>> arrays;
  for (const zip::Entry& entry : zip::list_entries(archive)) {
    if (!entry.name.ends_with(".npy")) return {};
    zip::EntryReader reader(archive, entry);
    std::optional<NpyHeader> header = NpyHeader::read(reader);
    if (!header) return {};
    const std::string name = entry.name.substr(0, entry.name.rfind('.'));
    arrays.push_back(std::make_unique<ArrayOnDisk>(context, name, *std::move(header), archive, entry));
  }
  return arrays;
}

}  // namespace

std::vector<std::unique_ptr<StackedArray>> open_stacked_arrays(const Context& context, const std::string& path) {
  std::vector<std::unique_ptr<StackedArray>> arrays = open_on_disk(context, path);
  if (!arrays.empty()) return arrays;
  const Graph file = Graph::load(context, path);
  require(file.nodes().empty() && file.inputs().empty(), "it holds a model, not arrays");
  const Strings names = file.output_names();
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string name = path.ends_with(".npy") ? "" : names[i];
    arrays.push_back(std::make_unique<ArrayInMemory>(context, name, file.outputs()[i].constant()));
  }
  return arrays;
}

}  // namespace ferrule::quantize
