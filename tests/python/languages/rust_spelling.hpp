// Spells C types as Rust's `std::any::type_name` does, less the paths of modules.
#pragma once

#include <ferrule/ferrule.h>

#include <concepts>
#include <cstdio>
#include <string>

template <class T>
struct Rust;

template <std::integral T>
struct Rust<T> {
  static std::string name() { return (std::is_signed_v<T> ? "i" : "u") + std::to_string(8 * sizeof(T)); }
};

template <class T>
struct Rust<T*> {
  static std::string name() { return (std::is_const_v<T> ? "*const " : "*mut ") + Rust<std::remove_cv_t<T>>::name(); }
};

template <class T, size_t kLength>
struct Rust<T[kLength]> {
  static std::string name() { return "[" + Rust<T>::name() + "; " + std::to_string(kLength) + "]"; }
};

template <class Result, class... Parameters>
struct Rust<Result (*)(Parameters...)> {
  static std::string name() {
    std::string list;
    ((list += (list.empty() ? "" : ", ") + Rust<Parameters>::name()), ...);
    return "unsafe extern \"C\" fn(" + list + ")" + (std::is_void_v<Result> ? "" : " -> " + Rust<Result>::name());
  }
};

#define SPELL(type, text)                      \
  template <>                                  \
  struct Rust<type> {                          \
    static std::string name() { return text; } \
  }

SPELL(void, "c_void");
SPELL(double, "f64");

#define FIELD(type, field) \
  std::printf(#type "." #field " %zu %s\n", offsetof(type, field), Rust<decltype(type::field)>::name().c_str())
#define NUMBER(constant) std::printf(#constant " %s\n", std::to_string(constant).c_str())
#define TEXT(constant) std::printf(#constant " \"%s\"\n", constant)
