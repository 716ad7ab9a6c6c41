// Reductions, and the ops that work along rows: softmax, normalisations, ArgMax and CumSum.
#include "ops/declaring.hpp"

namespace ferrule::cuda {
namespace {

/// The functions that kernels/reduce.cuh is given.
struct Reduction {
  std::string source(DType in, DType out) const {
    return concat(with_type("In", in), with_type("Out", out), with_type("Sum", "Wide<In>"), "Sum start() { return ",
                  start, "; }\n", "Sum term(Sum x) { return ", term, "; }\n", "Sum join(Sum a, Sum b) { return ", join,
                  "(a, b); }\n", "Sum finish(Sum sum, i64 count) { return ", finish, "; }\n",
                  kernel_file("reduce.cuh"));
  }

  const char *start = "0", *join = "plus", *term = "x", *finish = "sum";
};

Runner prepare_reduction(Prepare& prepare, const Reduction& reduction) {
  const Ints dims = prepare.dims(), strides = row_major_strides(dims);
  const Ints axes = prepare.has_input(1) && prepare.size(1) > 0 ? constant_ints(prepare, 1) : Ints();
  Ints kept_dims = dims, reduced_dims(dims.size(), 1);
  if (axes.empty() && !prepare.attr<bool>("noop_with_empty_axes")) std::swap(kept_dims, reduced_dims);
  for (int64_t axis : axes)
    axis = normalize_axis(axis, std::ssize(dims)), std::swap(kept_dims[axis], reduced_dims[axis]);
  const Walk kept = make_walk(kept_dims, strides), reduced = make_walk(reduced_dims, strides);
  const int64_t outputs = product(kept_dims), length = product(reduced_dims);

  // With few outputs, each reduction is split into parts to keep the GPU busy.
  const int lanes = kept.strides[0] == 1 && kept.sizes[0] >= 32 ? 1 : lanes_for(length);
  const int64_t wanted = divide_up(1024 * gpu_of(prepare).multiprocessors, outputs * lanes);
  const int64_t parts = std::clamp<int64_t>(length / (32 * lanes), 1, wanted);
  const DType dtype = prepare.dtype(), partial = kHalves.contains(dtype) ? DType::float32 : dtype;

  Reduction early = reduction, late = reduction;
  early.finish = "sum", late.term = "x";
  const Kernel first(prepare, parts == 1 ? reduction.source(dtype, dtype) : early.source(dtype, partial),
                     Grid::for_rows(outputs * parts, lanes), outputs, parts, length, length, kept, reduced);
  if (parts == 1) return [first](Call& call) { first(call, {call.output().data(), call.input().data()}); };

  const Kernel second(prepare, late.source(partial, dtype), Grid::for_rows(outputs, lanes_for(parts)), outputs, 1,
                      parts, length, Walk{1, {outputs}, {1}}, Walk{1, {parts}, {outputs}});
  prepare.scratch(bytes_of(partial, outputs * parts));
  return [first, second](Call& call) {
    first(call, {call.scratch(), call.input().data()});
    second(call, {call.output().data(), call.scratch()});
  };
}

/// A kernel that takes the output, the input, the sizes of `lines` and then `more`.
template <class... More>
Runner along_lines(const Prepare& prepare, int64_t axis, const std::string& given, const char* file,
                   const More&... more) {
  const Lines lines(prepare.dims(), axis);
  const Kernel kernel(prepare,
                      concat(with_type("T", prepare.dtype()), given, kernel_file("lines.cuh"), kernel_file(file)),
                      lines.grid(), lines.rows(), lines.length, lines.inner, more...);
  return [kernel](Call& call) { kernel(call, {call.output().data(), call.input().data()}); };
}

Runner prepare_softmax(Prepare& prepare) {
  return along_lines(prepare, prepare.attr<int64_t>("axis"), with_flag("kLog", prepare.node().is("LogSoftmax")),
                     "softmax.cuh");
}

Runner prepare_position(Prepare& prepare) {
  require(prepare.size() > 0, "the axis is empty");
  const std::string extreme = concat("#define extreme ", prepare.node().is("ArgMax") ? "larger" : "smaller", "\n");
  return along_lines(prepare, prepare.attr<int64_t>("axis"), extreme, "position.cuh",
                     prepare.attr<bool>("select_last_index"));
}

Runner prepare_cumulative(Prepare& prepare) {
  return along_lines(prepare, constant_ints(prepare, 1)[0], {}, "cumulative.cuh", prepare.attr<bool>("exclusive"),
                     prepare.attr<bool>("reverse"));
}

/// Normalises the input, seen as `dims`, over the axes from `axis` on. The scale and the bias are seen as theirs.
Runner normalize(const Prepare& prepare, const Ints& dims, int64_t axis, const Ints& scale, const Ints& bias) {
  const auto before = [&](const Ints& list) { return std::span(list).first(axis); };
  const auto from = [&](const Ints& list) { return std::span(list).subspan(axis); };
  const auto locate = [&](const Ints& parameter) {
    const Ints strides = broadcast_strides(parameter, dims);
    return RowParameter{make_walk(before(dims), before(strides)), make_walk(from(dims), from(strides))};
  };
  const bool has_statistics = prepare.has_output(1) || prepare.has_output(2);
  const std::string source =
      concat(with_type("T", prepare.dtype()), with_type("Out", prepare.output_dtype()),
             with_type("Statistic", has_statistics ? prepare.attr<DType>("stash_type") : DType::float32),
             with_flag("kCentres", !prepare.node().is("RMSNormalization")), kernel_file("normalize.cuh"));
  const int64_t rows = product(before(dims)), length = product(from(dims));
  const Kernel kernel(prepare, source, Grid::for_rows(rows, lanes_for(length)), rows, length,
                      prepare.attr<double>("epsilon"), locate(scale), locate(bias));
  return [kernel](Call& call) {
    kernel(call, {call.output().data(), call.input().data(), call.input(1).data(), data_of(call.input(2)),
                  data_of(call.output(1)), data_of(call.output(2))});
  };
}

Runner prepare_layer_norm(Prepare& prepare) {
  const Ints dims = prepare.dims();
  return normalize(prepare, dims, normalize_axis(prepare.attr<int64_t>("axis"), std::ssize(dims)), prepare.dims(1),
                   prepare.has_input(2) ? prepare.dims(2) : Ints());
}

/// Without `num_groups`, each channel is a group.
Runner prepare_group_norm(Prepare& prepare) {
  const Lines channels(prepare.dims(), 1);
  const auto groups = prepare.attr_or<int64_t>("num_groups", channels.length);
  const Ints parameter{groups, channels.length / groups, 1};
  return normalize(prepare, {channels.outer, groups, parameter[1], channels.inner}, 2, parameter, parameter);
}

/// Declines a float64 `stash_type` for narrower inputs, leaving the decomposition to compute in that precision.
bool needs_no_more_precision(Node node) {
  return node.attr<DType>("stash_type") != DType::float64 || node.input().dtype() == DType::float64;
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const auto reduces = [&](const char* op, Runner (*prepare)(Prepare&), DTypes dtypes = kNumbersAndBool) {
    add_kernel(plugin.attach("", op), prepare, {.dtypes = dtypes, .host_inputs = FRL_BIT(1)});
  };
  reduces("ReduceSum", [](Prepare& p) { return prepare_reduction(p, {}); });
  reduces("ReduceSumSquare", [](Prepare& p) { return prepare_reduction(p, {.term = "times(x, x)"}); });
  reduces("ReduceMean", [](Prepare& p) { return prepare_reduction(p, {.finish = "sum / Sum(count)"}); }, kFloats);
  reduces("ReduceProd", [](Prepare& p) { return prepare_reduction(p, {"1", "times"}); });
  reduces("ReduceMax", [](Prepare& p) { return prepare_reduction(p, {"lowest<Sum>()", "larger"}); });
  reduces("ReduceMin", [](Prepare& p) { return prepare_reduction(p, {"highest<Sum>()", "smaller"}); });

  for (const char* op : {"ArgMax", "ArgMin"}) add_kernel(plugin.attach("", op), prepare_position);
  for (const char* op : {"Softmax", "LogSoftmax"}) add_kernel(plugin.attach("", op), prepare_softmax, {.in_place = 1});
  add_kernel(plugin.attach("", "CumSum"), prepare_cumulative, {.host_inputs = FRL_BIT(1), .accepts = [](Node node) {
                                                                 return static_cast<bool>(node.input(1).constant());
                                                               }});
  for (const char* op : {"LayerNormalization", "RMSNormalization"}) {
    add_kernel(plugin.attach("", op), prepare_layer_norm, {.in_place = 1, .accepts = needs_no_more_precision});
  }
  for (const char* op : {"InstanceNormalization", "GroupNormalization"}) {
    add_kernel(plugin.attach("", op), prepare_group_norm, {.in_place = 1});
  }
}

}  // namespace ferrule::cuda
