#include "samples.hpp"

#include <dirent.h>

#include <cmath>
#include <cstring>

#include "progress.hpp"

namespace ferrule::quantize {
namespace {

std::vector<std::filesystem::path> visible_files(const std::string& folder) {
  std::vector<std::filesystem::path> files;
  // This avoids `std::filesystem::directory_iterator`, which in libstdc++ ends the process when memory runs out.
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  require(listing != nullptr, "cannot list the folder \"", folder, "\": ", std::strerror(errno));
  while (const dirent* entry = readdir(listing.get())) {
    const std::filesystem::path file = std::filesystem::path(folder) / entry->d_name;
    if (entry->d_name[0] != '.' && std::filesystem::is_regular_file(file)) files.push_back(file);
  }
  std::ranges::sort(files);
  return files;
}

void check_sample(const Context& context, Value input, const Array& array) {
  const Type wanted = input.type(), given = array.type();
  const bool fits =
      !wanted.ranked || std::ranges::equal(wanted.shape, given.shape, [](Dim a, Dim b) { return !conflict(a, b); });
  require(fits && (wanted.dtype == given.dtype || wanted.dtype == DType::unknown), "input \"", input.name(),
          "\" must be ", wanted, ", not ", given);
  if (!kFloats.contains(given.dtype)) return;
  const Array floats = given.dtype == DType::float32 ? array : array.cast(context, DType::float32);
  require(std::ranges::none_of(floats.span<const float>(), [](float x) { return std::isnan(x); }), "input \"",
          input.name(), "\" contains NaN");
}

}  // namespace

Samples::Samples(const Graph& model, std::string path)
    : model_(model), inputs_(model.inputs()), path_(std::move(path)) {
  std::erase_if(inputs_, [](Value input) { return input.is_parameter(); });
  try {
    if (std::filesystem::is_directory(path_)) {
      files_ = visible_files(path_);
      count_ = std::ssize(files_);
    } else {
      stacks_ = open(path_);
      divide_stacks();
    }
    require(count_ > 0, "there are none");
  } catch (const Error& error) {
    throw error.within(concat("the samples in \"", path_, "\""));
  }
}

/// The arrays of a file in the order of the inputs, each as one sample.
std::vector<Samples::Division> Samples::open(const std::string& path) const {
  Strings names;
  for (const Value input : inputs_) names.push_back(input.name());
  std::vector<Division> divisions(names.size());
  for (auto& array : open_stacked_arrays(model_.context(), path)) {
    const auto found = array->name.empty() && names.size() == 1 ? names.begin() : std::ranges::find(names, array->name);
    require(found != names.end(), "the model has no input \"", array->name, "\"; its inputs are ", names);
    Division& division = divisions[found - names.begin()];
    division.dims = array->dims;
    division.array = std::move(array);
  }
  for (size_t i = 0; i < names.size(); ++i)
    require(divisions[i].array != nullptr, "input \"", names[i], "\" is missing");
  return divisions;
}

/// An array with one more axis than its input is a stack of samples. One with the input's rank is a large batch, which
/// is cut into batches of the input's size, or of 1 if that is open.
void Samples::divide_stacks() {
  const bool has_batches = std::ranges::any_of(inputs_, [](Value input) { return input.type().shape.size() > 1; });
  count_ = 1;
  for (size_t i = 0; i < stacks_.size(); ++i) {
    auto& [array, count, dims] = stacks_[i];
    const Type type = inputs_[i].type();
    if (!dims.empty() && (!type.ranked || dims.size() == type.shape.size() + 1)) {
      count = dims[0];
      dims.erase(dims.begin());
    } else if (!dims.empty() && dims.size() == type.shape.size()) {
      const int64_t batch = type.shape[0].known() ? type.shape[0].value() : has_batches ? 1 : dims[0];
      if (batch > 0 && dims[0] % batch == 0) count = std::exchange(dims[0], batch) / batch;
    }
    if (count == 1) continue;
    require(count_ == 1 || count == count_, "\"", array->name, "\" has ", count, " of them, and another array has ",
            count_);
    count_ = count;
  }
}

Feed Samples::read(int64_t index) {
  std::vector<Division> own = files_.empty() ? std::vector<Division>() : open(files_[index]);
  Feed feed;
  for (const auto& [array, count, dims] : files_.empty() ? stacks_ : own) {
    feed.push_back(array->part(count == 1 ? 0 : index, count, dims));
    check_sample(model_.context(), inputs_[feed.size() - 1], feed.back());
  }
  return feed;
}

void Samples::visit(int64_t index, const std::function<void(const Feed&)>& use) {
  try {
    use(read(index));
  } catch (const Error& error) {
    const std::string file = files_.empty() ? path_ : files_[index].filename().string();
    throw error.within(concat("sample ", index, " (\"", file, "\")"));
  }
}

void Samples::visit_all(const std::string& activity, const std::function<void(const Feed&)>& use) {
  Progress progress(model_.context(), activity + ", sample", count_);
  for (int64_t index = 0; index < count_; ++index) {
    visit(index, use);
    progress.advance();
  }
}

}  // namespace ferrule::quantize
