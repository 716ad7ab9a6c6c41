/// What the builders of ops, passes and formats share.
#pragma once

#include <ferrule/cpp/editor.hpp>
#include <functional>

namespace ferrule {

/// Adds one example to an empty editor; `seed` varies its data. See `frl_example_fn`.
using ExampleGenerator = std::function<void(Editor& editor, uint64_t seed)>;

namespace detail {

/// A builder is its descriptor's `user_data`, so `hand_over` gives it to the host, or else frees it.
class Builder {
 public:
  Builder(const Builder&) = delete;
  virtual ~Builder() = default;
  virtual void hand_over(frl_registrar* registrar) = 0;

 protected:
  explicit Builder(std::string name) : name_(std::move(name)) {}

  template <class Desc>
  Desc describe() {
    Desc desc{.struct_size = sizeof desc};
    desc.name = name_.c_str();
    desc.doc = doc_.c_str();
    desc.flags = flags_;
    desc.destroy = destroy<Builder>;
    return desc;
  }

  template <class Self>
  static Self& self(void* user_data) {
    return static_cast<Self&>(*static_cast<Builder*>(user_data));
  }

  static frl_error* make_example(void* user_data, frl_editor* raw, int64_t index, uint64_t seed) {
    return guard([&] {
      Editor editor(raw);
      self<Builder>(user_data).examples_.at(index)(editor, seed);
    });
  }

  std::string name_;
  std::string doc_;
  uint64_t flags_ = 0;
  Attrs attrs_;
  std::vector<ExampleGenerator> examples_;
};

/// The fluent methods that every builder has.
template <class Self>
class Fluent : public Builder {
 public:
  /// Sets the description, which `ferrule inspect` shows.
  Self& doc(std::string text) {
    doc_ = std::move(text);
    return me();
  }
  /// Adds flags to the C descriptor: FRL_OP_* for an op, FRL_PASS_* for a pass, or FRL_FORMAT_* for a format.
  Self& flags(uint64_t more) {
    flags_ |= more;
    return me();
  }

 protected:
  using Builder::Builder;

  Self& me() { return static_cast<Self&>(*this); }
  Self& declare(Attr attr, std::string_view doc) {
    attrs_.push_back(std::move(attr.doc(doc)));
    return me();
  }
};

/// The typed options of passes and formats.
template <class Self>
class WithOptions : public Fluent<Self> {
 public:
  /// Declares an option with a default, whose C++ type gives the option's type.
  template <class T>
  Self& option(std::string_view name, T fallback, std::string_view doc = {}) {
    return this->declare({name, std::move(fallback)}, doc);
  }
  /// Declares an option of type `T` that the user must give.
  template <class T>
  Self& required_option(std::string_view name, std::string_view doc = {}) {
    return this->declare({name, attr_type_of<T>, FRL_ATTR_REQUIRED}, doc);
  }

 protected:
  using Fluent<Self>::Fluent;
};

}  // namespace detail
}  // namespace ferrule
