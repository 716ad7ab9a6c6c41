/// Declaring a file format.
#pragma once

#include <ferrule/cpp/builder.hpp>

namespace ferrule {

/// The file that a format's reader is given.
class Source {
 public:
  explicit Source(const frl_source* raw) : raw_(raw) {}

  /// The file's path, which is empty when loading from memory.
  std::string path() const { return raw_->path != nullptr ? raw_->path : ""; }
  /// The whole file as uint8. Pass it as the owner to `Array::wrap`, for arrays that point into the file.
  Array array() const { return Array::share(raw_->bytes); }
  /// The contents of the file.
  std::string_view bytes() const { return {array().data<const char>(), static_cast<size_t>(array().size())}; }

  /// The value of one of the format's options.
  template <class T>
  T option(std::string_view name) const {
    return AttrList(raw_->options, raw_->option_count).at(name).as<T>();
  }

 private:
  const frl_source* raw_;
};

/// The file that a format's writer is given.
class Sink {
 public:
  explicit Sink(frl_sink* raw) : raw_(raw) {}

  /// Where the file will be, once the writer has succeeded.
  std::string path() const { return raw_->path; }
  /// Appends to the file, or to the companion whose path is the file's plus `suffix`.
  void write(std::string_view bytes, const char* suffix = nullptr) const {
    check(api().sink_write(raw_, suffix, bytes.data(), std::ssize(bytes)));
  }

  /// The value of one of the format's options.
  template <class T>
  T option(std::string_view name) const {
    return AttrList(raw_->options, raw_->option_count).at(name).as<T>();
  }

 private:
  frl_sink* raw_;
};

/// Declares a file format. `Plugin::format` returns one, and its methods can be chained.
class FormatBuilder final : public detail::WithOptions<FormatBuilder> {
 public:
  explicit FormatBuilder(std::string name) : WithOptions(std::move(name)) {}

  /// Adds an ending of file names, such as ".onnx".
  FormatBuilder& suffix(std::string ending) {
    suffixes_.push_back(std::move(ending));
    return *this;
  }
  /// Says that the files hold named arrays. They are read and written as graphs whose outputs are constants.
  FormatBuilder& arrays() { return flags(FRL_FORMAT_ARRAYS); }

  /// Sets a test of a file's contents, which chooses the format where the suffix does not.
  FormatBuilder& probe(bool (*looks_right)(std::string_view bytes)) {
    probe_ = looks_right;
    return *this;
  }
  /// Sets the function that builds a graph from a file.
  FormatBuilder& read(std::function<void(const Source&, Editor&)> reader) {
    read_ = std::move(reader);
    return *this;
  }
  /// Sets the function that writes a graph to a file.
  FormatBuilder& write(std::function<void(const Graph&, Sink&)> writer) {
    write_ = std::move(writer);
    return *this;
  }

  /// Registers the format. `Plugin` calls this, so your code does not.
  void hand_over(frl_registrar* registrar) override {
    std::unique_ptr<Builder> owner(this);
    const auto options = detail::unwrap(attrs_);
    const auto suffixes = detail::c_strings(suffixes_);
    auto desc = describe<frl_format_desc>();
    desc.options = options.data(), desc.option_count = std::ssize(options);
    desc.suffixes = suffixes.data(), desc.suffix_count = std::ssize(suffixes);
    if (probe_ != nullptr) desc.probe = call_probe;
    if (read_) desc.read = call_read;
    if (write_) desc.write = call_write;
    desc.user_data = owner.release();
    check(api().registrar_add_format(registrar, &desc));
  }

 private:
  static frl_error* call_probe(void* format, const uint8_t* data, int64_t size, int32_t* out_accepted) {
    const std::string_view bytes(reinterpret_cast<const char*>(data), size);
    return guard([&] { *out_accepted = self<FormatBuilder>(format).probe_(bytes); });
  }

  static frl_error* call_read(void* format, const frl_source* source, frl_editor* raw) {
    return guard([&] {
      Editor editor(raw);
      self<FormatBuilder>(format).read_(Source(source), editor);
    });
  }

  static frl_error* call_write(void* format, const frl_graph* graph, frl_sink* raw) {
    return guard([&] {
      Sink sink(raw);
      self<FormatBuilder>(format).write_(Graph::share(const_cast<frl_graph*>(graph)), sink);
    });
  }

  Strings suffixes_;
  bool (*probe_)(std::string_view) = nullptr;
  std::function<void(const Source&, Editor&)> read_;
  std::function<void(const Graph&, Sink&)> write_;
};

}  // namespace ferrule
