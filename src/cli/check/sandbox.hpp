/// A context for the plugin under test, with an allocator that detects out-of-bounds and missing writes.
#pragma once

#include "arrays.hpp"
#include "check/journal.hpp"

namespace ferrule::cli {

/// Two bytes to fill memory with. As floats, they make a huge number and a NaN.
constexpr uint8_t kFills[] = {0x5A, 0xFF};

/// An op in every sandbox that copies an array of `kNumbersAndBool`. No pass or plan can optimise the copy away.
constexpr const char* kCopyOp = "ferrule.check::Copy";

/// Every block of its context's memory starts out filled, and lies between two guard bands.
class Sandbox {
 public:
  /// Loads the plugin, runs `body`, and checks that the plugin can then be unloaded.
  static void with(const CheckArgs& args, Journal& journal, const std::function<void(Sandbox&)>& body);

  const Context& context() const { return context_; }
  /// The name that the plugin gives itself.
  const std::string& plugin() const { return plugin_; }

  /// Sets the fill byte for the blocks that are allocated from now on.
  void fill_with(uint8_t fill);
  /// Describes a write into a guard band since the last call, if there was one.
  std::optional<std::string> take_damage();

 private:
  class Heap;

  void open(const CheckArgs& args);
  void close();

  std::shared_ptr<Heap> heap_;
  Context context_;
  std::string plugin_;
};

/// A plain array on any device, between guard bands that start right at its ends. It is aligned only as far as the ABI
/// promises.
class GuardedArray {
 public:
  /// An array like `model`, with the same elements if `copy_elements`. Everything else is `fill`.
  GuardedArray(const Context& context, const std::string& device, const Array& model, bool copy_elements, uint8_t fill);

  const Array& array() const { return array_; }
  /// Describes a write into a band, if there was one.
  std::optional<std::string> damage() const;

 private:
  Context context_;
  Array whole_;
  Array array_;
  uint8_t fill_;
};

/// A new temporary folder, which stays only if something is left in it.
class PrivateFolder {
 public:
  PrivateFolder() : path_(std::filesystem::temp_directory_path() / "ferrule-check-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), "cannot make " + path_);
  }
  PrivateFolder(const PrivateFolder&) = delete;
  ~PrivateFolder() { std::remove(path_.c_str()); }

  std::filesystem::path path() const { return path_; }

 private:
  std::string path_;
};

/// Saves the arrays that are present in `folder`, to reproduce a failure. Returns a phrase that says where.
std::string save_inputs(const Context& context, const std::filesystem::path& folder, std::string title,
                        const Strings& names, const Arrays& arrays);

}  // namespace ferrule::cli
