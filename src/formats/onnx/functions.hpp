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

  /// Returns the function that the node calls, or null if it is not a function call.
  const onnx_FunctionProto* callee(const onnx_NodeProto* node) const;

 private:
  int64_t count_inlined(std::span<const onnx_NodeProto* const> nodes, int depth);
  int64_t count_inlined(const onnx_FunctionProto* function, int depth);

  /// By domain, name and overload.
  std::map<std::array<std::string_view, 3>, const onnx_FunctionProto*> functions_;
  /// The node count of each function after inlining. It is empty while being computed, which detects recursion.
  std::map<const onnx_FunctionProto*, std::optional<int64_t>> counts_;
};

/// Roughly the memory that inlining takes. Each call copies a function's names and attributes too, so the number of
/// nodes alone does not bound it.
class Growth {
 public:
  explicit Growth(Context context) : context_(std::move(context)) {}

  /// Each overload counts one more copy, and fails if the total exceeds the limit on inlining or the context's memory
  /// limit. Tensors are shared and so not counted. Nodes are counted separately from their graph or function. `prefix`
  /// is the length of the prefix that each new name gets.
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
