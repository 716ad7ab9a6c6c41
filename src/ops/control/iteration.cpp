#include "control/iteration.hpp"

#include <charconv>

namespace ferrule::ops {
namespace {

/// A body that fails inference is an error only if it runs, which it may never do. In that case this returns only the
/// dtypes and kinds of its outputs.
std::vector<Type> infer_body(const Infer& infer, const Graph& body, const std::vector<Type>& inputs) {
  try {
    return infer.subgraph(body, inputs);
  } catch (const Error& error) {
    if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
    std::vector<Type> declared;
    for (const Value output : body.outputs()) declared.emplace_back(output.dtype(), output.type().kind);
    return declared;
  }
}

bool same_shape(const Type& a, const Type& b) {
  return a.ranked == b.ranked && std::ranges::equal(a.shape, b.shape, {}, &Dim::get, &Dim::get);
}

/// The sizes that the body's file declares for an output, with 0 for those that it leaves open. They are in the
/// metadata, as in "float32[1,?]".
std::optional<Ints> declared_dims(const Graph& body, int64_t output) {
  const auto metadata = body.metadata();
  const auto entry = std::ranges::find(metadata, "onnx.output_type." + body.output_names()[output],
                                       [](const auto& pair) { return pair.first; });
  if (entry == metadata.end()) return std::nullopt;
  const std::string& text = entry->second;
  Ints dims;
  for (size_t at = text.find('['); at != std::string::npos && at + 2 < text.size(); at = text.find(',', at + 1)) {
    uint32_t size = 0;
    std::from_chars(&text[at + 1], &text.back(), size);
    dims.push_back(size);
  }
  return dims;
}

/// Returns the shape of a stacked output after zero iterations. A dim that inference does not know comes from the
/// item's declared shape, or else is 0.
Ints dims_of_empty_stack(const Type& stack, int64_t axis, const std::optional<Ints>& item) {
  const bool is_declared = item && (!stack.ranked || stack.shape.size() == item->size() + 1);
  Ints dims = is_declared ? *item : Ints(std::max<size_t>(stack.shape.size(), 1) - 1);
  if (!stack.ranked && !is_declared) return {0};
  axis = normalize_axis(axis, std::ssize(dims) + 1);
  dims.insert(dims.begin() + axis, 0);
  for (int64_t i = 0; i < std::ssize(stack.shape); ++i) {
    if (i != axis && stack.shape[i].known()) dims[i] = stack.shape[i].value();
  }
  return dims;
}

/// Wraps `value` in an optional, or unwraps it, so that it has the given `kind`.
Array as_kind(const Context& context, View value, Kind kind) {
  if (value.kind() == kind || held_kind(value.kind()) != held_kind(kind)) return Array::from_view(context, value);
  if (held_kind(kind) != kind) {
    return Array::compose(context, Type(value.dtype(), kind), {Array::from_view(context, value)});
  }
  require(value.part_count() == 1, "a carried value is an empty optional, but the body makes it a ", kind, " value");
  return value.part(0);
}

/// Moves the first axis of `stack` to `axis`, and may reverse it.
Array arrange(const Context& context, const Array& stack, Traversal way) {
  const frl_view items = stack.raw();
  const int64_t axis = normalize_axis(way.axis, items.rank);
  const bool reversed = way.reversed;
  if (axis == 0 && !reversed) return stack;
  Ints dims = dims_of(&items);
  std::rotate(dims.begin(), dims.begin() + 1, dims.begin() + axis + 1);
  const int64_t length = dims[axis];
  const int64_t outer = items.element_count == 0 ? 0 : product(std::span(dims).first(axis));
  const int64_t inner = product(std::span(dims).subspan(axis + 1));
  Collector arranged(context, stack.dtype(), items.element_count);
  for (int64_t block = 0; block < outer; ++block) {
    for (int64_t i = 0; i < length; ++i) {
      arranged.append(&items, ((reversed ? length - 1 - i : i) * outer + block) * inner, inner);
    }
  }
  return arranged.finish(dims);
}

}  // namespace

std::vector<Type> infer_iterations(const Infer& infer, const BodyLayout& layout, std::vector<Type> inputs) {
  const auto body = infer.attr<Graph>("body");
  const frl_graph_info info = body.info();
  const int64_t input_count = std::ssize(inputs) + infer.node().info().capture_count;
  const int64_t output_count = layout.first_output + infer.output_count();
  require(info.input_count == input_count && info.output_count == output_count, "the body must have ", input_count,
          " inputs and ", output_count, " outputs, not ", info.input_count, " and ", info.output_count);
  require(layout.carried <= infer.output_count(), layout.carried, " carried values need as many outputs, not ",
          infer.output_count());

  // Each round but the last makes a dim or a rank unknown, so the loop reaches a fixed point.
  for (bool first = true;; first = false) {
    std::vector<Type> results = infer_body(infer, body, inputs);
    results.erase(results.begin(), results.begin() + layout.first_output);
    bool settled = true;
    for (int64_t i = 0; i < layout.carried; ++i) {
      Type& input = inputs[layout.first_input + i];
      results[i] = either(input, results[i]);
      settled = settled && same_shape(input, results[i]) && (!first || input.kind == results[i].kind);
      input = results[i];
    }
    if (!settled) continue;
    for (const Type& item : std::span(results).subspan(layout.carried)) {
      require(item.kind == Kind::dense, "only dense arrays can be stacked, not ", item);
    }
    return results;
  }
}

Body::Body(const Prepare& prepare, const BodyLayout& layout, const std::vector<Traversal>& ways)
    : BodyLayout(layout), subgraph(prepare.subgraph(prepare.attr<Graph>("body"))), outputs(first_output) {
  for (int64_t i = 0; i < prepare.output_count(); ++i) {
    Type type = prepare.has_output(i) ? prepare.node().output(i).type() : Type();
    Output& output = outputs.emplace_back(Output{.dtype = type.dtype, .kind = type.kind});
    const int64_t stack = i - carried;
    if (stack >= 0 && stack < std::ssize(ways)) output.way = ways[stack];
    if (stack >= 0) {
      const auto item = declared_dims(prepare.attr<Graph>("body"), first_output + i);
      output.dims_if_empty = dims_of_empty_stack(type, output.way.axis, item);
    }
    if (!type.ranked) continue;
    if (stack >= 0) {
      output.placed = kWholeBytes.contains(type.dtype) && known(type.shape);
      output.way.axis = normalize_axis(output.way.axis, std::ssize(type.shape));
      type.shape[output.way.axis] = 0;
    }
    output.steady = type.kind == Kind::dense && type.dtype != DType::string && known(type.shape);
  }
  // Body outputs that the node does not expose, such as Loop's condition, keep their shapes if the carried values do.
  const bool steady = std::ranges::all_of(std::span(outputs).subspan(first_output, carried), &Output::steady);
  for (Output& hidden : std::span(outputs).first(first_output)) hidden.steady = steady;
}

Iterations::Iterations(const Body& body)
    : body_(body), outputs_(body.outputs.size()), stacks_(outputs_.size() - body.first_output) {
  for (std::vector<Held>& bank : banks_) bank.resize(outputs_.size());
}

void Iterations::begin(const Call& call) {
  call_ = &call;
  count_ = 0;
  inputs_.assign(call.get()->inputs, call.get()->inputs + call.input_count());
  inputs_.resize(std::max(call.input_count(), body_.first_input));
  own_inputs_.resize(inputs_.size());
}

void Iterations::set_input(int64_t index, const frl_view& view, Array owner) {
  own_inputs_[index] = {std::move(owner), view};
  own_inputs_[index].view.struct_size = sizeof view;  // A newer host's view is longer than this copy of it.
  inputs_[index] = &own_inputs_[index].view;
}

void Iterations::step() {
  call_->check_cancelled();
  std::vector<Held>& bank = banks_[count_ % 2];
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!body_.outputs[i].steady) bank[i] = {};
    outputs_[i] = bank[i].array.get();
  }
  check(api().call_subgraph(call_->get(), body_.subgraph, inputs_.data(), std::ssize(inputs_), outputs_.data(),
                            std::ssize(outputs_)));
  // Every new array has an owner before anything can fail.
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (bank[i].array) outputs_[i] = nullptr;
    if (outputs_[i] != nullptr) bank[i].array = Array::adopt(outputs_[i]);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i] == nullptr) continue;
    // An array that the body returns may be shared, so it is copied before later iterations reuse it as a buffer.
    if (body_.outputs[i].steady) bank[i].array = bank[i].array.copy(call_->context());
    bank[i].view = bank[i].array.raw();
  }
  ++count_;

  for (int64_t i = 0; i < body_.carried; ++i) set_input(body_.first_input + i, result(body_.first_output + i).get());
  for (int64_t i = body_.carried; i < call_->output_count(); ++i) {
    if (call_->output(i)) keep(i, result(body_.first_output + i));
  }
}

