/// Checks that a node's alternative forms, such as its decomposition or its quantised form, compute what it does.
#include <cmath>
#include <ferrule/cpp/layout.hpp>
#include <ferrule/cpp/quantized.hpp>

#include "check/trial.hpp"

namespace ferrule::cli {
namespace {

Values permuted_where(Values values, uint64_t mask, const Ints& order) {
  for (int64_t i = 0; Value& value : values) {
    if (is_permuted(mask, i++) && value) value = axes::transposed(value, order);
  }
  return values;
}

/// Returns whether the op made an offer that a pass could take.
bool compare_layout(const Trial& trial, const frl_interface& offered, const Form& form) {
  const auto image =
      std::ranges::find_if(trial.inputs(), [](const Array& input) { return is_plain(input) && input.rank() >= 3; });
  if (image == trial.inputs().end()) return false;
  const Sketch sketch = trial.sketch(form);
  const Ints order = axes::to_channels_last(image->rank());
  const std::string device = trial.device_kind();
  const auto& table = *static_cast<const frl_layout_v1*>(offered.table);
  frl_layout_offer offer{sizeof offer, sketch.node.get(), device.c_str(), order.data(), image->rank()};
  check(table.offer(offered.user_data, &offer));

  const auto are_images = [&](const Values& values, uint64_t mask) {
    for (int64_t i = 0; const Value value : values) {
      if (is_permuted(mask, i++) && value && std::ssize(value.type().shape) != offer.rank) return false;
    }
    return true;
  };
  if ((offer.inputs | offer.outputs) == 0 || !are_images(sketch.node.inputs(), offer.inputs) ||
      !are_images(sketch.node.outputs(), offer.outputs)) {
    return false;
  }
  const std::string when = concat("with the channels last and ", form.name);
  try {
    const auto inputs = detail::unwrap(permuted_where(sketch.node.inputs(), offer.inputs, order));
    std::vector<const frl_value*> outputs(sketch.node.output_count());
    const frl_layout_change change{sizeof change, sketch.editor.get(), &offer, inputs.data(), outputs.data()};
    check(table.rebuild(offered.user_data, &change));
    const Values restored = permuted_where(Values(outputs.begin(), outputs.end()), offer.outputs, axes::inverse(order));
    trial.expect_as_before(when, trial.program_instead(sketch, restored, trial.compile_options()).run(trial.inputs()));
  } catch (const Error& error) {
    throw Finding(concat(when, ": ", error.what()));
  }
  return true;
}

/// A scale and a zero point for uint8.
struct Grid {
  /// Covers the range of `values`, extended downwards and upwards by the fractions `below` and `above` of that range.
  Grid(const Floats& values, double below, double above) {
    double low = 0, high = 1e-3;
    for (const double value : values) {
      if (std::isfinite(value)) low = std::min(low, value), high = std::max(high, value);
    }
    step = static_cast<float>((high - low) * (1 + below + above) / 255);
    zero = std::clamp(std::round((below * (high - low) - low) / step), 0.0, 255.0);
  }

  double code(double value) const { return std::clamp(std::nearbyint(value / step) + zero, 0.0, 255.0); }
  Array rounded(const Context& context, const Array& array) const {
    return with_floats_changed(context, {array}, [&](double value) { return (code(value) - zero) * step; })[0];
  }

  Quantized add_to(const Editor& editor) const {
    return {{}, editor.scalar(step, DType::float32), editor.scalar(zero, DType::uint8)};
  }
  /// Adds the quantised form of `real`, as a constant if `real` is constant.
  Quantized add_to(const Editor& editor, Value real) const {
    const Quantized grid = add_to(editor);
    if (!real.constant()) return grid.with(grid.quantize(real));
    Floats codes = numbers_of(editor.context(), real.constant());
    for (double& value : codes) value = code(value);
    return grid.with(
        editor.constant(Array::from_numbers(editor.context(), DType::uint8, dims_of(real.constant()), codes)));
  }

