#include "onnx/tensor.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

namespace ferrule::formats::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int kRawDataField = 9;

/// Reads one of the typed fields, each of whose numbers holds an element, or a byte of packed ones, in its low bytes.
template <class Number>
Array from_numbers(const Context& context, DType dtype, const Ints& dims, std::span<const Number> numbers) {
  const int64_t width = bytes_of(dtype);
  check_size(dtype, dims, numbers.size() * width);
  if (width == sizeof(Number)) return Array::create(context, dtype, dims, numbers.data());
  Array array = Array::create(context, dtype, dims);
  char* element = array.data<char>();
  for (const Number& number : numbers) element = std::copy_n(reinterpret_cast<const char*>(&number), width, element);
  return normalize_bools(std::move(array));
}

Array from_strings(const Context& context, const Ints& dims, std::span<const upb_StringView> texts) {
  require(checked_count(dims) == std::ssize(texts), texts.size(), " strings do not fill the shape ", dims);
  Strings strings;
  for (const upb_StringView text : texts) strings.emplace_back(view(text));
  return Array::from_strings(context, dims, strings);
}

/// Where a tensor's external data is.
struct Extent {
  explicit Extent(const onnx_TensorProto* tensor) {
    for (const auto* entry : list(onnx_TensorProto_external_data, tensor)) {
      const std::string_view key = view(onnx_StringStringEntryProto_key(entry));
      const std::string value = checked_text(view(onnx_StringStringEntryProto_value(entry)));
      if (key == "location") location = value;
      if (key == "offset") offset = to_size(value);
      if (key == "length") length = to_size(value);
    }
    require(!location.empty(), "its external data has no location");
  }

  static uint64_t to_size(std::string_view text) {
    const auto size = to_number<uint64_t>(text);
    if (!size) fail("\"", text, "\" is no offset or length of external data");
    return *size;
  }

  std::string location;
  uint64_t offset = 0;
  std::optional<uint64_t> length;
};

/// Returns the file that `location` names. After symbolic links are resolved, it must be inside the model's folder or
/// the folder of the model's link target. The second case allows download caches, which link both files into one store.
fs::path resolve(const fs::path& model, const std::string& location) {
  const fs::path folders[] = {fs::canonical(fs::absolute(model).parent_path()), fs::canonical(model).parent_path()};
  const auto is_inside = [&](const fs::path& file) {
    return std::ranges::any_of(
        folders, [&](const fs::path& folder) { return std::ranges::mismatch(folder, file).in1 == folder.end(); });
  };
  for (const fs::path& folder : folders) {
    fs::path file = fs::weakly_canonical(folder / location);
    require(fs::path(location).is_relative() && is_inside(file), "external data \"", location,
            "\" is outside the model's folder");
    // A path through a missing folder is resolved only as text, so it may still end in a link.
    if (fs::is_regular_file(folder / location)) return file;
  }
  throw Error(FRL_ERROR_NOT_FOUND, concat("external data \"", location, "\" is no file in ", folders[0].native()));
}

/// The specification of Git LFS keeps a pointer below 1024 bytes.
bool is_lfs_pointer(const fs::path& path, uint64_t size) {
  std::string line;
  return size < 1024 && std::getline(std::ifstream(path), line) &&
         line.starts_with("version https://git-lfs.github.com/spec/");
}

/// A read-only array over part of a file.
Array map_array(const Context& context, DType dtype, const Ints& dims, const fs::path& path, uint64_t offset) {
  const uint64_t before = offset % sysconf(_SC_PAGESIZE), size = before + bytes_of(dtype, product(dims));
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* const start = file < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, offset - before);
  const std::error_code failure(errno, std::generic_category());
  if (file >= 0) close(file);
  if (start == MAP_FAILED) throw fs::filesystem_error("cannot map external data", path, failure);
  const std::shared_ptr<void> owner(start, [size](void* address) { munmap(address, size); });
  return Array::wrap(context, dtype, dims, static_cast<char*>(start) + before, owner, FRL_VIEW_READ_ONLY);
}

/// The position in the dense array of each value of a sparse tensor.
Ints flat_positions(const Array& indices, int64_t count, const Ints& dims) {
  const std::span<const int64_t> numbers = indices.span<const int64_t>();
  const Ints limits = indices.rank() == 1 ? Ints{product(dims)} : dims;
  require(std::ssize(numbers) == count * std::ssize(limits), "indices of shape ", dims_of(indices), " do not fit ",
          count, " values");
  Ints positions(count);
  auto index = numbers.begin();
  for (int64_t& position : positions) {
    for (const int64_t limit : limits) {
      require(0 <= *index && *index < limit, "index ", *index, " is out of range for the shape ", dims);
      position = position * limit + *index++;
    }
  }
  return positions;
}

