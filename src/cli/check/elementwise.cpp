/// Whether an elementwise op's tile and CUDA expression compute what its kernel does.
#include <dlfcn.h>

#include <bit>
#include <ferrule/cpp/tile.hpp>

#include "check/trial.hpp"
#include "program.hpp"

namespace ferrule::cli {
namespace {

/// Broadcasts each input to the output's shape, which is how a fused loop passes inputs to a tile function.
Arrays broadcast_inputs(const Trial& trial) {
  const Ints dims = dims_of(trial.outputs()[0]);
  Arrays inputs = trial.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || dims_of(inputs[i]) == dims) continue;
    const Array shape = Array::from(trial.context(), {std::ssize(dims)}, dims);
    inputs[i] = run_op(trial.context(), {"Expand"}, {inputs[i], shape})[0];
    if (dims_of(inputs[i]) != dims) throw Finding(trial.input_label(i) + " is larger than the output");
  }
  return inputs;
}

/// Calls `tile` on consecutive ranges of elements, cycling through `lengths` for their sizes.
void run_in_pieces(const Tile& tile, const Arrays& inputs, const Array& output, const Ints& lengths) {
  std::vector<const void*> starts(inputs.size());
  for (int64_t at = 0, piece = 0; at < output.size(); ++piece) {
    const int64_t count = std::min(lengths[piece % lengths.size()], output.size() - at);
    const auto start_of = [&](const Array& array) {
      return array ? array.data<char>() + bytes_of(array.dtype(), at) : nullptr;
    };
    std::ranges::transform(inputs, starts.begin(), start_of);
    tile(starts.data(), start_of(output), count);
    at += count;
  }
}

/// Calls `compare(trial, when)` on the case, and again with its floats scaled and negated to reach other branches.
template <class Compare>
void at_several_magnitudes(const Trial& trial, Compare compare) {
  compare(trial, std::string());
  for (const double factor : {-1.0, 16.0, -16.0, 0.0625}) {
    const auto scale = [&](double value) { return value * factor; };
    if (const auto scaled = trial.with(with_floats_changed(trial.context(), trial.inputs(), scale)))
      compare(*scaled, concat("with the inputs times ", factor, ", "));
  }
}

void compare_tile(const Trial& trial, const Tile& tile, const std::string& when) {
  const Arrays inputs = broadcast_inputs(trial);
  const Array& expected = trial.outputs()[0];
  const std::pair<const char*, Ints> ways[] = {{"by the tile", {expected.size()}},
                                               {"by the tile in short runs", {1, 3, 17, 61}}};
  for (const auto& [way, lengths] : ways) {
    const GuardedArray output(trial.context(), "cpu", expected, false, kFills[0]);
    run_in_pieces(tile, inputs, output.array(), lengths);
    if (const auto where = output.damage()) throw Finding(concat("the tile wrote ", *where, " of its output"));
    trial.expect_as_before(when + way, {output.array()});
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || inputs[i].dtype() != expected.dtype()) continue;
    Arrays shared = inputs;
    shared[i] = inputs[i].copy(trial.context());
    run_in_pieces(tile, shared, shared[i], {expected.size()});
    trial.expect_as_before(concat(when, "by the tile in the memory of ", trial.input_label(i)), {shared[i]});
  }
}

/// Host versions of the CUDA math functions that the C library lacks.
constexpr const char* kCudaPrelude = R"(#include <math.h>
template <class A, class B> auto min(A a, B b) { return a != a || b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return a != a || b > a ? b : a; }
template <class A> A rsqrt(A x) { return 1 / sqrt(x); }
template <class A> A normcdf(A x) { return erfc(-x * M_SQRT1_2) / 2; }
#define rsqrtf rsqrt<float>
#define normcdff normcdf<float>
#define __expf expf
#define __logf logf
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __fdividef(a, b) (float(a) / float(b))
#define __saturatef(x) fminf(fmaxf(x, 0), 1)
)";

const char* c_type_of(DType dtype) {
  constexpr std::pair<DType, const char*> kTypes[] = {{DType::float32, "float"},
                                                      {DType::float64, "double"},
                                                      {DType::int32, "int"},
                                                      {DType::int64, "long long"},
                                                      {DType::boolean, "bool"}};
  const auto* found = std::ranges::find(kTypes, dtype, &std::pair<DType, const char*>::first);
  if (found == std::end(kTypes)) throw NotApplicable();
  return found->second;
}

