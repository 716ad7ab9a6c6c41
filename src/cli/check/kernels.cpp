/// Whether an op's kernels serve the dtypes and shapes that it declares.
#include <cmath>
#include <cstring>

#include "check/trial.hpp"

namespace ferrule::cli {
namespace {

std::span<const frl_kernel_desc* const> kernels_of(const frl_op_desc& op) {
  return {op.kernels, op.kernels + op.kernel_count};
}

bool takes_node(const frl_kernel_desc& kernel, Node node) {
  const Value deciding = node.input() ? node.input() : node.output();
  if (kernel.dtypes != 0 && deciding && !DTypes(kernel.dtypes).contains(deciding.dtype())) return false;
  const uint64_t kinds = kernel.kinds != 0 ? kernel.kinds : FRL_BIT(FRL_KIND_DENSE);
  for (const Value input : node.inputs()) {
    if (input && (kinds & FRL_BIT(static_cast<int>(input.type().kind))) == 0) return false;
  }
  int32_t accepted = 1;
  if (kernel.accepts != nullptr) check(kernel.accepts(kernel.user_data, node.get(), &accepted));
  return accepted != 0;
}

bool runs_own_kernel(const Trial& trial, const Form& form) {
  struct Watch {
    std::string op;
    bool ran = false;
  } watch{op_name(trial.op())};
  const auto trace = [](void* data, const frl_trace_event* event) -> frl_error* {
    Watch& watch = *static_cast<Watch*>(data);
    watch.ran |= op_name(event->domain, event->op_name) == watch.op && *event->remark == '\0';
    return nullptr;
  };
  trial.program(form).run(trial.inputs(), {.trace = trace, .trace_data = &watch});
  return watch.ran;
}

Arrays inputs_as(const Trial& trial, DType from, DType to) {
  return converted(trial.context(), trial.op(), trial.source(), from, to).inputs;
}

/// Whether over a third of the elements differ by more than the relative tolerance `share` plus `slack`. Rounding in
/// another dtype moves only a few elements that far, such as those at a discontinuity.
bool mostly_differ(const Context& context, const Array& actual, const Array& expected, double share, double slack = 0) {
  if (!is_plain(expected) || !is_plain(actual) || dims_of(actual) != dims_of(expected)) return false;
  const Floats found = numbers_of(context, actual), wanted = numbers_of(context, expected);
  const double typical = root_mean_square(wanted);
  size_t count = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    const bool is_close = std::abs(found[i] - wanted[i]) <= share * (std::abs(wanted[i]) + typical) + slack;
    if (std::isfinite(wanted[i]) && !std::isinf(found[i]) && !is_close) ++count;
  }
  return 3 * count > found.size();
}

void compare_with_float32(const Trial& trial, DType dtype, double share) {
  const Arrays inputs = inputs_as(trial, DType::float32, dtype);
  const std::optional<Trial> other = inputs[0].dtype() == dtype ? trial.with(inputs) : std::nullopt;
  if (!other) return;
  const std::optional<Trial> reference = trial.with(inputs_as(*other, dtype, DType::float32));
  for (size_t i = 0; reference && i < trial.outputs().size(); ++i) {
    const Array &actual = other->outputs()[i], &expected = reference->outputs()[i];
    if (!mostly_differ(trial.context(), actual, expected, share)) continue;
    throw Finding(concat("as ", dtype, ", ", trial.output_label(i), " is ", preview(trial.context(), actual),
                         ", but as float32 it is ", preview(trial.context(), expected)));
  }
}

/// Detects a kernel that reads int32 elements as float32. A mere difference from the float32 result is not a fault,
/// because integer arithmetic may legitimately differ.
void compare_int32_with_float32(const Trial& trial) {
  const Context& context = trial.context();
  const auto to_whole = [](double value) { return std::round(10 * value); };
  const std::optional<Trial> by_value = trial.with(with_floats_changed(context, trial.inputs(), to_whole));
  const Arrays integers = by_value ? inputs_as(*by_value, DType::float32, DType::int32) : trial.inputs();
  const std::optional<Trial> actual = integers[0].dtype() == DType::int32 ? trial.with(integers) : std::nullopt;
  if (!by_value || !actual) return;

  Arrays bits = integers;
  for (size_t i = 0; i < bits.size(); ++i) {
    if (bits[i] && bits[i].dtype() != trial.inputs()[i].dtype())
      bits[i] = Array::create(context, DType::float32, dims_of(bits[i]), bits[i].data());
  }
  const std::optional<Trial> by_bits = trial.with(bits);
  for (size_t i = 0; by_bits && i < trial.outputs().size(); ++i) {
    const Array &found = actual->outputs()[i], &misread = by_bits->outputs()[i];
    if (mostly_differ(context, found, by_value->outputs()[i], 0, 1) && found.dtype() == DType::int32 &&
        misread.dtype() == DType::float32 && found.size() == misread.size() &&
        std::memcmp(found.data(), misread.data(), found.byte_size()) == 0) {
      throw Finding(concat("the kernel reads int32 elements as if they were float32, so ", trial.output_label(i),
                           " is ", preview(context, found), ", not ", preview(context, by_value->outputs()[i])));
    }
  }
}

void compare_index_widths(const Trial& trial, DType from, DType to) {
  if (trial.inputs()[0].dtype() == from) return;
  const Arrays inputs = inputs_as(trial, from, to);
  if (std::ranges::equal(inputs, trial.inputs(), {}, &Array::get, &Array::get)) return;
  const std::optional<Trial> other = trial.with(inputs);
  // The reference converts the inputs back, so that both runs lose the numbers that do not fit the narrower type.
  const std::optional<Trial> reference = other ? trial.with(inputs_as(*other, to, from)) : std::nullopt;
  for (size_t i = 0; other && reference && i < trial.outputs().size(); ++i) {
    const Array &actual = other->outputs()[i], &expected = reference->outputs()[i];
    if (actual.dtype() != expected.dtype()) continue;
    if (const auto found = difference(trial.context(), actual, expected, trial.rounding()))
      throw Finding(concat("with ", to, " in the place of ", from, ", ", trial.output_label(i), " ", *found));
  }
}

}  // namespace

