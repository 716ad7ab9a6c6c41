#include "runtime/state/state.hpp"

#include "graph/parameters.hpp"

namespace frl {
namespace {

const View& result_of(const Output& output) { return output.result ? output.result->view() : *output.target; }

/// Writes the types of the frame's inputs into `types`, reusing its memory so that a warm call need not allocate.
void read_types(const Frame& frame, std::vector<Type>& types) {
  types.resize(frame.inputs.size());
  for (size_t i = 0; i < types.size(); ++i) {
    const View& view = *frame.inputs[i];
    types[i].dtype = view.dtype;
    types[i].kind = view.kind;
    types[i].ranked = !is_container(view.kind);
    types[i].dims.assign(view.dims, view.dims + view.rank);
  }
}

}  // namespace

Ref<Array> State::duplicate(const Array& array) const {
  Context& context = *op_->program().context;
  return context.copy(array.view(), context.device_of(array.view()));
}

Ref<Array> State::on_device(const Array& array) const {
  return op_->program().context->copy(array.view(), op_->program().device);
}

std::vector<Ref<Array>> State::first_parameters() const {
  std::vector<Ref<Array>> copies;
  if (const ParameterSet* parameters = op_->parameters()) {
    const auto snapshot = parameters->snapshot();
    for (const size_t index : parameters->updated()) copies.push_back(on_device(*snapshot->values[index]));
  }
  return copies;
}

Ref<Array>* State::parameter(const std::string& name) {
  const ParameterSet* all = op_->parameters();
  const auto index = all != nullptr ? all->find(name) : std::nullopt;
  if (!index || (*all)[*index].update < 0) return nullptr;
  return &parameters_[std::ranges::lower_bound(all->updated(), *index) - all->updated().begin()];
}

State::Tie& State::tie_for(const std::string& input) {
  const auto tie =
      std::ranges::find(ties_, input, [&](const Tie& each) { return op_->graph().inputs[each.input]->name; });
  if (tie == ties_.end()) fail(FRL_ERROR_NOT_FOUND, "the state has no updated parameter or tied input ", quote(input));
  return *tie;
}

void State::check_fits(const Value& input, const Array& array) const {
  if (!conflict(input.type, Type::of(array.view()))) return;
  invalid("input ", quote(input.name), " must be ", describe(input.type, op_->graph().dims.get()), ", not ",
          describe(array.view()));
}

Ref<Array> State::get(const std::string& name) {
  const Claim claim(this);
  const Ref<Array>* held = parameter(name);
  const Array& array = held != nullptr ? **held : *tied_input(tie_for(name).input);
  return op_->program().context->copy(array.view(), nullptr);
}

void State::set(const std::string& name, const Array& array) {
  const Claim claim(this);
  if (Ref<Array>* held = parameter(name)) {
    const ParameterSet& all = *op_->parameters();
    check_replacement(all[all.index_of(name)], array);
    *held = on_device(array);
    return;
  }
  Tie& tie = tie_for(name);
  check_fits(*op_->graph().inputs[tie.input], array);
  if (tie.cache) {
    tie.cache = tie.cache->with(array.view());
  } else {
    tie.current = duplicate(array);
  }
}

void State::reserve(const std::string& input, int64_t axis, int64_t capacity) {
  const Claim claim(this);
  Tie& tie = tie_for(input);
  if (op_->program().device) fail(FRL_ERROR_UNSUPPORTED, "only a cached op on the CPU can reserve room in its state");
  const View& view = tie.value().view();
  if (axis < -view.rank || axis >= view.rank) invalid("input ", quote(input), " has no axis ", axis);
  if (capacity < 0) invalid("the capacity is negative");
  axis += axis < 0 ? view.rank : 0;
  const Type& declared = op_->graph().inputs[tie.input]->type;
  if (declared.ranked && is_number(declared.dims[axis])) {
    invalid("input ", quote(input), " is ", describe(declared, op_->graph().dims.get()),
            ", which cannot grow along axis ", axis);
  }
  tie.cache = Cache(op_->program().memory(false), view, axis, capacity);
  tie.current = nullptr;
}

void State::tie(const std::string& output, const std::string& input, const Array& initial) {
  const Claim claim(this);
  const Graph& graph = op_->graph();
  const auto from = std::ranges::find(graph.output_names, output);
  const auto to = std::ranges::find(graph.inputs, input, &Value::name);
  if (from == graph.output_names.end()) {
    fail(FRL_ERROR_NOT_FOUND, "there is no output ", quote(output), "; the outputs are: ", listed(graph.output_names));
  }
  if (to == graph.inputs.end()) fail(FRL_ERROR_NOT_FOUND, "there is no input ", quote(input));
  check_fits(**to, initial);
  Tie tie{static_cast<size_t>(std::distance(graph.output_names.begin(), from)),
          static_cast<size_t>(to - graph.inputs.begin()), duplicate(initial)};
  std::erase_if(ties_, [&](const Tie& old) { return old.input == tie.input; });
  ties_.push_back(std::move(tie));
}

void State::reset() {
  const Claim claim(this);
  std::vector<Tie> ties = ties_;
  for (Tie& tie : ties) {
    tie.current = nullptr;
    if (tie.cache) tie.cache = tie.cache->with(tie.initial->view());
  }
  parameters_ = first_parameters();
  op_states_ = OpStates();
  ties_ = std::move(ties);
}

Ref<State> State::clone() {
  const Claim claim(this);
  auto copy = make_ref<State>(*op_);
  copy->op_states_ = OpStates(op_states_);
  for (size_t i = 0; i < parameters_.size(); ++i) copy->parameters_[i] = on_device(*parameters_[i]);
  copy->ties_ = ties_;
  for (Tie& tie : copy->ties_) {
    if (tie.current) tie.current = duplicate(*tie.current);
    if (tie.cache) tie.cache = tie.cache->clone();
  }
  copy->last_types_ = last_types_;
  return copy;
}

void State::check_owner(const CachedOp& op) const {
  if (&op != op_.get()) invalid("the state belongs to another cached op");
}

const Array* State::tied_input(size_t index) const {
  const auto tie = std::ranges::find(ties_, index, &Tie::input);
  return tie == ties_.end() ? nullptr : &tie->value();
}

bool State::can_grow(std::span<frl_array* const> inputs) const {
  // An empty cache is excluded. It has nothing to copy, and every dim of the other inputs would seem to exceed its
  // length.
  const auto is_overridden_or_empty = [&](const Tie& tie) {
    return tie.cache && (inputs[tie.input] != nullptr || tie.cache->length() == 0);
  };
  return has_caches() && std::ranges::none_of(ties_, is_overridden_or_empty);
}

void State::set_growth(Frame& frame) {
  growth_.length = INT64_MAX;
  growth_.caches.assign(frame.inputs.size(), nullptr);
  for (const Tie& tie : ties_) {
    if (!tie.cache) continue;
    growth_.caches[tie.input] = &*tie.cache;
    growth_.length = std::min(growth_.length, tie.cache->length());
    frame.outputs[tie.output].for_cache = true;
  }
  read_types(frame, growth_.types);
  last_types_.resize(frame.inputs.size());
  for (size_t i = 0; i < frame.inputs.size(); ++i) {
    const Cache* cache = growth_.caches[i];
    const std::vector<Dim>& before = last_types_[i].dims;
    std::vector<Dim>& dims = growth_.types[i].dims;
    for (size_t axis = 0; axis < dims.size() && is_plain(*frame.inputs[i]); ++axis) {
      // Guess that another input's dim grows with the caches, as an attention mask's does, if it exceeds their length
      // and has changed since the last call. A wrong guess costs only time.
      const bool follows = dims[axis] > growth_.length && axis < before.size() && dims[axis] != before[axis];
      if (cache != nullptr ? std::cmp_equal(axis, cache->axis()) : follows)
        dims[axis] = Growth::above_length(dims[axis] - growth_.length);
    }
  }
  frame.growth = &growth_;
}

void State::store_tied_outputs(Frame& frame) {
  // Everything is allocated before any tie changes, so that running out of memory cannot update only some of them.
  std::vector<Cache> filled;
  std::vector<std::pair<Tie*, Ref<Array>>> replaced;
  for (Tie& tie : ties_) {
    const Output& output = frame.outputs[tie.output];
    const View& view = result_of(output);
    if (tie.cache) {
      filled.push_back(tie.cache->with(view));
    } else if (!is_plain(view)) {
      replaced.emplace_back(&tie, output.result);
    } else if (!tie.current || !same_type(tie.current->view(), view) || on_host(tie.current->view()) != on_host(view)) {
      replaced.emplace_back(&tie, Array::allocate(frame.program.memory(!on_host(view)), view.dtype, dims_of(view)));
    }
  }
  if (!filled.empty()) read_types(frame, last_types_);
  for (auto& [tie, array] : replaced) tie->current = std::move(array);
  for (const Tie& tie : ties_) {
    const View& view = result_of(frame.outputs[tie.output]);
    if (!tie.cache && is_plain(view)) frame.transfer(view, tie.current->view());
  }
  for (auto next = filled.begin(); Tie& tie : ties_) {
    if (!tie.cache) continue;
    tie.cache = std::move(*next++);
    frame.outputs[tie.output].result = nullptr;
  }
}

}  // namespace frl
