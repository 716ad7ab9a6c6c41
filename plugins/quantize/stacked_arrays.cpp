// The host reads a file whole, which a calibration set may be too large for. So the entries of an .npz file are
// unpacked here, a part at a time. The host still decodes each part, from a header with the part's shape.
#include "stacked_arrays.hpp"

#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#include <miniz.h>

#include <regex>
#include <sstream>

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

struct ZipFile : mz_zip_archive {
  ZipFile() : mz_zip_archive() {}
  ZipFile(const ZipFile&) = delete;
  ~ZipFile() { mz_zip_end(this); }
};

/// Reads one entry from its start.
class EntryReader {
 public:
  EntryReader(std::shared_ptr<ZipFile> zip, mz_uint index) : zip_(std::move(zip)), index_(index) { rewind(); }

  void rewind() { state_.reset(mz_zip_reader_extract_iter_new(zip_.get(), index_, 0)); }

  std::string read(size_t size) {
    std::string bytes(size, '\0');
    check_zip(state_ && mz_zip_reader_extract_iter_read(state_.get(), bytes.data(), size) == size);
    return bytes;
  }

  /// After the last byte, this verifies the checksum.
  void finish() {
    char beyond = 0;
    check_zip(mz_zip_reader_extract_iter_read(state_.get(), &beyond, 1) == 0 &&
              mz_zip_reader_extract_iter_free(state_.release()));
  }

  int64_t size() const {
    mz_zip_archive_file_stat entry;
    check_zip(mz_zip_reader_file_stat(zip_.get(), index_, &entry));
    return static_cast<int64_t>(entry.m_uncomp_size);
  }

 private:
  static void check_zip(bool succeeded) {
    if (!succeeded) throw Error(FRL_ERROR_CORRUPT, "the zip archive is truncated or damaged");
  }

  std::shared_ptr<ZipFile> zip_;
  mz_uint index_;
  std::unique_ptr<mz_zip_reader_extract_iter_state, mz_bool (*)(mz_zip_reader_extract_iter_state*)> state_{
      nullptr, mz_zip_reader_extract_iter_free};
};

/// The header of an .npy file in version 1 of the format and in row-major order, as NumPy writes it.
struct NpyHeader {
  static constexpr std::string_view kMagic{"\x93NUMPY\x01\x00", 8};

  static std::optional<NpyHeader> read(EntryReader& entry) {
    const std::string start = entry.read(kMagic.size() + 2);
    if (!start.starts_with(kMagic)) return std::nullopt;
    const std::string text = entry.read(static_cast<uint8_t>(start[8]) + 256 * static_cast<uint8_t>(start[9]));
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
  ArrayOnDisk(Context context, std::string name, NpyHeader header, EntryReader entry)
      : StackedArray(std::move(name), header.dims),
        context_(std::move(context)),
        header_(std::move(header)),
        entry_(std::move(entry)) {}

  Array part(int64_t index, int64_t count, const Ints& part_dims) override {
    if (index < next_) {
      entry_.rewind();
      entry_.read(header_.size);
      next_ = 0;
    }
    std::string elements;
    for (; next_ <= index; ++next_) elements = entry_.read((entry_.size() - header_.size) / count);
    if (next_ == count) entry_.finish();
    return Graph::load_bytes(context_, header_.with_dims(part_dims) + elements, {"npy"}).outputs().at(0).constant();
  }

 private:
  Context context_;
  NpyHeader header_;
  EntryReader entry_;
  int64_t next_ = 0;
};

/// None if it is not an archive of row-major arrays.
std::vector<std::unique_ptr<StackedArray>> open_on_disk(const Context& context, const std::string& path) {
  const auto zip = std::make_shared<ZipFile>();
  if (!mz_zip_reader_init_file(zip.get(), path.c_str(), 0)) return {};
  std::vector<std::unique_ptr<StackedArray>> arrays;
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(zip.get()); ++index) {
    mz_zip_archive_file_stat stat;
    const std::string file = mz_zip_reader_file_stat(zip.get(), index, &stat) ? stat.m_filename : "";
    if (!file.ends_with(".npy")) return {};
    EntryReader entry(zip, index);
    std::optional<NpyHeader> header = NpyHeader::read(entry);
    if (!header) return {};
    const std::string name = file.substr(0, file.rfind('.'));
    arrays.push_back(std::make_unique<ArrayOnDisk>(context, name, *std::move(header), std::move(entry)));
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
