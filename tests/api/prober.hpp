/// Calls a C function with each of its arguments wrong in turn. What counts as wrong follows from the parameter's type.
#pragma once

#include <dlfcn.h>

#include <map>
#include <set>
#include <typeindex>

#include "fixture.hpp"

namespace ferrule::test {

/// A number that may have any value, or a list whose entries may be NULL.
template <class T>
struct Lenient {
  T value;
};

/// An argument that may be NULL. One that is NULL in the valid call needs no such mark.
template <class T>
struct Optional {
  T value;
};

/// A valid number, and the lowest that is too large.
struct Bounded {
  int64_t value, limit;
};

/// A list of arrays, in which NULL entries receive new ones.
struct Results {
  frl_array** list;
};

template <class T>
concept Opaque = std::is_class_v<T> && !requires { sizeof(T); };

template <class T>
concept Sized = !Opaque<T> && requires(T raw) { raw.struct_size; };

/// The structs that the host takes back only by the pointer that it gave.
template <class T>
concept Lent = std::same_as<T, frl_call> || std::same_as<T, frl_prepare> || std::same_as<T, frl_infer> ||
               std::same_as<T, frl_sink>;

/// One argument of a valid call, as a word, and what its type says about it.
struct Argument {
  uintptr_t word = 0;
  enum class Form : uint8_t { number, flags, pointer, handle, lent, in_struct, out_struct, list, result } form{};
  std::type_index type = typeid(void);  // Of a pointer to the handle or struct; in a list, that of the entries.
  size_t size = 0;                      // Of the struct.
  bool lenient = false, optional = false;
  std::optional<int64_t> limit;
};

template <class Parameter>
struct Given : Argument {
  template <std::convertible_to<Parameter> T>
  Given(T&& value) {
    const Parameter converted = std::forward<T>(value);
    std::memcpy(&word, &converted, sizeof(Parameter));
    classify();
  }
  template <class T>
  Given(Lenient<T> given) : Given(given.value) {
    lenient = true;
  }
  template <class T>
  Given(Optional<T> given) : Given(given.value) {
    optional = true;
  }
  Given(Bounded given) : Given(given.value) { limit = given.limit; }
  Given(Results given) : Given(Lenient{given.list}) { form = Form::list; }

 private:
  void classify() {
    using Target = std::remove_pointer_t<Parameter>;
    using Bare = std::remove_const_t<Target>;
    if constexpr (std::integral<Parameter>) {
      form = std::same_as<Parameter, uint64_t> ? Form::flags : Form::number;
    } else if constexpr (std::is_pointer_v<Bare>) {
      form = std::is_const_v<Target> ? Form::list : Form::result;
      using Entry = std::remove_pointer_t<Bare>;
      if constexpr (Opaque<Entry> || Sized<Entry>) type = typeid(const Entry*);
    } else if constexpr (Opaque<Bare>) {
      form = Form::handle, type = typeid(const Bare*);
    } else if constexpr (Sized<Bare>) {
      form = Lent<Bare> ? Form::lent : std::is_const_v<Target> ? Form::in_struct : Form::out_struct;
      type = typeid(const Bare*), size = sizeof(Bare);
    } else {
      form = Form::pointer;
    }
  }
};

class Prober {
 public:
  /// Offers a handle, to be passed wherever another type is wanted. NULL takes that type's back.
  template <class Handle>
  void offer(const Handle* handle) {
    strangers_.erase(typeid(handle));
    if (handle != nullptr) strangers_.emplace(typeid(handle), reinterpret_cast<uintptr_t>(handle));
  }

  /// Makes each wrong call, and then the valid one, which shows that none of those has changed anything. A function
  /// that returns no error only has to survive.
  template <class Result, class... Parameters>
  void operator()(Result (*function)(Parameters...), std::type_identity_t<Given<Parameters>>... arguments) {
    const auto invoke = [function]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      return [function]([[maybe_unused]] const uintptr_t* words) -> frl_error* {
        if constexpr (std::same_as<Result, frl_error*>) return function(from_word<Parameters>(words[kIndex])...);
        function(from_word<Parameters>(words[kIndex])...);
        return nullptr;
      };
    }(std::index_sequence_for<Parameters...>());
    probe(reinterpret_cast<void*>(function), {arguments...}, invoke, std::same_as<Result, frl_error*>);
  }

  /// For a function that is tested in another way.
  void excuse(auto* function) { seen_.insert(reinterpret_cast<void*>(function)); }

  int64_t refusals() const { return refusals_; }