/// A tensor starts with its dims, each a tag and a varint, and goes on with its element type. A model has no such
/// field.
bool looks_like_tensor(std::string_view bytes) {
  constexpr char kDimTag = '\x08', kElementTypeTag = '\x10';
  while (bytes.starts_with(kDimTag)) {
    const auto last = std::find_if(bytes.begin() + 1, bytes.end(), [](unsigned char byte) { return byte < 0x80; });
    if (last == bytes.end()) return false;
    bytes.remove_prefix(last + 1 - bytes.begin());
  }
  return bytes.size() > 1 && bytes[0] == kElementTypeTag && to_dtype(static_cast<uint8_t>(bytes[1])) != DType::unknown;
}

void read_pb(const Source& source, Editor& editor) {
  Arena arena(editor.context());
  const auto* tensor = reinterpret_cast<const onnx_TensorProto*>(
      arena.decode(source.bytes(), onnx__TensorProto_msg_init, "ONNX tensor"));
  const Array array = TensorReader(editor.context(), source).read(tensor);
  add_array(editor, std::string(view(onnx_TensorProto_name(tensor))), array);
}

void write_pb(const Graph& graph, Sink& sink) {
  const auto [name, array] = only_array_of(graph);
  Arena arena(graph.context());
  const EncodedTensor tensor = encode_tensor(arena, name, array);
  if (tensor.size() > kMaxMessageSize) unsupported("an ONNX tensor cannot be larger than 2 GiB; use .safetensors");
  sink.write(tensor.head);
  sink.write(tensor.raw_data);
}

}  // namespace

DType to_dtype(int32_t element_type) {
  return api().dtype_name(element_type) != nullptr ? DType{element_type} : DType::unknown;
}

Array TensorReader::read(const onnx_TensorProto* tensor) const {
  const int32_t element_type = onnx_TensorProto_data_type(tensor);
  require(element_type > 0, "the tensor has no element type");
  const DType dtype = to_dtype(element_type);
  if (dtype == DType::unknown) unsupported("ONNX's element type ", element_type, " is not supported");
  if (onnx_TensorProto_has_segment(tensor)) unsupported("tensors in segments are not supported");
  const auto dims = copy_of<Ints>(onnx_TensorProto_dims, tensor);

  if (onnx_TensorProto_data_location(tensor) == onnx_TensorProto_EXTERNAL) return read_external(tensor, dtype, dims);
  if (onnx_TensorProto_raw_data(tensor).size > 0) return read_raw(tensor, dtype, dims);
  switch (dtype) {
    case DType::string: return from_strings(context_, dims, list(onnx_TensorProto_string_data, tensor));
    case DType::float32: return from_numbers(context_, dtype, dims, list(onnx_TensorProto_float_data, tensor));
    case DType::float64: return from_numbers(context_, dtype, dims, list(onnx_TensorProto_double_data, tensor));
    case DType::int64: return from_numbers(context_, dtype, dims, list(onnx_TensorProto_int64_data, tensor));
    case DType::uint32:
    case DType::uint64: return from_numbers(context_, dtype, dims, list(onnx_TensorProto_uint64_data, tensor));
    default: return from_numbers(context_, dtype, dims, list(onnx_TensorProto_int32_data, tensor));
  }
}

/// Large weights stay in the file's buffer, so that loading needs no second copy. Misaligned data is moved back by up
/// to three bytes, over its tag and length, which are already parsed and take at least four. Tensors under 16 KiB are
/// cheap to copy, and elements wider than four bytes might not have room to move.
Array TensorReader::read_raw(const onnx_TensorProto* tensor, DType dtype, const Ints& dims) const {
  const std::string_view bytes = view(onnx_TensorProto_raw_data(tensor));
  const auto offset = reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(file_.data());
  const bool in_file = std::cmp_less(offset, file_.size());
  if (!in_file || bytes.size() < 1 << 14 || dtype == DType::string || bits_of(dtype) > 32)
    return copy_array(context_, dtype, dims, bytes);
  char* aligned = file_.data<char>() + offset - offset % bytes_of(dtype);
  if (aligned != bytes.data()) std::memmove(aligned, bytes.data(), bytes.size());
  // The message must point to the moved bytes, in case the tensor is read again.
  onnx_TensorProto_set_raw_data(const_cast<onnx_TensorProto*>(tensor), {aligned, bytes.size()});
  return borrow_array(context_, dtype, dims, {aligned, bytes.size()}, file_);
}

