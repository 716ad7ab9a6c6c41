#include "params.hpp"

#include <dirent.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

namespace ferrule::mxnet {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kListMagic = 0x112;
constexpr uint32_t kV1 = 0xF993FAC8, kV2 = 0xF993FAC9, kV3 = 0xF993FACA;

/// Reads a file from front to back. Nothing is allocated for bytes that the file does not have.
class Cursor {
 public:
  Cursor(Context context, std::string_view bytes) : context_(std::move(context)), rest_(bytes) {}

  size_t left() const { return rest_.size(); }

  std::string_view bytes(uint64_t size, const char* what) {
    require(size <= left(), "the file is truncated: ", what, " needs ", size, " bytes, and ", left(), " are left");
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  template <class Number>
  Number next(const char* what) {
    Number number;
    std::memcpy(&number, bytes(sizeof number, what).data(), sizeof number);
    return number;
  }

  /// Reads one array. Returns an empty Array for an empty record.
  Array record() {
    const auto layout = next<uint32_t>("the header");
    const Kind kind = layout == kV2 || layout == kV3 ? kind_from_code(next<int32_t>("the storage type")) : Kind::dense;
    const Ints stored = kind != Kind::dense ? shape() : Ints();
    const int64_t rank = kV1 <= layout && layout <= kV3 ? int64_t{next<int32_t>("the rank")} : layout;
    if (rank == (layout == kV3 ? -1 : 0)) return {};
    const Ints dims = kV1 <= layout && layout <= kV3 ? dims_of<int64_t>(rank) : dims_of<uint32_t>(rank);
    bytes(2 * sizeof(int32_t), "the device");
    const DType dtype = dtype_from_code(next<int32_t>("the dtype"));
    if (kind == Kind::dense) return dense(dtype, dims);

    std::vector<std::pair<DType, Ints>> indices(kind == Kind::csr ? 2 : 1);
    for (auto& [index_type, index_dims] : indices) {
      index_type = dtype_from_code(next<int32_t>("the dtype of the indices"));
      index_dims = shape();
    }
    std::vector<Array> parts{dense(dtype, stored)};
    for (const auto& [index_type, index_dims] : indices) {
      parts.push_back(dense(index_type, index_dims).cast(context_, DType::int64));
    }
    if (kind == Kind::csr && parts[0].size() == 0 && parts[1].size() == 0 && dims.size() == 2) {
      // MXNet stores no row offsets for an all-zero matrix. The file's size does not bound them, so they are capped.
      require(dims[0] <= kMaxEmptyRows, "an empty CSR matrix claims to have ", dims[0], " rows");
      parts[1] = Array::from(context_, {dims[0] + 1}, Ints(dims[0] + 1));
    }
    return Array::compose(context_, {dtype, to_shape(dims), kind}, parts);
  }

 private:
  static constexpr int64_t kMaxEmptyRows = 1 << 20;

  template <class Number>
  Ints dims_of(int64_t rank) {
    require(0 <= rank && rank <= FRL_MAX_RANK, "its rank is ", rank);
    Ints dims(rank);
    for (int64_t& dim : dims) dim = next<Number>("the shape");
    require(std::ranges::all_of(dims, [](int64_t dim) { return dim >= 0; }), "its shape is ", dims);
    return dims;
  }

  Ints shape() { return dims_of<int64_t>(next<int32_t>("the rank")); }

  Array dense(DType dtype, const Ints& dims) {
    const char* data = bytes(product(Ints{product(dims), bytes_of(dtype)}), "the data").data();
    if (dtype != DType::boolean) return Array::create(context_, dtype, dims, data);
    return Array::create(context_, DType::uint8, dims, data).cast(context_, dtype);
  }

  Context context_;
  std::string_view rest_;
};

/// MXNet 2.0 stores a sparse array in a `.npz` file as NAME/data, NAME/indices and so on.
void join_sparse_parts(const Context& context, Weights& weights) {
  constexpr std::string_view kMark = "/indices";
  for (const auto& [key, indices] : std::map(weights.arrays)) {
    const std::string name = key.substr(0, key.rfind(kMark));
    const Array data = weights.find(name + "/data"), shape = weights.find(name + "/shape");
    if (!key.ends_with(kMark) || !data || !shape) continue;
    const Array offsets = weights.find(name + "/indptr");
    std::vector<Array> parts{data, indices.cast(context, DType::int64)};
    if (offsets) parts.insert(parts.begin() + 1, offsets.cast(context, DType::int64));
    const Type type(data.dtype(), to_shape(shape.to_vector<int64_t>()), offsets ? Kind::csr : Kind::row_sparse);
    weights.arrays[name] = Array::compose(context, type, parts);
  }
}

/// The PREFIX of PREFIX-symbol.json, PREFIX-0012.params or PREFIX.params.
std::string prefix_of(const fs::path& file) {
  const std::string stem = file.stem();
  const size_t dash = stem.rfind('-');
  const std::string tag = dash == std::string::npos ? "" : lowercase(stem.substr(dash + 1));
  return tag == "symbol" || tag.find_first_not_of("0123456789") == std::string::npos ? stem.substr(0, dash) : stem;
}

/// Finds the .params file with the symbol's prefix or, if weights are needed, one that belongs to no other symbol.
std::string find_params(const fs::path& symbol, bool needs_weights) {
  const fs::path folder = symbol.parent_path();
  Strings own, unclaimed;
  std::error_code error;
  // Not `fs::directory_iterator`, which in libstdc++ ends the process when memory runs out.
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.empty() ? "." : folder.c_str()), closedir);
  if (!listing && errno == ENOMEM) throw std::bad_alloc();
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const fs::path file = entry->d_name;
    // Beside each file that it copies to a foreign disk or an archive, macOS leaves one called ._NAME.
    if (lowercase(file.extension()) != ".params" || file.string().starts_with("._")) continue;
    if (prefix_of(file) == prefix_of(symbol) || file.stem() == symbol.stem()) {
      own.push_back(file);
    } else if (needs_weights && !fs::exists(folder / (prefix_of(file) + "-symbol.json"), error)) {
      unclaimed.push_back(file);
    }
  }
  Strings& found = own.empty() ? unclaimed : own;
  std::ranges::sort(found);
  if (found.size() > 1) {
    throw Error(FRL_ERROR_NOT_FOUND, "choose its weights with the option params; beside it are " + join(found));
  }
  return found.empty() ? fs::path() : folder / found[0];
}

}  // namespace

