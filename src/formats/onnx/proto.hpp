/// ONNX's messages through upb, with the context's memory and with exceptions.
#pragma once

#include <onnx-ml.upb.h>

#include "support/files.hpp"

namespace ferrule::formats::onnx {

/// No protobuf library reads a larger message.
constexpr int64_t kMaxMessageSize = INT32_MAX;

inline std::string_view view(upb_StringView text) { return {text.data, text.size}; }

/// A repeated field, as in `list(onnx_GraphProto_node, graph)`.
template <class Item, class Message>
std::span<const Item> list(const Item* (*field)(const Message*, size_t*), const Message* message) {
  size_t size = 0;
  const Item* items = field(message, &size);
  return {items, size};
}

template <class Container, class Item, class Message>
Container copy_of(const Item* (*field)(const Message*, size_t*), const Message* message) {
  const std::span<const Item> items = list(field, message);
  return {items.begin(), items.end()};
}

/// The memory of a tree of messages. It comes from the context, since a small file can describe very many.
class Arena : upb_alloc {
 public:
  explicit Arena(Context context);
  Arena(const Arena&) = delete;
  ~Arena();

  /// A message whose strings point into `bytes`. `what` names it in errors.
  const upb_Message* decode(std::string_view bytes, const upb_MiniTable& layout, std::string_view what);
  std::string_view encode(const void* message, const upb_MiniTable& layout);

  /// Calls a generated function that allocates, as in `arena(onnx_GraphProto_add_node, graph)`.
  template <class Function, class... Args>
  auto operator()(Function function, Args... args) {
    const auto result = function(args..., raw_);
    if (!result) out_of_memory();
    return result;
  }

  /// A copy that lives as long as the messages.
  upb_StringView keep(std::string_view text);

 private:
  static void* allocate(upb_alloc* self, void* old, size_t old_size, size_t size, size_t* actual_size);
  [[noreturn]] void out_of_memory() const;

  Context context_;
  std::vector<Array> blocks_;
  std::exception_ptr error_;
  upb_Arena* raw_ = nullptr;
};

/// Returns the tag and length that make the next `size` bytes a field of a message. This lets weights be written
/// straight from their arrays, without being copied into a message.
std::string field_prefix(int number, uint64_t size);

}  // namespace ferrule::formats::onnx