  /// The functions of the table that it has not seen.
  Strings forgotten() const {
    const auto* slots = reinterpret_cast<void* const*>(&api().struct_size + 1);
    Strings names;
    for (void* function : std::span(slots, api().struct_size / sizeof(void*) - 1)) {
      if (!seen_.contains(function)) names.push_back(name_of(function));
    }
    return names;
  }

 private:
  using Invoke = std::function<frl_error*(const uintptr_t*)>;
  using Block = std::array<uint64_t, 128>;

  struct Mistake {
    std::string what;
    uintptr_t word = 0;
    int32_t code = FRL_ERROR_INVALID_ARGUMENT;
    std::optional<Block> block;  // If there is one, the argument is its address.
  };

  template <class T>
  static T from_word(uintptr_t word) {
    T value;
    std::memcpy(&value, &word, sizeof(T));
    return value;
  }

  static std::string name_of(void* function) {
    Dl_info info{};
    return dladdr(function, &info) != 0 && info.dli_sname != nullptr ? info.dli_sname : "?";
  }

  static Mistake list_of(const std::string& what, uintptr_t entry) {
    Block entries;
    entries.fill(entry);
    return {.what = "a list of " + what, .block = entries};
  }

  static void add_struct_mistakes(const Argument& argument, std::vector<Mistake>& mistakes) {
    Block copy{argument.size};
    if (argument.word != 0) std::memcpy(copy.data(), from_word<const void*>(argument.word), argument.size);
    if (argument.form == Argument::Form::lent) return mistakes.push_back({.what = "a copy", .block = copy});
    copy[0] = 0;
    mistakes.push_back({.what = "a struct with no size", .block = copy});
    copy[0] = argument.size + 8, copy[argument.size / 8] = 1;
    if (argument.form == Argument::Form::in_struct) {
      mistakes.push_back({"a struct with an unknown field", 0, FRL_ERROR_UNSUPPORTED, copy});
    }
  }

  std::vector<Mistake> mistakes_for(const Argument& argument) const {
    using Form = Argument::Form;
    if (argument.form == Form::flags) return {{"an unknown flag", uintptr_t{1} << 40, FRL_ERROR_UNSUPPORTED}};
    std::vector<Mistake> mistakes;
    if (argument.form == Form::number) {
      if (!argument.lenient) mistakes.push_back({"negative", static_cast<uintptr_t>(-1000)});
      if (argument.limit) mistakes.push_back({"too large", static_cast<uintptr_t>(*argument.limit)});
      if (argument.limit) mistakes.push_back({"far too large", INT32_MAX});
      return mistakes;
    }
    const bool is_list = argument.form == Form::list;
    if (argument.word != 0 && !argument.optional) mistakes.push_back({"NULL"});
    if (is_list && !argument.lenient) mistakes.push_back(list_of("NULL", 0));
    if (argument.size > 0) add_struct_mistakes(argument, mistakes);
    for (const auto& [type, word] : strangers_) {
      if (argument.type == typeid(void) || argument.type == type || argument.form == Form::result) continue;
      // Only its size tells one struct from another.
      if (argument.form != Form::handle && argument.form != Form::lent &&
          *from_word<uint64_t*>(word) <= sizeof(Block)) {
        continue;
      }
      mistakes.push_back(is_list ? list_of(type.name(), word) : Mistake{type.name(), word});
    }
    return mistakes;
  }

  void probe(void* function, const std::vector<Argument>& arguments, const Invoke& invoke, bool can_fail) {
    seen_.insert(function);
    std::vector<uintptr_t> valid(arguments.size());
    std::ranges::transform(arguments, valid.begin(), &Argument::word);
    const auto results = [&] {
      std::vector<void*> stored;
      for (const Argument& each : arguments) {
        if (each.form == Argument::Form::result && each.word != 0) stored.push_back(*from_word<void**>(each.word));
      }
      return stored;
    };
    const std::vector<void*> before = results();

    for (size_t i = 0; i < arguments.size(); ++i) {
      for (Mistake& mistake : mistakes_for(arguments[i])) {
        SCOPED_TRACE(concat(name_of(function), ", where argument ", i, " is ", mistake.what));
        std::vector<uintptr_t> words = valid;
        words[i] = mistake.block ? reinterpret_cast<uintptr_t>(mistake.block->data()) : mistake.word;
        const Error error(invoke(words.data()));
        EXPECT_EQ(error.code(), can_fail ? mistake.code : 0) << error.what();
        EXPECT_EQ(results(), before);
        refusals_ += can_fail ? 1 : 0;
      }
    }
    EXPECT_STREQ(Error(invoke(valid.data())).what(), "") << name_of(function);
  }

  std::map<std::type_index, uintptr_t> strangers_;
  std::set<void*> seen_;
  int64_t refusals_ = 0;
};

}  // namespace ferrule::test
