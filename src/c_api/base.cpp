/// The entry points that base.h, error.h and type.h declare.
#include "c_api/entry.hpp"

using namespace frl;

namespace {

constexpr frl_api kTable{
    .struct_size = sizeof(frl_api),
#define FRL_SLOT(name) .name = frl_##name,
#include "slots.inc"
#undef FRL_SLOT
};

}  // namespace

int32_t frl_abi_version() { return FRL_ABI_VERSION; }

const char* frl_version() { return FERRULE_VERSION; }

const frl_api* frl_get_api() { return &kTable; }

frl_error* frl_error_create(int32_t code, const char* message, frl_error* cause) {
  frl_error* made = nullptr;
  frl_error* failure = guard([&] {
    made = to_handle<frl_error>(
        new Error(code != 0 ? code : FRL_ERROR_FAILED, text_or_empty(message), optional_object<Error>(cause, "cause")));
  });
  release_error(cause);
  return made != nullptr ? made : failure;
}

void frl_error_release(frl_error* error) { release_error(error); }

int32_t frl_error_code(const frl_error* error) { return error != nullptr ? error_of(error).code() : 0; }

const char* frl_error_message(const frl_error* error) { return error != nullptr ? error_of(error).what() : ""; }

const frl_error* frl_error_cause(const frl_error* error) {
  return error != nullptr ? to_handle<frl_error>(error_of(error).cause()) : nullptr;
}

const char* frl_dtype_name(int32_t dtype) { return find_dtype(dtype) != nullptr ? find_dtype(dtype)->name : nullptr; }

int32_t frl_dtype_bits(int32_t dtype) { return find_dtype(dtype) != nullptr ? find_dtype(dtype)->bits : 0; }

frl_error* frl_dim_apply(frl_dim_table* table, int32_t operation, frl_dim a, frl_dim b, frl_dim* out_dim) {
  return answer(out_dim, [&] {
    auto* dims = optional_object<DimTable>(table, "table");
    return dims != nullptr ? dims->apply(operation, a, b) : apply_to_numbers(operation, a, b);
  });
}

frl_error* frl_dim_create_symbol(frl_dim_table* table, const char* label, frl_dim* out_dim) {
  return answer(out_dim, [&] { return object<DimTable>(table, "table").create_symbol(text_or_empty(label)); });
}

frl_error* frl_dim_evaluate(const frl_dim_table* handle, frl_dim dim, const frl_dim* symbols, const int64_t* sizes,
                            int64_t symbol_count, frl_dim* out_dim) {
  return answer(out_dim, [&] {
    const DimTable& table = object<DimTable>(handle, "table");
    table.check(dim);
    for (const Dim symbol : list(symbols, symbol_count, "symbols")) table.require_symbol(symbol);
    return table.evaluate(dim, list(symbols, symbol_count, "symbols"), list(sizes, symbol_count, "sizes"));
  });
}

frl_error* frl_dim_format(const frl_dim_table* table, frl_dim dim, char* buffer, int64_t capacity,
                          int64_t* out_length) {
  return answer(out_length, [&] {
    const std::string text = table != nullptr ? object<DimTable>(table, "table").format(dim) : DimTable().format(dim);
    if (!list(buffer, capacity, "buffer").empty()) buffer[text.copy(buffer, capacity - 1)] = '\0';
    return std::ssize(text);
  });
}
