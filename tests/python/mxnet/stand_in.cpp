// The C functions of an MXNet extension library, without MXNet's SDK, in the version that the macro ABI gives. It has
// one op, `count`, which adds the number of its calls to an array, or throws if it is given an attribute.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>

namespace {

using Texts = const char* const*;

const char* devices[] = {"gpu", "cpu"};
void* functions[] = {nullptr, devices};

template <class T>
T* allocate(int count) {
  return static_cast<T*>(std::malloc(count * sizeof(T)));
}

void copy_shape(unsigned* shape, int rank, unsigned*** dims, int** ranks) {
  *(*ranks = allocate<int>(1)) = rank;
  std::copy_n(shape, rank, *(*dims = allocate<unsigned*>(1)) = allocate<unsigned>(rank));
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the names are MXNet's.
extern "C" {

int initialize(int version) { return version / 100 == (ABI == 7 ? 107 : ABI == 10 ? 108 : 200); }
int _opVersion() { return ABI; }
int _opRegSize() { return 1; }
int _passRegSize() { return 0; }
int _partRegSize() { return 0; }
void _opCallFree(void* memory) { std::free(memory); }
int _opCallFCompute() { return 0; }

void _opRegGet(int, const char** name, int*, void*, void*, int*, void*, void*, int*, const char*** state_devices,
               void*** state_functions, int* state_count, void** parse, void** type, void**, void** shape, void**) {
  *name = "count", *state_devices = devices, *state_functions = functions, *state_count = 2;
  *parse = *type = *shape = functions;
}

int _opCallParseAttrs(void*, Texts, Texts, int, int* inputs, int* outputs) { return *inputs = *outputs = 1; }

int _opCallInferType(void*, Texts, Texts, int, const int* inputs, int, int* outputs, int) {
  return (*outputs = *inputs) == 0;
}

int _opCallInferShape(void*, Texts, Texts, int, unsigned** dims, int* ranks, int, unsigned*** input_dims,
                      int** input_ranks, unsigned*** output_dims, int** output_ranks, int) {
  copy_shape(*dims, *ranks, input_dims, input_ranks);
  copy_shape(*dims, *ranks, output_dims, output_ranks);
  return 1;
}

int _opCallCreateOpState(void*, Texts, Texts values, int attr_count,
#if ABI != 7
                         const char*, int, unsigned**, int*, int, const int*,
#endif
                         void** state) {
  if (attr_count > 0) throw std::runtime_error(*values);
  *state = new float(0);
  return 1;
}

#if ABI == 11
void _opCallDestroyOpState(void* state) { delete static_cast<float*>(state); }
#endif

int _opCallFStatefulCompute(int, void* state, const int64_t** dims, int*, void** inputs, int*, size_t*, Texts, int*,
                            int, const int64_t**, int*, void** outputs, int*, size_t*, Texts, int*, int,
                            void* (*allocate)(void*, int), void* allocator) {
  allocate(allocator, static_cast<int>(**dims) << 20);
  const float calls = ++*static_cast<float*>(state);
  for (int64_t i = 0; i < **dims; ++i) static_cast<float*>(*outputs)[i] = static_cast<float*>(*inputs)[i] + calls;
  return 1;
}
}
// NOLINTEND(bugprone-reserved-identifier)
