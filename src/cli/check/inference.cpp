/// Whether what inference says at graph time is what a run then gives.
#include "check/trial.hpp"

namespace ferrule::cli {
namespace {

/// Compares inferred dims with actual ones. A dim that cannot be evaluated must at least be the same everywhere.
class DimMatcher {
 public:
  explicit DimMatcher(const Sizes& sizes) : sizes_(sizes) {}

  bool matches(const Shape& inferred, const Ints& real) {
    return std::ranges::equal(inferred, real, [&](Dim dim, int64_t size) {
      if (dim.get() == FRL_DIM_UNKNOWN) return true;
      if (const Dim value = dim.evaluate(sizes_); value.known()) return value.value() == size;
      return seen_.try_emplace(dim.get(), size).first->second == size;
    });
  }

  bool matches(const Type& inferred, const Array& real) {
    if (inferred.dtype != DType::unknown && (inferred.dtype != real.dtype() || inferred.kind != real.kind())) {
      return false;
    }
    if (!inferred.ranked) return true;
    if (!is_container(real.kind())) {
      return matches(inferred.shape, dims_of(real));
    }
    // The shape is that of the arrays inside, each of which may give its symbols other sizes.
    return std::ranges::all_of(real.parts(), [&](const Array& item) {
      return DimMatcher(sizes_).matches({item.dtype(), inferred.shape, item.kind()}, item);
    });
  }

 private:
  const Sizes& sizes_;
  std::map<frl_dim, int64_t> seen_;
};

void compare_types(const Trial& trial, const Sketch& sketch, const Form& form) {
  Strings inputs;
  for (const Value input : sketch.node.inputs()) inputs.push_back(input ? to_string(input.type()) : "_");
  const auto fail_on = [&](size_t result, const std::string& inferred, const std::string& real) {
    throw Finding(concat("with ", form.name, " (", join(inputs), "), ", trial.output_label(result), " is inferred as ",
                         inferred, ", but is ", real));
  };

  DimMatcher matcher(sketch.sizes);
  const Values results = sketch.results();
  for (size_t i = 0; i < results.size(); ++i) {
    const Array& real = trial.outputs()[i];
    if (!matcher.matches(results[i].type(), real)) fail_on(i, to_string(results[i].type()), to_string(real.type()));
    const auto elements = results[i].elements();
    if (elements && !matcher.matches(*elements, real.to_vector<int64_t>())) {
      fail_on(i, concat(*elements), concat(real.to_vector<int64_t>()));
    }
  }
}

}  // namespace

void check_inference(const Trial& trial) {
  for (const Form& form : {kConcrete, kConcreteData, kSymbolicData, kSymbolic, kUntyped}) {
    try {
      const Sketch sketch = trial.sketch(form);
      compare_types(trial, sketch, form);
      if (form.first != Known::rank) continue;
      const Program program = trial.compile(sketch, sketch.finish(sketch.results()), trial.compile_options());
      trial.expect_as_before(concat("with ", form.name), program.run(trial.inputs()));
    } catch (const Error& error) {
      throw Finding(concat("with ", form.name, ": ", error.what()));
    }
  }
}

}  // namespace ferrule::cli
