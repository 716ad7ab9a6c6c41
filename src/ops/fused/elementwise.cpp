// A subgraph of elementwise nodes as one loop. Each tile goes through all of them before the next is read.
#include <unordered_map>

#include "kernels/strided.hpp"
#include "support/subgraph_op.hpp"

namespace ferrule::ops {
namespace {

class TileProgram {
 public:
  static bool can_run(Node node) {
    const auto body = node.attr<Graph>("body");
    const std::vector<Node> nodes = body.nodes();
    const auto is_float32 = [](Value value) { return !value || value.dtype() == DType::float32; };
    const auto has_tile = [&](Node inner) {
      return inner.input_count() <= kMaxInputs && std::ranges::all_of(inner.inputs(), is_float32) && Tile::of(inner);
    };
    return !nodes.empty() && std::ranges::all_of(nodes, has_tile) && body.outputs()[0] == nodes.back().output() &&
           body.inputs().size() + body.constants().size() + nodes.size() < kMaxValues;
  }

  explicit TileProgram(Prepare& prepare) : body_(prepare.attr<Graph>("body")), dims_(prepare.output_dims()) {
    for (int64_t i = 0; const Value input : body_.inputs()) add_source(input, {.input = i}, prepare.dims(i)), ++i;
    for (const Value value : body_.constants()) {
      const Array array = value.constant();
      add_source(value, {.constant = array.data<const float>()}, {array.dims().begin(), array.dims().end()});
    }
    std::unordered_map<const frl_value*, int64_t> reads;
    Ints spare;
    for (const Node node : body_.nodes()) {
      Step step{Tile::of(node)};
      for (const Value input : node.inputs()) {
        step.inputs.push_back(ids_.at(input.get()));
        const bool is_last = input && input.producer() && ++reads[input.get()] == input.info().user_count;
        if (is_last) spare.push_back(steps_[step.inputs.back() - sources_.size() - 1].buffer);
      }
      step.buffer = spare.empty() ? buffer_count_++ : spare.back();
      if (!spare.empty()) spare.pop_back();
      ids_.emplace(node.output().get(), std::ssize(ids_));
      steps_.push_back(std::move(step));
    }
    prepare.scratch<float>(prepare.threads() * buffer_count_ * kTile);
  }

  void operator()(Call& call) const {
    const auto out = call.out<float>();
    const auto size = std::ssize(out);
    call.parallel_for((size + kTile - 1) / kTile, 16, [&](int64_t begin, int64_t end, int32_t worker) {
      float* const buffers = call.scratch<float>() + worker * buffer_count_ * kTile;
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t at = tile * kTile, count = std::min(kTile, size - at);
        const void* values[kMaxValues];
        const void** next = values;
        *next++ = nullptr;
        for (const Source& source : sources_) *next++ = source.read(call, at, count, buffers, tile == begin);
        for (const Step& step : steps_) {
          const void* inputs[kMaxInputs];
          std::ranges::transform(step.inputs, inputs, [&](int64_t id) { return values[id]; });
          float* result = &step == &steps_.back() ? out.data() + at : buffers + step.buffer * kTile;
          step.tile(inputs, result, count);
          *next++ = result;
        }
      }
    });
  }

 private:
  static constexpr int64_t kTile = 512, kMaxInputs = 8, kMaxValues = 512;

  /// An input or a constant.
  struct Source {
    const float* read(const Call& call, int64_t at, int64_t count, float* buffers, bool is_first) const {
      const float* data = constant != nullptr ? constant : call.in<float>(input).data();
      if (!repeated.empty()) return repeated.data() + at % (std::ssize(repeated) - kTile);
      if (buffer < 0) return data + at;
      float* tile = buffers + buffer * kTile;
      if (is_scalar && !is_first) return tile;
      nest.for_each_run(at, at + count, [&](const kernels::LoopNest::Run& run) {
        if (nest.inner_stride(0) == 0)
          return kernels::fill(tile + run.start - at, run.count, data + run.offsets[0], sizeof(float));
        std::copy_n(data + run.offsets[0], run.count, tile + run.start - at);
      });
      return tile;
    }

    int64_t input = -1;
    const float* constant = nullptr;
    int64_t buffer = -1;  // Where it is written out, if it is broadcast.
    bool is_scalar = false;
    kernels::Broadcast nest;
    std::vector<float> repeated;  // A constant for the last axes, and a tile more of it, so that any tile lies within.
  };

  struct Step {
    Tile tile;
    Ints inputs;
    int64_t buffer = 0;
  };

  void add_source(Value value, Source source, const Ints& dims) {
    const int64_t size = product(dims);
    const auto own = std::ranges::find_if(dims, [](int64_t dim) { return dim != 1; });
    const bool is_suffix = std::equal(own, dims.end(), dims_.end() - (dims.end() - own));
    if (source.constant != nullptr && size > 1 && size < product(dims_) && size <= 8 * kTile && is_suffix) {
      for (int64_t i = 0; i < size + kTile; ++i) source.repeated.push_back(source.constant[i % size]);
    } else if (size != product(dims_)) {
      source.buffer = buffer_count_++;
      source.is_scalar = size == 1;
      source.nest = {dims_, {dims}};
    }
    sources_.push_back(std::move(source));
    ids_.emplace(value.get(), std::ssize(ids_));
  }

  Graph body_;
  Ints dims_;
  /// 0 is an input that is left out. Then come the sources, and then the steps' results.
  std::unordered_map<const frl_value*, int64_t> ids_{{nullptr, 0}};
  std::vector<Source> sources_;
  std::vector<Step> steps_;
  int64_t buffer_count_ = 0;
};

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  subgraph_op(plugin, "FusedElementwise")
      .doc("Runs a subgraph of elementwise nodes, whose inputs are its captures, over one small tile after another.")
      .kernel([](Prepare& prepare) { return TileProgram(prepare); },
              {.in_place = UINT64_MAX, .accepts = TileProgram::can_run})
      .example([](Editor& graph, uint64_t seed) {
        const GraphBuilder body(graph.context());
        const Value x = body.add_input("x", Type(DType::float32));
        const Value sum = x + body.add_input("y", Type(DType::float32));
        body.add_output(tanh(sum) * sum - x * 2 + Sample::random({1, 70}).add_to(body, seed), "z");
        graph.add_node(
            {.op = "ferrule.internal::FusedElementwise", .attrs = {{"body", body.finish()}}, .capture_count = 2},
            {Sample::random({9, 70}).add_to(graph, seed), Sample::random({9, 1}).add_to(graph, seed)});
      });
}

}  // namespace ferrule::ops
