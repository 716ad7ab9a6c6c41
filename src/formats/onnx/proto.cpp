#include "onnx/proto.hpp"

namespace ferrule::formats::onnx {
namespace {

/// A subgraph is three messages deep, and types and tensors need a few more.
constexpr uint16_t kMaxDepth = 3 * kMaxNesting + 16;

void append_varint(std::string& bytes, uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes.push_back(static_cast<char>(number | 0x80));
  bytes.push_back(static_cast<char>(number));
}

}  // namespace

Arena::Arena(Context context) : upb_alloc{allocate}, context_(std::move(context)) {
  raw_ = upb_Arena_Init(nullptr, 0, this);
  if (raw_ == nullptr) out_of_memory();
}

Arena::~Arena() { upb_Arena_Free(raw_); }

// A upb arena never resizes a block and frees blocks only when it is destroyed, so freeing is left to `blocks_`.
void* Arena::allocate(upb_alloc* self, void* /*old*/, size_t /*old_size*/, size_t size, size_t* /*actual_size*/) {
  if (size == 0) return nullptr;
  auto& arena = *static_cast<Arena*>(self);
  try {
    return arena.blocks_.emplace_back(Array::create(arena.context_, DType::uint8, {static_cast<int64_t>(size)})).data();
  } catch (...) {
    arena.error_ = std::current_exception();
    return nullptr;
  }
}

void Arena::out_of_memory() const {
  if (error_) std::rethrow_exception(error_);
  throw std::bad_alloc();
}

const upb_Message* Arena::decode(std::string_view bytes, const upb_MiniTable& layout, std::string_view what) {
  require(!bytes.empty(), "the file is empty");
  require(std::ssize(bytes) <= kMaxMessageSize, "an ", what, " cannot be larger than 2 GiB");
  upb_Message* message = (*this)(upb_Message_New, &layout);
  const int options = kUpb_DecodeOption_AliasString | upb_DecodeOptions_MaxDepth(kMaxDepth);
  switch (upb_Decode(bytes.data(), bytes.size(), message, &layout, nullptr, options, raw_)) {
    case kUpb_DecodeStatus_Ok: return message;
    case kUpb_DecodeStatus_OutOfMemory: out_of_memory();
    case kUpb_DecodeStatus_MaxDepthExceeded: fail("subgraphs or types are nested more than ", kMaxNesting, " deep");
    default: fail("the file is truncated or corrupt, or is no ", what, ": its protobuf encoding is malformed");
  }
}

std::string_view Arena::encode(const void* message, const upb_MiniTable& layout) {
  char* data = nullptr;
  size_t size = 0;
  const int options = upb_EncodeOptions_MaxDepth(kMaxDepth);
  switch (upb_Encode(static_cast<const upb_Message*>(message), &layout, options, raw_, &data, &size)) {
    case kUpb_EncodeStatus_Ok: return {data, size};
    case kUpb_EncodeStatus_OutOfMemory: out_of_memory();
    case kUpb_EncodeStatus_MaxDepthExceeded: unsupported("subgraphs are nested more than ", kMaxNesting, " deep");
    default: unsupported("an ONNX message cannot be larger than 2 GiB");
  }
}

upb_StringView Arena::keep(std::string_view text) {
  auto* copy = static_cast<char*>(upb_Arena_Malloc(raw_, text.size() + 1));
  if (copy == nullptr) out_of_memory();
  return {copy, text.copy(copy, text.size())};
}

std::string field_prefix(int number, uint64_t size) {
  constexpr int kLengthDelimited = 2;
  std::string bytes;
  append_varint(bytes, number << 3 | kLengthDelimited);
  append_varint(bytes, size);
  return bytes;
}

}  // namespace ferrule::formats::onnx
