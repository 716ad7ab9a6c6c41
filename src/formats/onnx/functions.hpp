/// The functions that a model defines for itself.
#pragma once

#include <map>

#include "onnx/proto.hpp"

namespace ferrule::formats::onnx {

/// "ai.onnx" is another name of the default domain.
inline std::string_view domain_of(upb_StringView domain) { return view(domain) == "ai.onnx" ? "" : view(domain); }

class Functions {
 public:
  /// Fails if inlining them would never end, or would give too many nodes.
  explicit Functions(const onnx_ModelProto* model);

  /// Null if the node calls none.
  const onnx_FunctionProto* callee(const onnx_NodeProto* node) const;

 private:
  int64_t count_inlined(std::span<const onnx_NodeProto* const> nodes, int depth);
  int64_t count_inlined(const onnx_FunctionProto* function, int depth);

  /// By domain, name and overload.
  std::map<std::array<std::string_view, 3>, const onnx_FunctionProto*> functions_;
  /// Nothing while a function is being counted.
  std::map<const onnx_FunctionProto*, std::optional<int64_t>> counts_;
};

/// Roughly the memory that inlining takes. Each call copies a function's names and attributes too, so the number of
/// nodes alone does not bound it.
class Growth {
 public:
  explicit Growth(Context context) : context_(std::move(context)) {}

  /// Each of these counts one more copy, and fails beyond the limit or the context's. Tensors are shared, and nodes are
  /// counted apart from their graph or function. `prefix` is the length of what goes in front of each new name.
  void add(const onnx_NodeProto* node, size_t prefix);
  void add(const onnx_AttributeProto* attribute, size_t prefix);
  void add(const onnx_FunctionProto* function);

 private:
  void add(const onnx_GraphProto* graph, size_t prefix);
  void add(std::span<const upb_StringView> names, size_t prefix = 0);
  void add(std::span<const onnx_ValueInfoProto* const> declarations);
  void add_bytes(size_t bytes);

  Context context_;
  int64_t bytes_ = 0;
  std::vector<Array> reservations_;
};

}  // namespace ferrule::formats::onnx