void Iterations::keep(int64_t output, View item) {
  require(item.kind() == Kind::dense, "only dense arrays can be stacked, not a ", item.kind(), " value");
  if (const Body::Output& plan = body_.outputs[body_.first_output + output]; plan.placed) {
    const View whole = call_->output(output);
    require(item.dtype() == whole.dtype() && count_ <= whole.dim(plan.way.axis) &&
                item.size() * whole.dim(plan.way.axis) == whole.size(),
            "item ", count_ - 1, ", ", item.dtype(), item.dims(), ", does not fit the scan output ", whole.dtype(),
            whole.dims());
    return for_each_run(whole, plan.way, count_ - 1, [&](int64_t to, int64_t from, int64_t bytes) {
      std::copy_n(item.data<std::byte>() + from, bytes, whole.data<std::byte>() + to);
    });
  }
  std::optional<Stack>& stack = stacks_[output];
  if (!stack) stack.emplace(dims_of(item), item.dtype(), Collector(call_->context(), item.dtype()));
  if (item.dtype() != stack->dtype || !std::ranges::equal(item.dims(), stack->item_dims)) {
    fail("scan output ", output - body_.carried, " changes from ", stack->dtype, stack->item_dims, " to ", item.dtype(),
         item.dims());
  }
  stack->items.append(item, 0, item.size());
}

