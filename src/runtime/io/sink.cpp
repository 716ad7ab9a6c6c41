// One rename cannot replace two files. So where the old file may name a companion that is about to be replaced, a save
// passes through an interim copy whose companions have other names:
//
//   1. m.onnx becomes the new model, naming m.onnx.interim-N.data.
//   2. m.onnx.data, which nothing names now, becomes the new weights.
//   3. m.onnx becomes the new model, naming m.onnx.data.
//   4. m.onnx.interim-N.data is removed.
//
// The weights are written twice. A hard link would spare that, but the onnx package refuses data that has one.
#include "runtime/io/sink.hpp"

#include <algorithm>
#include <random>
#include <ranges>

namespace frl {
namespace {

constexpr const char* kInterimMark = ".interim-";
constexpr size_t kInterimDigits = 12;

bool is_present(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// Fails if a file beside `link` has the companion's name. A reader that opens the model through the link looks there
/// first, and would find another model's data.
void require_unhidden(const std::filesystem::path& link, const std::filesystem::path& companion) {
  const std::filesystem::path namesake = link.parent_path() / companion.filename();
  if (std::error_code ignored; !is_present(namesake) || equivalent(namesake, companion, ignored)) return;
  fail(FRL_ERROR_ALREADY_EXISTS, quote(namesake.native()), " would be read in place of ", quote(companion.native()),
       ", which belongs to the link's target; remove it, or save to another name");
}

/// Removes the temporary companion files of `path`, including any that a killed save left behind.
void remove_interim_companions(const std::filesystem::path& path) {
  const std::string prefix = path.filename().native() + kInterimMark;
  for (const std::string& name : names_in_folder(path.parent_path())) {
    const size_t end = std::min(name.find_first_not_of("0123456789", prefix.size()), name.size());
    const bool is_interim = name.starts_with(prefix) && end == prefix.size() + kInterimDigits;
    if (is_interim) std::remove((path.parent_path() / name).c_str());
  }
}

std::string new_interim_stem(const std::filesystem::path& path) {
  std::random_device random;
  std::string stem = path.native() + kInterimMark;
  for (size_t i = 0; i < kInterimDigits; ++i) stem += static_cast<char>('0' + random() % 10);
  return stem;
}

}  // namespace

Sink::Sink(const Destination& destination, std::string stem, const Attrs& options)
    : frl_sink{sizeof(frl_sink), nullptr, options.data(), options.size()},
      destination_(destination),
      stem_(std::move(stem)),
      file_(destination) {
  path = stem_.c_str();
}

void Sink::write(const std::string& suffix, std::span<const char> bytes) {
  if (suffix.empty()) return file_.write(bytes);
  if (const auto found = companions_.find(suffix); found != companions_.end()) return found->second.write(bytes);
  if (suffix.find('/') != std::string::npos) invalid("the suffix ", quote(suffix), " leaves the file's folder");

  Destination companion = Destination::at(destination_.path.native() + suffix);
  if (stem_ != destination_.path.native()) companion.path = stem_ + suffix;
  // A companion holds part of the main file's contents, so its permissions must be no wider than that file's.
  if (!companion.access) companion.access = destination_.access;
  if (companion.access && destination_.access) companion.access->narrow_to(*destination_.access);
  companions_.try_emplace(suffix, companion).first->second.write(bytes);
}

std::vector<std::string> Sink::companion_suffixes() const {
  const auto suffixes = std::views::keys(companions_);
  return {suffixes.begin(), suffixes.end()};
}

void Sink::flush() {
  for (TemporaryFile& companion : std::views::values(companions_)) companion.flush(true);
  file_.flush(true);
}

void Sink::commit() {
  for (TemporaryFile& companion : std::views::values(companions_)) companion.commit();
  file_.commit();
}

void write_atomically(const std::string& path, const Attrs& options, const std::function<void(Sink&)>& write) {
  const Destination destination = Destination::at(path);
  const std::string& target = destination.path.native();
  Sink sink(destination, target, options);
  write(sink);
  sink.flush();
  const std::vector<std::string> suffixes = sink.companion_suffixes();
  if (suffixes.empty()) return sink.commit();

  const DestinationLock lock(destination);
  for (const std::string& suffix : suffixes) require_unhidden(path, target + suffix);
  const auto is_taken = [&](const std::string& suffix) { return is_present(target + suffix); };
  if (is_present(target) && std::ranges::any_of(suffixes, is_taken)) {
    Sink interim(destination, new_interim_stem(target), options);
    write(interim);
    interim.flush();
    interim.commit();
  }
  sink.commit();
  remove_interim_companions(target);
}

bool may_have_companions(const std::string& path) {
  const std::filesystem::path target = follow_links(path);
  const std::string own = target.filename();
  return std::ranges::any_of(names_in_folder(target.parent_path()),
                             [&](const std::string& name) { return name != own && name.starts_with(own); });
}

}  // namespace frl
