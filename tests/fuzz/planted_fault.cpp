/// Commits the fault that its argument names, to show that the sanitized build notices each.
#include <climits>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string_view>

namespace {

struct Shape {
  virtual ~Shape() = default;
};
struct Circle : Shape {
  int radius = 0;
};

}  // namespace

// NOLINTBEGIN: the faults are the point.
int main(int argc, char** argv) {
  const std::string_view fault = argv[1];
  const auto numbers = std::make_unique<int[]>(2);
  int* none = nullptr;
  Circle circle;
  Shape shape;
  Shape* chosen = fault == "vptr" ? &shape : &circle;

  [[maybe_unused]] volatile intptr_t result = reinterpret_cast<intptr_t>(static_cast<Circle*>(chosen));
  if (fault == "overrun") result = numbers[argc];
  if (fault == "overflow") result = INT_MAX - 1 + argc;
  if (fault == "null") result = *none;
  if (fault == "pointer_overflow") result = reinterpret_cast<intptr_t>(none + argc);
  if (fault == "alignment") result = *reinterpret_cast<int*>(reinterpret_cast<char*>(numbers.get()) + 1);
  std::puts("went on");
}
// NOLINTEND