/// C++ for a tile that evaluates the expression, with the names that `frl_cuda_expression_v1` promises.
std::string source_for(Node node, const char* expression) {
  std::string names = concat("using T = ", c_type_of(node.input().dtype()), ";");
  for (int64_t i = 0; i < node.input_count(); ++i)
    names += concat("const auto x", i, " = ((const ", c_type_of(node.input(i).dtype()), "*)inputs_[", i, "])[i_];");
  names += "const T x = x0; {";
  for (const AttrView attr : node.attrs()) {
    const char* real = kFloats.contains(node.input().dtype()) ? "T" : "double";
    if (std::string_view(expression).find(attr.name()) == std::string_view::npos) continue;
    if (attr.type() == FRL_ATTR_INT) names += concat("const long long ", attr.name(), " = ", attr.as<int64_t>(), ";");
    if (attr.type() == FRL_ATTR_FLOAT)
      names += concat("const ", real, " ", attr.name(), " = __builtin_bit_cast(double, ",
                      std::bit_cast<uint64_t>(attr.as<double>()), "ULL);");
  }
  return concat(kCudaPrelude, "extern \"C\" void tile(const void* const* inputs_, void* output_, long count_) {",
                "for (long i_ = 0; i_ < count_; ++i_) {", names, "((", c_type_of(node.output().dtype()),
                "*)output_)[i_] = (\n", expression, "\n);}}}\n");
}

using CompiledTile = void (*)(const void* const*, void*, int64_t);

/// The library stays loaded, since the process that checks an op ends soon.
CompiledTile compile_for_host(const std::string& source) {
  static std::map<std::string, CompiledTile> compiled;
  CompiledTile& tile = compiled[source];
  if (tile != nullptr) return tile;
  const PrivateFolder folder;
  const std::string library = folder.path() / "tile.so";
  const ProgramResult result = run_program(
      {"/bin/sh", "-c", R"(${CXX:-c++} -std=c++17 -w -shared -fPIC -x c++ - -o "$0" 2>&1)", library}, source);
  void* handle = result.succeeded ? dlopen(library.c_str(), RTLD_NOW) : nullptr;
  std::filesystem::remove(library);
  if (handle == nullptr) {
    const size_t error = result.output.find("error");
    const std::string reason =
        result.succeeded ? dlerror() : result.output.substr(error != std::string::npos ? error : 0);
    throw NotChecked("it needs a GPU, or a C++ compiler that takes it: " + reason.substr(0, reason.find('\n')));
  }
  return tile = reinterpret_cast<CompiledTile>(dlsym(handle, "tile"));
}

bool suits_a_loop(const Trial& trial) {
  const auto is_simple = [](const Array& array) {
    return !array || (is_plain(array) && kNumbersAndBool.contains(array.dtype()));
  };
  return trial.outputs().size() == 1 && is_simple(trial.outputs()[0]) && trial.outputs()[0].size() > 0 &&
         std::ranges::all_of(trial.inputs(), is_simple);
}

}  // namespace

void check_tile(const Trial& trial) {
  const Sketch sketch = trial.sketch();
  const Tile tile = suits_a_loop(trial) ? Tile::of(sketch.node) : Tile();
  if (!tile) throw NotApplicable();
  at_several_magnitudes(trial, [&](const Trial& scaled, const std::string& when) { compare_tile(scaled, tile, when); });
}

void check_cuda_expression(const Trial& trial) {
  const Sketch sketch = trial.sketch();
  const frl_interface* offered = sketch.node.find_interface(FRL_CUDA_EXPRESSION_V1);
  const char* expression = static_cast<const frl_cuda_expression_v1*>(offered->table)->expression;
  if (expression == nullptr || !suits_a_loop(trial) || std::ranges::count(sketch.node.inputs(), Value()) > 0)
    throw NotApplicable();
  const Tile tile(compile_for_host(source_for(sketch.node, expression)));
  at_several_magnitudes(trial, [&](const Trial& scaled, const std::string& when) {
    const Array output = scaled.outputs()[0].copy(trial.context());
    run_in_pieces(tile, broadcast_inputs(scaled), output, {output.size()});
    Tolerance tolerance = trial.rounding();
    tolerance.finite_only = true;
    scaled.expect_equal(when + "by the expression, compiled for the CPU", {output}, scaled.outputs(), tolerance);
  });
}

}  // namespace ferrule::cli
