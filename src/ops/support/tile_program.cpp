#include "support/tile_program.hpp"

namespace ferrule::ops {
namespace {

constexpr int64_t kLargestTile = 512, kMostStepInputs = 8, kMostValues = 512;
/// The total size of the tile buffers, which are on the stack. A program that needs many buffers gets smaller tiles.
constexpr int64_t kBufferFloats = 16 * kMostValues;

}  // namespace

bool FusedNode::can_run(Node node) {
  const auto body = node.attr<Graph>("body");
  const std::vector<Node> nodes = body.nodes();
  const auto fits = [](Value value) {
    return !value || (kNumbersAndBool.contains(value.dtype()) && bits_of(value.dtype()) <= 32);
  };
  const auto has_tile = [&](Node inner) {
    return inner.input_count() <= kMostStepInputs && std::ranges::all_of(inner.inputs(), fits) && Tile::of(inner);
  };
  return !nodes.empty() && std::ranges::all_of(nodes, has_tile) && body.outputs()[0] == nodes.back().output() &&
         body.inputs().size() + body.constants().size() + nodes.size() + 2 < kMostValues;
}

FusedNode::FusedNode(Node node, const Ints& views)
    : body(node.attr<Graph>("body")), dims(to_ints(node.output().shape())) {
  const auto add = [&](Value inner, Value outer, int64_t view) {
    const Array constant = outer.constant();
    operands[inner.get()] = {to_ints(outer.shape()), constant ? constant.data<const void>() : nullptr, view};
  };
  for (int64_t i = 0; const Value input : body.inputs()) add(input, node.input(i), views.empty() ? i : views[i]), ++i;
  for (const Value constant : body.constants()) add(constant, constant, -1);
}

TileProgram::Source::Source(FusedNode::Operand given, DType dtype, const Ints& target)
    : operand(std::move(given)), bytes(bytes_of(dtype)) {
  const Ints& dims = operand.dims;
  const int64_t size = product(dims);
  is_whole = size == product(target);
  if (is_whole || size == 0) return;
  const auto own = std::ranges::find_if(dims, [](int64_t dim) { return dim != 1; });
  if (std::equal(own, dims.end(), target.end() - (dims.end() - own))) period = size;
  if (operand.constant == nullptr || period == 0 || period > 8 * kLargestTile) {
    nest = {target, {dims}};
    return;
  }
  const auto* first = static_cast<const std::byte*>(operand.constant);
  repeated.assign(first, first + period * bytes);
  const size_t wanted = (period + std::min(kLargestTile, product(target))) * bytes;
  for (size_t done = repeated.size(); done < wanted; done *= 2) {
    repeated.resize(std::min(2 * done, wanted));
    std::copy_n(repeated.begin(), repeated.size() - done, repeated.begin() + static_cast<ptrdiff_t>(done));
  }
}

const void* TileProgram::Source::read(Views views, int64_t position, int64_t count, std::byte* tile) const {
  if (!repeated.empty()) return period == 1 ? repeated.data() : repeated.data() + position % period * bytes;
  const auto* data = static_cast<const std::byte*>(operand.data(views));
  if (is_whole) return data + position * bytes;
  if (period > 0 && position % period + count <= period) return data + position % period * bytes;
  nest.for_each_run(position, position + count, [&](const kernels::LoopNest::Run& run) {
    std::byte* to = tile + (run.start - position) * bytes;
    if (nest.inner_stride(0) == 0) return kernels::fill(to, run.count, data + run.offsets[0] * bytes, bytes);
    std::copy_n(data + run.offsets[0] * bytes, run.count * bytes, to);
  });
  return tile;
}

TileProgram::TileProgram(const FusedNode& fused, std::span<const Node> nodes, Value in_place) : body_(fused.body) {
  std::unordered_map<const frl_value*, int64_t> ids{{nullptr, 0}}, reads;
  if (in_place) ids.emplace(in_place.get(), 1);
  int64_t buffers = 0;
  for (const Node node : nodes) {
    for (const Value input : node.inputs()) {
      ++reads[input.get()];
      if (ids.contains(input.get()) || input.producer()) continue;
      ids.emplace(input.get(), 2 + std::ssize(sources_));
      Source& source = sources_.emplace_back(fused.operands.at(input.get()), input.dtype(), fused.dims);
      if (!source.is_whole && source.repeated.empty()) source.buffer = buffers++;
    }
  }

  // A step may reuse the buffer of an earlier result if it is that result's last reader and has the same dtype.
  const int64_t first_step = 2 + std::ssize(sources_);
  for (Ints spare; const Node node : nodes) {
    Step step{Tile::of(node)};
    Ints freed_afterwards;
    for (const Value input : node.inputs()) {
      const int64_t id = step.inputs.emplace_back(ids.at(input.get()));
      if (id < first_step || --reads[input.get()] > 0) continue;
      (input.dtype() == node.output().dtype() ? spare : freed_afterwards).push_back(steps_[id - first_step].buffer);
    }
    step.buffer = spare.empty() ? buffers++ : spare.back();
    if (!spare.empty()) spare.pop_back();
    spare.insert(spare.end(), freed_afterwards.begin(), freed_afterwards.end());
    ids.emplace(node.output().get(), first_step + std::ssize(steps_));
    steps_.push_back(std::move(step));
  }
  tile_ = std::min(kLargestTile, kBufferFloats / buffers / 16 * 16);
  // One step on operands that need no buffer can take any number of elements at once.
  if (steps_.size() == 1 && std::ranges::all_of(sources_, &Source::is_whole)) tile_ = INT32_MAX;
}

void TileProgram::run(Views views, float* output, int64_t position, int64_t count) const {
  alignas(64) float buffers[kBufferFloats];
  const void* values[kMostValues];
  values[0] = nullptr;
  for (int64_t done = 0; done < count; done += tile_) {
    const int64_t size = std::min(tile_, count - done);
    const void** next = values + 1;
    *next++ = output + done;
    for (const Source& source : sources_)
      *next++ =
          source.read(views, position + done, size, reinterpret_cast<std::byte*>(buffers + source.buffer * tile_));
    for (const Step& step : steps_) {
      const void* inputs[kMostStepInputs];
      std::ranges::transform(step.inputs, inputs, [&](int64_t id) { return values[id]; });
      float* result = &step == &steps_.back() ? output + done : buffers + step.buffer * tile_;
      step.tile(inputs, result, size);
      *next++ = result;
    }
  }
}

}  // namespace ferrule::ops