Array TensorReader::read(const onnx_SparseTensorProto* tensor) const {
  require(onnx_SparseTensorProto_has_values(tensor), "the sparse tensor has no values");
  const Array values = read(onnx_SparseTensorProto_values(tensor));
  const DType dtype = values.dtype();
  if (bits_of(dtype) < 8) unsupported("sparse tensors of ", dtype, " are not supported");
  const auto dims = copy_of<Ints>(onnx_SparseTensorProto_dims, tensor);
  require(bytes_of(dtype, checked_count(dims)) <= kMaxMessageSize, "as a dense array, ", dtype, dims,
          " is above the limit of 2 GiB");
  Ints positions;
  if (values.size() > 0) {
    require(onnx_SparseTensorProto_has_indices(tensor), "the sparse tensor has no indices");
    positions = flat_positions(read(onnx_SparseTensorProto_indices(tensor)), values.size(), dims);
  }

  Array dense = Array::create(context_, dtype, dims);
  char* const elements = dense.data<char>();
  std::fill_n(elements, dense.byte_size(), 0);
  const int64_t width = bytes_of(dtype);
  const std::string_view bytes = bytes_in(values);
  for (size_t i = 0; i < positions.size(); ++i) bytes.copy(elements + positions[i] * width, width, i * width);
  return dense;
}

Array TensorReader::read_external(const onnx_TensorProto* tensor, DType dtype, const Ints& dims) const try {
  const Extent extent(tensor);
  if (path_.empty()) unsupported("its data is in the file \"", extent.location, "\", so load the model by its path");
  const uint64_t length = extent.length.value_or(bytes_of(dtype, checked_count(dims)));
  check_size(dtype, dims, length);
  const fs::path path = resolve(path_, extent.location);
  const uint64_t size = fs::file_size(path);
  require(!is_lfs_pointer(path, size), "external data \"", extent.location,
          "\" is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  require(extent.offset <= size && length <= size - extent.offset, "external data \"", extent.location,
          "\" is truncated: it has ", size, " bytes, and ", length, " are needed from offset ", extent.offset);

  if (maps_ && length >= 1 << 16 && dtype != DType::boolean && extent.offset % bytes_of(dtype) == 0) {
    return map_array(context_, dtype, dims, path, extent.offset);
  }
  Array array = Array::create(context_, dtype, dims);
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(static_cast<int64_t>(extent.offset)).read(array.data<char>(), static_cast<int64_t>(length))) {
    throw Error(FRL_ERROR_IO, concat("cannot read ", path.native()));
  }
  return normalize_bools(std::move(array));
} catch (const fs::filesystem_error& error) {
  throw Error(FRL_ERROR_IO, error.what());
}

void describe_tensor(Arena& arena, onnx_TensorProto* tensor, std::string_view name, const Array& array) {
  if (array.kind() != Kind::dense) unsupported("ONNX has no constants of the kind ", array.kind());
  if (!name.empty()) onnx_TensorProto_set_name(tensor, arena.keep(name));
  onnx_TensorProto_set_data_type(tensor, static_cast<int32_t>(array.dtype()));
  for (const int64_t dim : array.dims()) arena(onnx_TensorProto_add_dims, tensor, dim);
  if (array.dtype() != DType::string) return;
  for (const std::string_view text : array.strings()) {
    arena(onnx_TensorProto_add_string_data, tensor, upb_StringView{text.data(), text.size()});
  }
}

void embed_tensor(Arena& arena, onnx_TensorProto* tensor, std::string_view name, const Array& array) {
  describe_tensor(arena, tensor, name, array);
  if (array.dtype() == DType::string) return;
  onnx_TensorProto_set_raw_data(tensor, {bytes_in(array).data(), bytes_in(array).size()});
}

EncodedTensor encode_tensor(Arena& arena, std::string_view name, const Array& array) {
  onnx_TensorProto* tensor = arena(onnx_TensorProto_new);
  describe_tensor(arena, tensor, name, array);
  const std::string_view head = arena.encode(tensor, onnx__TensorProto_msg_init);
  if (array.dtype() == DType::string) return {std::string(head), {}};
  return {concat(head, field_prefix(kRawDataField, array.byte_size())), bytes_in(array)};
}

FERRULE_PLUGIN_PART(plugin) {
  plugin.format("pb")
      .doc("One array as an ONNX TensorProto, as in ONNX's test data.")
      .suffix(".pb")
      .arrays()
      .probe(looks_like_tensor)
      .read(untrusted(read_pb))
      .write(write_pb);
}

}  // namespace ferrule::formats::onnx
