/// The little that we use of version 0.3 of XLA's foreign function interface, whose layout XLA keeps stable.
/// Its own header comes only with jaxlib, which is too large to ask of everyone who builds Ferrule.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::python::xla {

constexpr int32_t kMajorVersion = 0, kMinorVersion = 3;
constexpr int32_t kMetadataExtension = 1, kInvalidArgument = 3;

struct Extension {
  size_t struct_size;
  int32_t type;
  Extension* next;
};

/// What most structs start with.
struct Head {
  size_t struct_size;
  Extension* extension;
};

struct Version {
  Head head;
  int32_t major, minor;
};

struct Metadata {
  size_t struct_size;
  Version version;
  uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct ErrorRequest {
  Head head;
  const char* message;
  int32_t code;
};

struct Api {
  Head head;
  Version version;
  const void* internal;
  void* (*create_error)(ErrorRequest* request);
};

struct Buffer {
  Head head;
  int32_t dtype;
  void* data;
  int64_t rank;
  const int64_t* dims;
};

struct Buffers {
  Head head;
  int64_t count;
  const int32_t* kinds;
  const Buffer* const* items;
};

struct Scalar {
  int32_t dtype;
  const void* value;
};

struct Attributes {
  Head head;
  int64_t count;
  const int32_t* kinds;
  const void* names;
  const Scalar* const* items;  // Ours are all scalars.
};

struct CallFrame {
  Head head;
  const Api* api;
  void* context;
  int32_t stage;
  Buffers operands, results;
  Attributes attributes;
};

}  // namespace ferrule::python::xla
