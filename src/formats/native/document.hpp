/// A graph as JSON. docs/files.md has the schema.
#pragma once

#include "support/files.hpp"

namespace ferrule::formats::native {

/// This prefix and an output's name form a metadata key. Its value is the output's declared shape, as a JSON list of
/// numbers and names.
constexpr std::string_view kDeclaredShapePrefix = "ferrule.declared_shape.";

/// This prefix and a constant's name form a metadata key, which marks the constant as the default of an input. Its
/// value is that input's type, as JSON.
constexpr std::string_view kDefaultPrefix = "ferrule.default_of.";

constexpr const char* kFormatName = "ferrule";
/// Version 2 added maps. A graph without any is still written as version 1.
constexpr int64_t kFormatVersion = 2;

/// Keeps a dense array of numbers outside the document, and returns the key to find it by.
using StoreTensor = std::function<std::string(const std::string& name, const Array& array)>;
/// The array that was stored under `key`.
using LoadTensor = std::function<Array(const std::string& key, DType dtype, const Ints& dims)>;

/// Without `store`, every array is inside the document.
std::string write_document(const Graph& graph, const StoreTensor& store = {});

void read_document(std::string_view text, const Editor& editor, const LoadTensor& load = {});

}  // namespace ferrule::formats::native
