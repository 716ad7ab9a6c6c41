/// The inputs that an op is tried on.
#pragma once

#include "arrays.hpp"

namespace ferrule::cli {

struct Case {
  enum class Origin {
    example,  ///< The op has declared this case valid, so it must run. The op may reject cases of any other origin.
    schema,
    other_dtype,
    other_shape,
    resized,  ///< It gets only the checks that are likely to depend on shapes, and is reported only if it fails one.
  };

  std::string label;
  Origin origin;
  NodeDesc node;
  Arrays inputs;  ///< An omitted optional input is an empty Array.
};

/// The members of `dtypes` that inputs can be made for, the most usual first.
std::vector<DType> usual_dtypes(DTypes dtypes);

inline std::string device_of(const frl_kernel_desc& kernel) { return kernel.device != nullptr ? kernel.device : "cpu"; }

/// Returns the schema's port for an input, or null if the input is a value that a subgraph captures.
const frl_port* input_port(const frl_op_desc& op, const Case& c, size_t index);
std::string input_name(const frl_op_desc& op, const Case& c, size_t index);
std::string output_name(const frl_op_desc& op, size_t index);

Case example_case(const Context& context, const frl_op_desc& op, int64_t index, uint64_t seed);
/// Guesses cases from the schema, for an op that has no examples.
std::vector<Case> schema_cases(const Context& context, const frl_op_desc& op, uint64_t seed);
/// Makes cases from the first few nodes of the op in `model`, with the inputs they get when it runs on `inputs`.
std::vector<Case> model_cases(const Graph& model, const Arrays& inputs, const frl_op_desc& op);
/// `base` with empty and rank-0 inputs, and in other dtypes that the schema allows.
std::vector<Case> variants_of(const Context& context, const frl_op_desc& op, const Case& base);

/// `base` with its inputs of the dtypes `from` converted to `to`, as far as their ports allow that.
Case converted(const Context& context, const frl_op_desc& op, Case base, DTypes from, DType to);

}  // namespace ferrule::cli