bool looks_like_params(std::string_view bytes) {
  return bytes.size() >= sizeof kListMagic && std::memcmp(bytes.data(), &kListMagic, sizeof kListMagic) == 0;
}

void read_params(const Source& source, Editor& editor) {
  require(looks_like_params(source.bytes()), "it does not start as MXNet's files of arrays do");
  Cursor file(editor.context(), source.bytes());
  file.bytes(2 * sizeof(uint64_t), "the header");
  std::vector<Array> arrays;
  for (const auto count = file.next<uint64_t>("the number of arrays"); arrays.size() < count;) {
    try {
      arrays.push_back(file.record());
    } catch (const Error& error) {
      throw error.within(concat("array ", arrays.size(), " of ", count));
    }
  }
  const auto names = file.next<uint64_t>("the number of names");
  require(names == 0 || names == arrays.size(), "it has ", names, " names for ", arrays.size(), " arrays");
  for (size_t i = 0; i < arrays.size(); ++i) {
    const std::string name(names == 0 ? concat(i) : file.bytes(file.next<uint64_t>("a name's length"), "a name"));
    require(name.find('\0') == std::string::npos, "the name of array ", i, " has a NUL");
    if (arrays[i]) editor.add_output(editor.constant(arrays[i], name), name);
  }
  require(file.left() == 0, file.left(), " bytes follow its last name");
}

Weights Weights::load(const Context& context, const Source& source, const Symbol& symbol) {
  Weights weights{source.option<std::string>("params")};
  const fs::path beside = fs::path(source.path()).parent_path() / weights.path;
  if (weights.path.empty() && !source.path().empty()) {
    weights.path = find_params(source.path(), std::ranges::any_of(symbol.nodes, names_a_weight));
  } else if (std::error_code error; !fs::exists(weights.path, error) && fs::is_regular_file(beside, error)) {
    weights.path = beside;
  }
  if (weights.path.empty()) return weights;

  // A file that starts with '{' may be a symbol, which would look for its own weights, perhaps recursing forever.
  char first = 0;
  std::ifstream(weights.path) >> first;
  const bool braced = first == '{' && !weights.path.ends_with(".safetensors");
  const Graph file = Graph::load(context, weights.path, {braced ? "mxnet_params" : ""});
  const Strings names = file.output_names();
  const Values values = file.outputs();
  for (size_t i = 0; i < names.size(); ++i) {
    require(static_cast<bool>(values[i].constant()), "\"", weights.path, "\" is a model, not a file of arrays");
    const bool tagged = names[i].starts_with("arg:") || names[i].starts_with("aux:");
    weights.arrays[names[i].substr(tagged ? 4 : 0)] = values[i].constant();
  }
  join_sparse_parts(context, weights);
  return weights;
}

Array Weights::find(const std::string& name) const {
  const auto found = arrays.find(name);
  return found != arrays.end() ? found->second : Array();
}

bool names_a_weight(const SymbolNode& variable) {
  constexpr std::string_view kEndings[] = {"weight", "bias", "gamma", "beta", "alpha", "mean", "var", "parameters"};
  const size_t mark = variable.name.find_last_of("_.");
  return variable.is_variable() && mark != std::string::npos &&
         std::ranges::count(kEndings, variable.name.substr(mark + 1)) > 0;
}

}  // namespace ferrule::mxnet
