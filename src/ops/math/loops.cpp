#include "math/loops.hpp"

namespace ferrule::ops::math {
namespace {

// The fewest elements that are worth another thread.
constexpr int64_t kGrain = 1 << 14;
constexpr int64_t kVectorGrain = 1 << 15;

constexpr int64_t kTileBytes = 2048;

Parameters parameters_of(Node node) {
  Parameters parameters{};
  size_t count = 0;
  for (const AttrView attr : node.attrs()) {
    if (attr.type() == FRL_ATTR_FLOAT) parameters.at(count++) = attr.as<double>();
  }
  return parameters;
}

int64_t element_bytes(DType dtype) { return dtype == DType::string ? sizeof(std::string_view) : bytes_of(dtype); }

kernels::Broadcast broadcast_of(const Prepare& prepare) {
  std::vector<Ints> dims(prepare.input_count());
  for (size_t i = 0; i < dims.size(); ++i) dims[i] = prepare.dims(i);
  return {prepare.output_dims(), std::vector<kernels::Broadcast::Shape>(dims.begin(), dims.end())};
}

/// Whether the inner runs are as short as, say, a pixel's colour channels. A call for each run would then cost more
/// than expanding the smaller operand. Small arrays have too few runs to repay that expansion.
bool has_many_short_runs(const kernels::Broadcast& nest) { return nest.size() > 1024 && nest.inner_size() <= 32; }

void prepare_unary(const Prepare& prepare, kernels::Unary op) {
  const auto [a, b] = parameters_of(prepare.node());
  prepare.run([loop = kernels::unary_loop(op), a = static_cast<float>(a), b = static_cast<float>(b)](Call& call) {
    run_unary(call, loop, a, b);
  });
}

void prepare_binary(const Prepare& prepare, kernels::Binary op) {
  using enum kernels::Operands;
  const kernels::Broadcast nest = broadcast_of(prepare);
  const kernels::BinaryLoop loop = kernels::binary_loop(op, nest.inner_stride(0) == 0   ? kScalarVector
                                                            : nest.inner_stride(1) == 0 ? kVectorScalar
                                                                                        : kVectorVector);
  const auto is_one_run = [&](int64_t input) { return prepare.size(input) == nest.size() || prepare.size(input) == 1; };
  if (nest.size() <= kVectorGrain && is_one_run(0) && is_one_run(1)) {
    return prepare.run([loop, count = nest.size()](Call& call) {
      const frl_call& raw = *call.get();
      loop(View(raw.inputs[0]).data<float>(), View(raw.inputs[1]).data<float>(), View(raw.outputs[0]).data<float>(),
           count);
    });
  }
  prepare.run([loop, nest](Call& call) {
    const float *x = call.in<float>(0).data(), *y = call.in<float>(1).data();
    nest.for_each_run(parallel(call), kVectorGrain, [=, out = call.out<float>().data()](const auto& run) {
      loop(x + run.offsets[0], y + run.offsets[1], out + run.start, run.count);
    });
  });
}

}  // namespace

BroadcastLoop::BroadcastLoop(const Prepare& prepare, Loop loop)
    : loop_(loop),
      parameters_(parameters_of(prepare.node())),
      nest_(broadcast_of(prepare)),
      input_count_(prepare.input_count()),
      output_bytes_(element_bytes(prepare.output_dtype())) {
  for (int64_t i = 0; i < input_count_; ++i) {
    input_bytes_.at(i) = element_bytes(prepare.dtype(i));
    repeats_ |= nest_.inner_stride(i) == 0;
  }
}

void BroadcastLoop::operator()(const Call& call) const {
  Sources sources{};
  for (int64_t i = 0; i < input_count_; ++i) sources[i] = call.input(i).data();
  (*this)(call, sources, call.output().data());
}

void BroadcastLoop::operator()(const Call& call, const Sources& sources, void* out) const {
  call.parallel_for(nest_.size(), kGrain, [&](int64_t begin, int64_t end) {
    nest_.for_each_run(begin, end, [&](const kernels::LoopNest::Run& each) { run(sources, out, each); });
  });
}

// An input that is constant along the run is expanded into a tile, so that one loop serves every kind of broadcast.
void BroadcastLoop::run(const Sources& sources, void* out, const kernels::LoopNest::Run& run) const {
  alignas(64) std::byte tiles[kMaxInputs][kTileBytes];
  const int64_t tile = repeats_ ? std::min(run.count, kTileBytes / input_bytes_[input_count_ - 1]) : run.count;
  Sources at{};
  for (int64_t done = 0; done < run.count; done += tile) {
    for (int64_t i = 0; i < input_count_; ++i) {
      const std::byte* first = static_cast<const std::byte*>(sources[i]) + run.offsets[i] * input_bytes_[i];
      if (nest_.inner_stride(i) != 0) {
        at[i] = first + done * input_bytes_[i];
      } else if (done == 0) {
        kernels::fill(tiles[i], tile, first, input_bytes_[i]);
        at[i] = tiles[i];
      }
    }
    loop_(at, static_cast<std::byte*>(out) + (run.start + done) * output_bytes_, std::min(tile, run.count - done),
          parameters_);
  }
}

Loops::Loops(std::initializer_list<std::pair<DType, Loop>> loops) {
  for (const auto& [dtype, loop] : loops) {
    dtypes_ = dtypes_ | dtype;
    loops_.at(static_cast<size_t>(dtype)) = loop;
  }
}

Loops Loops::sign_blind() const {
  using enum DType;
  return *this | Loops{{int8, at(uint8)}, {int16, at(uint16)}, {int32, at(uint32)}, {int64, at(uint64)}};
}

Loops Loops::operator|(const Loops& other) const {
  Loops both = *this;
  both.dtypes_ = dtypes_ | other.dtypes_;
  std::ranges::transform(loops_, other.loops_, both.loops_.begin(), [](Loop a, Loop b) { return a ? a : b; });
  if (!unary_) both.unary_ = other.unary_;
  if (!binary_) both.binary_ = other.binary_;
  return both;
}

void Loops::operator()(Prepare& prepare) const {
  const DType dtype = prepare.dtype();
  if (dtype == DType::float32 && unary_) return prepare_unary(prepare, *unary_);
  if (dtype == DType::float32 && binary_ && has_many_short_runs(broadcast_of(prepare)))
    return prepare.run(detail::TiledKernel(prepare, tile(prepare.node())));
  if (dtype == DType::float32 && binary_) return prepare_binary(prepare, *binary_);
  prepare.run(BroadcastLoop(prepare, at(dtype)));
}

Tile Loops::tile(Node node) const {
  using Inputs = const void* const*;
  const DType dtype = node.input().dtype();
  const int64_t arity = node.input_count();
  if (dtype == DType::string || !dtypes_.contains(dtype) || node.input(arity - 1).dtype() != dtype) return {};
  const Parameters parameters = parameters_of(node);
  if (dtype == DType::float32 && unary_) {
    return [=, loop = kernels::unary_loop(*unary_)](Inputs x, void* out, int64_t count) {
      loop(static_cast<const float*>(x[0]), static_cast<float*>(out), count, parameters[0], parameters[1]);
    };
  }
  if (dtype == DType::float32 && binary_) {
    // An operand of one element is the same all along a tile, so it is read once.
    const auto is_single = [&](int64_t input) {
      return node.input(input).constant() && node.input(input).constant().size() == 1;
    };
    using enum kernels::Operands;
    return [loop = kernels::binary_loop(*binary_, is_single(1)   ? kVectorScalar
                                                  : is_single(0) ? kScalarVector
                                                                 : kVectorVector)](Inputs x, void* out, int64_t count) {
      loop(static_cast<const float*>(x[0]), static_cast<const float*>(x[1]), static_cast<float*>(out), count);
    };
  }
  return
      [=, loop = at(dtype)](Inputs x, void* out, int64_t count) { loop({x[0], x[arity - 1]}, out, count, parameters); };
}

}  // namespace ferrule::ops::math
