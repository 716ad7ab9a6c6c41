#include "runtime/state/eager.hpp"

#include "runtime/plan/execution.hpp"
#include "runtime/state/cached_op.hpp"

namespace frl {
namespace {

/// A run that is part of other work, as when a constant is folded, stops when that work does.
frl_run_options joined_to_outer_work(const frl_run_options* raw) {
  frl_run_options options = read_options(raw, "the run options");
  options.struct_size = sizeof options;
  if (Stopper* outer = StopScope::current(); outer != nullptr && options.poll == nullptr) {
    options.poll = [](void* stopper) { return guard([&] { static_cast<Stopper*>(stopper)->check(); }); };
    options.poll_data = outer;
  }
  return options;
}

/// Makes the node's outputs those of the editor's graph, and runs that. `outputs` has an entry for each, even left out.
void run_alone(Editor& editor, const Node& node, const std::shared_ptr<Device>& device, const frl_run_options* options,
               std::span<frl_array* const> inputs, std::span<frl_array*> outputs) {
  std::vector<frl_array*> present;
  for (Value* output : node.outputs) {
    if (output == nullptr) continue;
    editor.add_output(concat(output->output_index), *output);
    present.push_back(outputs[output->output_index]);
  }
  const int64_t threads = Context::of(*editor.graph().environment).threads();
  const frl_run_options joined = joined_to_outer_work(options);
  make_ref<CachedOp>(&editor.graph(), device, threads)->run(&joined, inputs, present);
  auto result = present.begin();
  for (const Value* output : node.outputs) {
    if (output != nullptr) outputs[output->output_index] = *result++;
  }
}

}  // namespace

void run_op(Context& context, frl_node_desc desc, const frl_run_options* options, std::span<frl_array* const> inputs,
            std::span<frl_array*> outputs) {
  if (outputs.empty()) invalid("an op has at least one output");
  desc.output_count = std::ssize(outputs);
  // The graph's inputs have no types, so only its plan infers anything.
  Editor editor(&context);
  std::vector<Value*> values;
  std::vector<frl_array*> present;
  std::shared_ptr<Device> device;
  for (frl_array* input : inputs) {
    values.push_back(input != nullptr ? &editor.add_input({}, {}) : nullptr);
    if (input == nullptr) continue;
    present.push_back(input);
    if (const View& view = object<Array>(input, "an input").view(); !device) device = context.device_of(view);
  }
  run_alone(editor, editor.add_node(desc, NodeSpec::read(desc), std::move(values)), device, options, present, outputs);
}

std::vector<Ref<Array>> evaluate(Context& context, const Node& node) {
  // As inputs they could make the plan fold the node, by calling this again.
  Editor editor(&context);
  std::vector<Value*> constants;
  constants.reserve(node.inputs.size());
  for (const Value* input : node.inputs) {
    constants.push_back(input != nullptr ? &editor.add_constant(input->name, *input->constant) : nullptr);
  }
  std::vector<frl_array*> outputs(node.outputs.size());
  std::vector<Ref<Array>> results(outputs.size());
  run_alone(editor, editor.add_stand_in(node, std::move(constants)), nullptr, nullptr, {}, outputs);
  std::ranges::transform(outputs, results.begin(),
                         [](frl_array* made) { return Ref<Array>::adopt(from_handle<Array>(made)); });
  return results;
}

}  // namespace frl
