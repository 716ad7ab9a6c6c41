#include "check/trial.hpp"

#include <ctime>

#include "check/reshaping.hpp"

namespace ferrule::cli {
namespace {

Type declared_type(const Array& array, Known known, Sketch& sketch) {
  if (known == Known::nothing) return {};
  Type type = array.type();
  if (known == Known::shape) return type;
  for (Dim& dim : type.shape) {
    if (!dim.known()) continue;
    dim = sketch.sizes.emplace_back(sketch.editor.symbol(concat("s", sketch.sizes.size())), dim.value()).first;
  }
  return type;
}

}  // namespace

Values Sketch::results() const {
  Values values = node.outputs();
  std::erase(values, Value());
  return values;
}

Graph Sketch::finish(const Values& outputs) const {
  for (const Value output : outputs) editor.add_output(output, concat("result", editor.info().output_count));
  return editor.finish();
}

Arrays Program::run(const Arrays& inputs, const frl_run_options& options) const {
  const Context context = op_.graph().context();
  Arrays copies(inputs.size());
  for (const size_t i : fed_) copies[i] = inputs[i].copy(context, is_plain(inputs[i]) ? op_.info().device : "cpu");
  return run_on(copies, {}, options);
}

Arrays Program::run_on(const Arrays& inputs, Arrays outputs, frl_run_options options) const {
  if ((options.flags & FRL_RUN_SEEDED) == 0) options.seed = seed_;
  options.flags |= FRL_RUN_SEEDED;
  Arrays given;
  for (const size_t i : fed_) given.push_back(inputs[i]);
  const Graph graph = op_.graph();
  outputs.resize(graph.info().output_count);
  op_.run_into(given, outputs, options);
  for (Array& output : outputs) output = on_host(graph.context(), output);
  return outputs;
}

Trial::Trial(Sandbox& sandbox, const CheckArgs& args, const frl_op_desc& op, Case c)
    : sandbox_(&sandbox), args_(&args), op_(&op), case_(std::move(c)) {
  const Sketch first = sketch();
  for (int64_t i = 0; i < first.node.output_count(); ++i) {
    if (first.node.output(i)) output_indices_.push_back(i);
  }
  outputs_ = compile(first, first.finish(first.results()), compile_options()).run(inputs());
  const auto agree = [&](const Array& a, const Array& b) { return !difference(context(), a, b, rounding()); };
  repeatable_ = std::ranges::equal(program().run(inputs()), outputs_, agree);
}

std::optional<Trial> Trial::with(Arrays inputs) const {
  Case other = case_;
  other.inputs = std::move(inputs);
  try {
    return on(std::move(other));
  } catch (const Error& error) {
    if (error.code() == FRL_ERROR_PLUGIN) throw;
    return std::nullopt;
  }
}

Trial Trial::enlarged() const {
  constexpr int64_t kGrowth = 12, kFewestElements = 1 << 10, kEnoughElements = 1 << 16;
  constexpr std::clock_t kEnoughTime = CLOCKS_PER_SEC / 100;
  Trial largest = *this;
  while (!inputs().empty() && is_plain(inputs()[0]) && largest.inputs()[0].size() < kEnoughElements) {
    std::optional<Trial> larger;
    const std::clock_t start = std::clock();
    for (const Arrays& candidate : with_more_rows(context(), largest.inputs(), kGrowth, args_->seed)) {
      if (!larger) larger = with(candidate);
    }
    if (!larger) break;
    largest = std::move(*larger);
    if (largest.inputs()[0].size() >= kFewestElements && std::clock() - start > kEnoughTime) break;
  }
  return largest;
}

std::string Trial::input_label(size_t input) const { return "input " + input_name(*op_, case_, input); }

std::string Trial::output_label(size_t result) const { return "output " + output_name(*op_, output_index(result)); }

Sketch Trial::sketch_in(const Context& context, const Form& form) const {
  Sketch sketch{GraphBuilder(context)};
  Values values;
  for (const Array& input : inputs()) {
    const size_t index = values.size();
    const Known known = index == 0 ? form.first : is_float(input) ? form.floats : form.rest;
    if (!input) {
      values.emplace_back();
    } else if (known == Known::contents) {
      values.push_back(sketch.editor.constant(input.copy(context)));
    } else {
      values.push_back(sketch.editor.add_input(concat("input", index), declared_type(input, known, sketch)));
      sketch.fed.push_back(index);
    }
  }
  sketch.node = sketch.editor.add_node(case_.node, values);
  return sketch;
}

CompileOptions Trial::compile_options() const {
  return {.device = args_->device, .threads = 1, .optimize = {.default_passes = false}};
}

Program Trial::compile(const Sketch& sketch, const Graph& graph, const CompileOptions& options) const {
  return {ferrule::compile(graph, options), sketch.fed, args_->seed};
}

Program Trial::program(const Form& form, const CompileOptions& options) const {
  const Sketch made = sketch(form);
  return compile(made, made.finish(made.results()), options);
}

Program Trial::program_instead(const Sketch& sketch, const Values& values, const CompileOptions& options) const {
  Values results;
  for (const size_t index : output_indices_) {
    if (!values.at(index)) throw Finding(concat("nothing stands for output ", output_name(*op_, index)));
    results.push_back(values[index]);
  }
  sketch.editor.remove(sketch.node);
  return compile(sketch, sketch.finish(results), options);
}

Arrays Trial::other_inputs() const {
  Arrays others = inputs();
  for (Array& input : others) {
    if (!is_float(input)) continue;
    Floats values = numbers_of(context(), input);
    std::ranges::reverse(values);
    input = Array::from_numbers(context(), input.dtype(), dims_of(input), values);
  }
  try {
    program().run(others);
    return others;
  } catch (const Error&) {
    return inputs();  // The op rejects the reversed inputs, so the originals must do.
  }
}

void Trial::expect_equal(const std::string& when, const Arrays& actual, const Arrays& expected,
                         const Tolerance& tolerance) const {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (const auto found = difference(context(), actual.at(i), expected[i], tolerance)) {
      throw Finding(concat(when, ", ", output_label(i), " ", *found));
    }
  }
}

void Trial::need_repeatable() const {
  if (!repeatable_) throw NotChecked("two runs on the same inputs differ");
}

void Trial::expect_as_before(const std::string& when, const Arrays& actual) const {
  need_repeatable();
  expect_equal(when, actual, outputs_, rounding());
}

}  // namespace ferrule::cli
