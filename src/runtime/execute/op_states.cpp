#include "runtime/execute/op_states.hpp"

namespace frl {

void* OpStates::get(const GraphPtr& graph, const Node& node) {
  return states_.try_emplace(node.spec.get(), graph, node, nullptr).first->second.state;
}

OpStates::Held::Held(GraphPtr graph, const Node& node, const void* source) : graph_(std::move(graph)), node_(node) {
  const frl_op_desc& op = node.spec->op->desc;
  check(op.create_state(op.user_data, to_handle<frl_node>(&node), source, &state));
}

OpStates::Held::~Held() {
  const frl_op_desc& op = node_.spec->op->desc;
  op.destroy_state(op.user_data, state);
}

}  // namespace frl