  double step, zero;
};

using Grids = std::map<size_t, Grid>;

/// The trial's inputs must already be rounded to `grids`. Returns whether the op provided a quantised form.
bool compare_quantized(const Trial& trial, const Grids& grids, const Form& form, bool with_output) {
  const Context& context = trial.context();
  const Sketch sketch = trial.sketch(form);
  std::vector<frl_quantized_value> values(trial.inputs().size());
  std::vector<const frl_quantized_value*> inputs(values.size());
  for (const auto& [i, grid] : grids) {
    const Quantized x = grid.add_to(sketch.editor, sketch.node.input(static_cast<int64_t>(i)));
    sketch.editor.set_input(sketch.node, static_cast<int64_t>(i), x.dequantize());
    inputs[i] = &(values[i] = {sizeof(frl_quantized_value), x.bytes.get(), x.scale.get(), x.zero_point.get()});
  }
  // The output's range is narrower than the results, so that some of them saturate.
  const Grid output_grid(numbers_of(context, trial.outputs()[0]), -0.1, -0.15);
  const Quantized y = with_output ? output_grid.add_to(sketch.editor) : Quantized();

  std::vector<const frl_value*> outputs(sketch.node.output_count());
  const frl_quantized_form request{sizeof request, sketch.editor.get(), sketch.node.get(), inputs.data(),
                                   y.scale.get(),  y.zero_point.get(),  outputs.data()};
  const frl_interface* offered = sketch.node.find_interface(FRL_QUANTIZED_V1);
  check(static_cast<const frl_quantized_v1*>(offered->table)->expand(offered->user_data, &request));
  if (std::ranges::count(outputs, nullptr) == std::ssize(outputs)) return false;

  const Values results(outputs.begin(), outputs.end());
  Arrays actual = trial.program_instead(sketch, results, trial.compile_options()).run(trial.inputs());
  Arrays expected = trial.outputs();
  if (with_output)
    actual[0] = output_grid.rounded(context, actual[0]), expected[0] = output_grid.rounded(context, expected[0]);
  trial.expect_equal(concat("with ", counted(std::ssize(grids), "quantised input"),
                            with_output ? ", a quantised output" : "", " and ", form.name),
                     actual, expected,
                     {.relative = trial.rounding().relative,
                      .absolute = std::max(output_grid.step, grids.begin()->second.step),
                      .finite_only = true});
  return true;
}

}  // namespace

void check_decomposition(const Trial& trial) {
  const Sketch sketch = trial.sketch(kConcreteData);
  const std::optional<Values> values = sketch.editor.decompose(sketch.node);
  if (!values) throw NotApplicable();
  const Program program = trial.program_instead(sketch, *values, trial.compile_options());
  trial.expect_as_before("by the decomposition", program.run(trial.inputs()));
}

void check_layout(const Trial& trial) {
  bool compared = false;
  for (const frl_interface* offered : std::span(trial.op().interfaces, trial.op().interface_count)) {
    if (offered->name != std::string_view(FRL_LAYOUT_V1)) continue;
    for (const Form& form : {kConstantWeights, kSymbolicData}) compared |= compare_layout(trial, *offered, form);
  }
  if (!compared) throw NotApplicable();
}

void check_quantized(const Trial& trial) {
  Grids grids;
  Arrays inputs = trial.inputs();
  bool compared = false;
  // One more input is quantised in each round, and each with another scale and zero point.
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_float(inputs[i]) || inputs[i].dtype() != DType::float32 || inputs[i].size() == 0) continue;
    const double margin = 0.2 + 0.15 * static_cast<double>(i % 4);
    const Grid& grid = grids.try_emplace(i, numbers_of(trial.context(), inputs[i]), margin, 0).first->second;
    inputs[i] = grid.rounded(trial.context(), inputs[i]);
    const std::optional<Trial> rounded = trial.with(inputs);
    if (!rounded || !is_plain(rounded->outputs()[0])) continue;
    for (const Form& form : {kConcreteData, kConstantWeights}) {
      compared |= compare_quantized(*rounded, grids, form, false);
      if (is_float(rounded->outputs()[0])) compared |= compare_quantized(*rounded, grids, form, true);
    }
  }
  if (!compared) throw NotApplicable();
}

void check_epilogue(const Trial& trial) {
  const Array& first = trial.outputs()[0];
  if (!is_float(first) || first.dtype() != DType::float32 || first.size() == 0) throw NotApplicable();
  trial.need_repeatable();
  Random random(trial.args().seed);
  const Array residual = random_array(trial.context(), DType::float32, dims_of(first), random);
  CompileOptions fused = trial.compile_options();
  // Winograd's method has larger rounding errors than the other kernels.
  fused.optimize = {.disabled_passes = {"winograd"}};

  for (const Form& form : {kConcreteData, kConstantWeights}) {
    // This epilogue gives a wrong element if it is skipped, applied twice, or applied at the wrong position.
    const Sketch sketch = trial.sketch(form);
    Values results = sketch.results();
    results[0] = 2 * abs(results[0]) + sketch.editor.constant(residual);
    const Graph graph = sketch.finish(results);
    trial.expect_equal(concat("with an epilogue and ", form.name),
                       trial.compile(sketch, graph, fused).run(trial.inputs()),
                       trial.compile(sketch, graph, trial.compile_options()).run(trial.inputs()), trial.rounding());
  }
}

void check_precision(const Trial& trial) {
  const Sketch sketch = trial.sketch();
  const auto* table = static_cast<const frl_precision_v1*>(sketch.node.find_interface(FRL_PRECISION_V1)->table);
  if (table->precision == FRL_PRECISION_FULL || sketch.node.input().dtype() != DType::float32) throw NotApplicable();
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    Case narrow = converted(trial.context(), trial.op(), trial.source(), DType::float32, dtype);
    try {
      require(narrow.inputs[0].dtype() == dtype, trial.input_label(0), " does not take that");
      trial.on(std::move(narrow));
    } catch (const Error& error) {
      throw Finding(concat("it asks to be run in ", dtype, ", but ", error.what()));
    }
  }
}

}  // namespace ferrule::cli
