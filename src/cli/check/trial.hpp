/// One case of an op, ready to be put into graphs and run.
#pragma once

#include "check/cases.hpp"
#include "check/compare.hpp"
#include "check/sandbox.hpp"

namespace ferrule::cli {

/// How much a graph knows of one of the case's inputs.
enum class Known { contents, shape, rank, nothing };

/// How much a graph knows of the first input, of later float inputs, and of the rest, such as axes and indices.
struct Form {
  const char* name;
  Known first;
  Known floats;
  Known rest;
};

constexpr Form kConcrete{"concrete shapes", Known::shape, Known::shape, Known::shape};
constexpr Form kConcreteData{"constant integer inputs", Known::shape, Known::shape, Known::contents};
constexpr Form kConstantWeights{"all inputs but the first constant", Known::shape, Known::contents, Known::contents};
constexpr Form kConstant{"all inputs constant", Known::contents, Known::contents, Known::contents};
constexpr Form kSymbolic{"symbolic shapes", Known::rank, Known::rank, Known::rank};
constexpr Form kSymbolicData{"symbolic shapes and constant integer inputs", Known::rank, Known::rank, Known::contents};
constexpr Form kUntyped{"inputs of unknown type", Known::nothing, Known::nothing, Known::nothing};

/// The actual size of each symbolic dim.
using Sizes = std::vector<std::pair<Dim, int64_t>>;

/// A graph under construction, which has the case's node but no outputs yet.
struct Sketch {
  /// The node's outputs that are not left out.
  Values results() const;
  Graph finish(const Values& outputs) const;

  GraphBuilder editor;
  Node node;
  std::vector<size_t> fed;  ///< The indices of the case's inputs that are graph inputs rather than constants.
  Sizes sizes;
};

/// A compiled sketch. Its functions take all of the case's inputs, constant or not.
class Program {
 public:
  Program(CachedOp op, std::vector<size_t> fed, uint64_t seed)
      : op_(std::move(op)), fed_(std::move(fed)), seed_(seed) {}

  const CachedOp& op() const { return op_; }
  /// Runs on copies of `inputs`, and gives the outputs in host memory. It sets the seed unless `options` do.
  Arrays run(const Arrays& inputs, const frl_run_options& options = {}) const;
  /// Runs on `inputs` without copying them. Results are written into those entries of `outputs` that are not empty.
  Arrays run_on(const Arrays& inputs, Arrays outputs, frl_run_options options = {}) const;

 private:
  CachedOp op_;
  std::vector<size_t> fed_;
  uint64_t seed_;
};

class Trial {
 public:
  /// Runs the case, and throws if that fails.
  Trial(Sandbox& sandbox, const CheckArgs& args, const frl_op_desc& op, Case c);

  /// The same op on another case.
  Trial on(Case other) const { return {*sandbox_, *args_, *op_, std::move(other)}; }

  /// The same case with other inputs, unless the op rejects those.
  std::optional<Trial> with(Arrays inputs) const;
  /// The same case with many more rows, as far as the op takes those and stays quick.
  Trial enlarged() const;

  Sandbox& sandbox() const { return *sandbox_; }
  const Context& context() const { return sandbox_->context(); }
  const CheckArgs& args() const { return *args_; }
  const frl_op_desc& op() const { return *op_; }
  bool has_trait(uint64_t flag) const { return (op_->flags & flag) != 0; }
  /// The kind of the device under test, such as "cuda" for "cuda:1".
  std::string device_kind() const { return args_->device.substr(0, args_->device.find(':')); }
  const Case& source() const { return case_; }
  const Arrays& inputs() const { return case_.inputs; }
  /// What the first run gave, without the outputs that are left out.
  const Arrays& outputs() const { return outputs_; }

  /// Such as "input W" and "output Y", for messages.
  std::string input_label(size_t input) const;
  std::string output_label(size_t result) const;
  /// Converts an index into `outputs()`, which skips omitted outputs, to an index among the node's outputs.
  size_t output_index(size_t result) const { return output_indices_[result]; }

  Sketch sketch(const Form& form = kConcrete) const { return sketch_in(context(), form); }
  Sketch sketch_in(const Context& context, const Form& form) const;
  /// Returns options for the device under test, with one thread and no default passes to replace the kernel.
  CompileOptions compile_options() const;
  Program compile(const Sketch& sketch, const Graph& graph, const CompileOptions& options) const;
  Program program(const Form& form = kConcrete) const { return program(form, compile_options()); }
  Program program(const Form& form, const CompileOptions& options) const;

  /// Compiles the sketch with `values`, one for each output of its node, in the place of that node.
  Program program_instead(const Sketch& sketch, const Values& values, const CompileOptions& options) const;

  /// Returns different inputs that are probably still valid, made by reversing the elements of each float input.
  Arrays other_inputs() const;
  Tolerance rounding() const { return Tolerance::of(dtypes_in(inputs()) | dtypes_in(outputs_)); }

  /// Throws a Finding, which starts with `when`, unless the results agree.
  void expect_equal(const std::string& when, const Arrays& actual, const Arrays& expected,
                    const Tolerance& tolerance = {}) const;
  /// Throws NotChecked if two runs on the same inputs gave different results, so that comparing them means nothing.
  void need_repeatable() const;
  /// Compares with the first run, up to rounding.
  void expect_as_before(const std::string& when, const Arrays& actual) const;

 private:
  Sandbox* sandbox_;
  const CheckArgs* args_;
  const frl_op_desc* op_;
  Case case_;
  Arrays outputs_;
  std::vector<size_t> output_indices_;
  bool repeatable_ = true;
};

// The checks of one case. Each throws a Finding or NotChecked, or returns if all is well.

void check_inference(const Trial& trial);
void check_gradient(const Trial& trial);

void check_concurrency(const Trial& trial);
void check_tasks(const Trial& trial);

void check_dtypes(const Trial& trial);
void check_declared_dtypes(const Trial& trial);
void check_open_shapes(const Trial& trial);
/// The kernels that the host chooses for the case, with and without constant inputs.
std::vector<const frl_kernel_desc*> kernels_for(const Trial& trial);

void check_tile(const Trial& trial);
void check_cuda_expression(const Trial& trial);

void check_decomposition(const Trial& trial);
void check_layout(const Trial& trial);
void check_quantized(const Trial& trial);
void check_epilogue(const Trial& trial);
void check_precision(const Trial& trial);

void check_inputs_unchanged(const Trial& trial);
void check_outputs_written(const Trial& trial);
void check_bounds(const Trial& trial);

void check_pure(const Trial& trial);
void check_random(const Trial& trial);
void check_commutative(const Trial& trial);
void check_view(const Trial& trial);
void check_state(const Trial& trial);
/// Pairs of an input and a result that may share memory, because the op mutates the input or a kernel works in place.
using Aliases = std::vector<std::pair<size_t, size_t>>;
Aliases mutated_inputs(const Trial& trial);
Aliases in_place_inputs(const Trial& trial);
void check_mutation(const Trial& trial);
void check_in_place(const Trial& trial);

}  // namespace ferrule::cli