std::vector<const frl_kernel_desc*> kernels_for(const Trial& trial) {
  std::vector<const frl_kernel_desc*> chosen;
  for (const Form& form : {kConcrete, kConcreteData, kConstantWeights}) {
    const Sketch sketch = trial.sketch(form);
    const auto kernels = kernels_of(trial.op());
    const auto first = std::ranges::find_if(kernels, [&](const frl_kernel_desc* kernel) {
      return device_of(*kernel) == trial.device_kind() && takes_node(*kernel, sketch.node);
    });
    if (first != kernels.end()) chosen.push_back(*first);
  }
  return chosen;
}

void check_open_shapes(const Trial& trial) {
  if (!runs_own_kernel(trial, kConcreteData)) throw NotApplicable();
  if (!runs_own_kernel(trial, kSymbolicData)) {
    throw Finding(
        "the kernel runs with fixed shapes, but not with open ones; one whose `accepts` looks at sizes must "
        "not have FRL_KERNEL_IGNORES_SIZES");
  }
}

void check_dtypes(const Trial& trial) {
  trial.need_repeatable();
  if (trial.inputs()[0].dtype() == DType::float32) {
    compare_with_float32(trial, DType::float64, 1e-3);
    for (const DType dtype : {DType::float16, DType::bfloat16}) compare_with_float32(trial, dtype, 0.1);
    compare_int32_with_float32(trial);
  }
  compare_index_widths(trial, DType::int64, DType::int32);
  compare_index_widths(trial, DType::int32, DType::int64);
}

void check_declared_dtypes(const Trial& trial) {
  const frl_op_desc& op = trial.op();
  Strings unserved;
  for (const DType dtype : usual_dtypes(DTypes(op.inputs[0]->dtypes))) {
    const auto takes_dtype = [&](const frl_kernel_desc* kernel) {
      return kernel->dtypes == 0 || DTypes(kernel->dtypes).contains(dtype);
    };
    if (std::ranges::any_of(kernels_of(op), takes_dtype)) continue;
    if (op.decompose == nullptr) {
      unserved.push_back(concat(dtype));
    } else {
      try {
        trial.on(converted(trial.context(), op, trial.source(), trial.inputs()[0].dtype(), dtype));
      } catch (const Error& error) {
        if (error.code() == FRL_ERROR_UNSUPPORTED) unserved.push_back(concat(dtype, " (", error.what(), ")"));
      }
    }
  }
  if (unserved.empty()) return;
  throw Finding(concat(trial.input_label(0),
                       " is declared to take what neither a kernel nor a decomposition does: ", join(unserved)));
}

}  // namespace ferrule::cli