Array Iterations::take_stack(int64_t output) {
  const Body::Output& plan = body_.outputs[body_.first_output + output];
  std::optional<Stack> stack = std::exchange(stacks_[output], std::nullopt);
  if (!stack) {
    require(plan.dtype != DType::unknown, "the body never ran, and the dtype of scan output ", output - body_.carried,
            " is not known");
    return Collector(call_->context(), plan.dtype).finish(plan.dims_if_empty);
  }
  stack->item_dims.insert(stack->item_dims.begin(), count_);
  return arrange(call_->context(), stack->items.finish(stack->item_dims), plan.way);
}

void Iterations::finish() {
  for (int64_t i = 0; i < call_->output_count(); ++i) {
    const int64_t index = body_.first_output + i;
    const Body::Output& plan = body_.outputs[index];
    if (!call_->output(i)) continue;
    if (plan.placed) {
      require(count_ == call_->output(i).dim(plan.way.axis), "the loop ended after ", count_, " iterations");
    } else if (i >= body_.carried) {
      call_->set_output(i, take_stack(i));
    } else {
      call_->set_output(i, count_ > 0 ? banks_[(count_ + 1) % 2][index].array
                                      : as_kind(call_->context(), inputs_[body_.first_input + i], plan.kind));
    }
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!body_.outputs[i].steady) banks_[0][i] = banks_[1][i] = {};
  }
  std::ranges::fill(own_inputs_, Held());
}

std::unique_ptr<Iterations> Iterator::take() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || idle_.empty()) return std::make_unique<Iterations>(body_);
  std::unique_ptr<Iterations> iterations = std::move(idle_.back());
  idle_.pop_back();
  return iterations;
}

}  // namespace ferrule::ops
