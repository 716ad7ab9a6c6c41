/// Running one op, which plugins may do too.
#pragma once

#include <ferrule/cpp/editor.hpp>

namespace ferrule {
namespace detail {

/// Calls `run(inputs, outputs)` with C arrays, and adopts the outputs that were false.
template <class Run>
void run_with_arrays(std::span<const Array> inputs, std::span<Array> outputs, Run run) {
  // On the stack for usual counts, so that a warm call allocates nothing.
  frl_array* nearby[64];
  std::vector<frl_array*> far;
  if (inputs.size() + outputs.size() > std::size(nearby)) far.resize(inputs.size() + outputs.size());
  frl_array** raw_inputs = far.empty() ? nearby : far.data();
  frl_array** raw_outputs = raw_inputs + inputs.size();
  for (size_t i = 0; i < inputs.size(); ++i) raw_inputs[i] = inputs[i].get();
  for (size_t i = 0; i < outputs.size(); ++i) raw_outputs[i] = outputs[i].get();
  check(run(raw_inputs, raw_outputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) outputs[i] = Array::adopt(raw_outputs[i]);
  }
}

}  // namespace detail

/// Runs one op at once. It has one output unless `desc` says otherwise.
inline std::vector<Array> run_op(const Context& context, const NodeDesc& desc, const std::vector<Array>& inputs,
                                 frl_run_options options = {}) {
  options.struct_size = sizeof options;
  return desc.with_c([&](const frl_node_desc* raw) {
    std::vector<Array> outputs(std::max<int64_t>(raw->output_count, 1));
    detail::run_with_arrays(inputs, outputs, [&](frl_array** raw_inputs, frl_array** raw_outputs) {
      return api().op_run(context.get(), raw, &options, raw_inputs, std::ssize(inputs), raw_outputs,
                          std::ssize(outputs));
    });
    return outputs;
  });
}

}  // namespace ferrule
