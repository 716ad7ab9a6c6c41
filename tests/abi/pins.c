/* Compiles only if the headers still have all that the file PINS lists. */
#include <ferrule/ferrule.h>

#define HAS_TYPE(expression, ...) __builtin_types_compatible_p(__typeof__(expression), __VA_ARGS__)

#define NUMBER(name, value) _Static_assert((name) == (value), #name " has another value");
#define STRING(name, value) _Static_assert(__builtin_strcmp(name, value) == 0, #name " has another value");
#define TYPE(name, ...) _Static_assert(HAS_TYPE(name, __VA_ARGS__), #name " has another type");
#define FUNCTION TYPE

#define FIELD(owner, name, offset, ...)                                             \
  _Static_assert(offsetof(owner, name) == (offset), #owner "." #name " has moved"); \
  _Static_assert(HAS_TYPE(((owner*)0)->name, __VA_ARGS__), #owner "." #name " has another type");

#define SLOT(name, index, ...)                         \
  FIELD(frl_api, name, 8 * ((index) + 1), __VA_ARGS__) \
  _Static_assert(HAS_TYPE(&frl_##name, __VA_ARGS__), "frl_" #name " has another type");

#include PINS
