// MatMulNBits, a matrix product that reads low-bit quantised weights as the model stores them.
#include "codes.hpp"
#include "kernels/block_product.hpp"

namespace ferrule::contrib::nbits {
namespace {

enum Input { kA, kCodes, kScales, kZeroPoints, kGroups, kBias };

kernels::BlockMatrix matrix_of(Node node) {
  return {node.attr<int64_t>("K"), node.attr<int64_t>("N"), node.attr<int64_t>("bits"),
          node.attr<int64_t>("block_size")};
}

void infer_product(Infer& infer) {
  check_blocks(infer.node());
  require_supported(infer.attr<int64_t>("weight_prepacked") == 0, "a weight that is prepacked for a GPU");
  const kernels::BlockMatrix b = matrix_of(infer.node());
  require(b.k > 0 && b.n > 0 && std::max(b.k, b.n) < int64_t{1} << 31, "K and N cannot be ", b.k, " and ", b.n);
  Shape shape = infer.shape();
  require(!shape.empty() && !conflict(shape.back(), b.k), "inner dimensions differ: ", shape, " x ", Ints{b.k, b.n});
  const auto expect = [&](Input input, const char* name, int64_t per_column) {
    if (!infer.has_input(input)) return;
    require(!conflict(product(infer.shape(input)), Dim(b.n) * per_column), name, " must have ", per_column,
            " elements for each of ", b.n, " columns, but is ", infer.shape(input));
  };
  expect(kCodes, "B", row_bytes(b.blocks() * b.block, b.bits));
  expect(kScales, "scales", b.blocks());
  const bool packed = infer.has_input(kZeroPoints) && infer.dtype(kZeroPoints) == DType::uint8;
  expect(kZeroPoints, "zero_points", packed ? row_bytes(b.blocks(), b.bits) : b.blocks());
  expect(kBias, "bias", 1);
  if (infer.has_input(kGroups)) {
    const Dim count = product(infer.shape(kGroups));
    require(!conflict(max(count, b.k), count), "g_idx must have a block for each of ", b.k, " rows, but is ",
            infer.shape(kGroups));
  }
  shape.back() = b.n;
  infer.set_shape(0, shape);
}

/// An input in the form that the product reads. If it needs converting, that is done once for a constant.
template <class T>
class Converted {
 public:
  using Convert = std::function<void(const void* from, T* to)>;

  Converted() = default;
  /// If `convert` is empty, the input is read unchanged.
  Converted(const Prepare& prepare, ScratchPlan& scratch, Input input, int64_t count, Convert convert) : input_(input) {
    if (!convert) return;
    if (const Array constant = prepare.constant(input)) {
      packed_ = prepare.pack<T>({input}, 0, count, [&](T* to) { convert(constant.data(), to); });
    } else {
      offset_ = scratch.take<T>(count);
      convert_ = std::move(convert);
    }
  }

  const T* operator()(const Call& call) const {
    if (packed_ != nullptr || input_ < 0) return packed_;
    if (!convert_) return call.in<T>(input_).data();
    convert_(call.input(input_).data(), scratch_at<T>(call, offset_));
    return scratch_at<T>(call, offset_);
  }

 private:
  int64_t input_ = -1, offset_ = 0;
  const T* packed_ = nullptr;
  Convert convert_;
};

Converted<float> as_floats(const Prepare& prepare, ScratchPlan& scratch, Input input) {
  if (!prepare.has_input(input) || prepare.dtype(input) == DType::uint8) return {};
  const int64_t count = prepare.size(input);
  const auto widen = [count](const void* from, float* to) { convert(static_cast<const Float16*>(from), to, count); };
  return {prepare, scratch, input, count, prepare.dtype(input) == DType::float16 ? widen : Converted<float>::Convert()};
}

Converted<uint8_t> whole_zero_points(const Prepare& prepare, ScratchPlan& scratch, const kernels::BlockMatrix& b) {
  if (!prepare.has_input(kZeroPoints) || prepare.dtype(kZeroPoints) != DType::uint8) return {};
  const auto unpack = [b, blocks = b.blocks()](const void* from, uint8_t* to) {
    const auto* row = static_cast<const uint8_t*>(from);
    for (int64_t column = 0; column < b.n; ++column, row += row_bytes(blocks, b.bits)) {
      for (int64_t block = 0; block < blocks; ++block) *to++ = code_at(row, b.bits, block);
    }
  };
  return {prepare, scratch, kZeroPoints, b.n * b.blocks(), unpack};
}

/// Lets the kernel library run the epilogue on each block of results, from tasks that must not throw.
class EpilogueAsFinisher {
 public:
  EpilogueAsFinisher(const Epilogue& epilogue, const Call& call) : epilogue_(epilogue), call_(call) {}

  const kernels::Finisher* get() const { return epilogue_ ? &finisher_ : nullptr; }
  void check_tiles() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  static void apply(void* raw, int64_t position, kernels::ResultBlock block) {
    auto& self = *static_cast<EpilogueAsFinisher*>(raw);
    try {
      self.epilogue_(self.call_, position, block.rows, block.columns, block.stride);
    } catch (...) {
      if (!self.has_failed_.test_and_set()) self.error_ = std::current_exception();
    }
  }

  const Epilogue& epilogue_;
  const Call& call_;
  kernels::Finisher finisher_{apply, this, call_.output().data<const float>()};
  std::atomic_flag has_failed_;
  std::exception_ptr error_;
};

auto prepare_product(Prepare& prepare) {
  const kernels::BlockMatrix b = matrix_of(prepare.node());
  const kernels::BlockProduct plan{
      .m = prepare.size() / b.k, .b = b, .may_round = prepare.attr<int64_t>("accuracy_level") == 4};
  prepare.multiply_adds(static_cast<double>(prepare.size()) * b.n);
  const bool half = prepare.dtype() == DType::float16;
  ScratchPlan scratch(prepare);
  const int64_t own = scratch.take(plan.scratch_size()), wide = scratch.take<float>(half ? plan.m * b.n : 0);
  return [=, a = as_floats(prepare, scratch, kA), scales = as_floats(prepare, scratch, kScales),
          bias = as_floats(prepare, scratch, kBias), real_zero_points = as_floats(prepare, scratch, kZeroPoints),
          zero_points = whole_zero_points(prepare, scratch, b), epilogue = Epilogue(prepare)](Call& call) {
    EpilogueAsFinisher finisher(epilogue, call);
    kernels::BlockProduct product = plan;
    product.a = a(call);
    product.b.codes = call.in<uint8_t>(kCodes).data();
    product.b.scales = scales(call);
    product.b.zero_points = zero_points(call);
    product.b.real_zero_points = real_zero_points(call);
    product.bias = bias(call);
    product.c = half ? scratch_at<float>(call, wide) : call.out<float>().data();
    product.finisher = finisher.get();
    product.run(call.scratch() + own, threads_of(call));
    finisher.check_tiles();
    if (half) kernels::convert(product.c, call.out<Float16>().data(), call.output().size());
  };
}

/// With g_idx, the rows of a block are not adjacent, which the kernel cannot handle. The weights are dequantised.
Values decompose_with_groups(Decomposition& d) {
  if (!d.input(kGroups)) return {};
  const kernels::BlockMatrix b = matrix_of(d.node());
  const auto by_column = [&](Input input) { return d.op("Reshape", {d.input(input), d.ints({b.n, -1})}); };
  const auto unpacked = [&](Input input, int64_t count) {
    return d.op("Unpack", {by_column(input), d.integer(count)}, {d.attr("bits")});
  };
  const auto first_rows = [&](Value x) { return d.op("Slice", {x, d.ints({0}), d.ints({b.k}), d.ints({-1})}); };
  const Value groups = from_the_start(first_rows(d.op("Reshape", {d.input(kGroups), d.ints({-1})})));
  const auto by_row = [&](Value blocks) {
    return d.op("Gather", {cast(blocks, DType::float32), groups}, {{"axis", 1}});
  };

  const Value given = d.input(kZeroPoints);
  const Value zero_points =
      !given ? d.scalar(1 << (b.bits - 1), DType::float32)
             : by_row(given.dtype() == DType::uint8 ? unpacked(kZeroPoints, b.blocks()) : by_column(kZeroPoints));
  const Value weights = (cast(first_rows(unpacked(kCodes, b.blocks() * b.block)), DType::float32) - zero_points) *
                        by_row(by_column(kScales));
  const Value y = d.op("MatMul", {widened(d.input(kA)), permuted(weights, {1, 0})});
  return {cast(plus(y, widened(d.input(kBias))), d.input(kA).dtype())};
}

bool has_no_groups(Node node) { return !node.input(kGroups); }

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const auto bytes = [](Ints dims) { return S::random(std::move(dims), 0, 255, DType::uint8); };
  microsoft_op(plugin, "MatMulNBits")
      .doc("A times a matrix [K,N] of 2-, 4- or 8-bit codes, with a scale and a zero point for each block of a column.")
      .input("A", kSingleOrHalf)
      .input("B", DType::uint8)
      .input("scales", kSingleOrHalf)
      .optional_input("zero_points", kSingleOrHalf.dtypes | DType::uint8)
      .optional_input("g_idx", DType::int32)
      .optional_input("bias", kSingleOrHalf)
      .output("Y", kSingleOrHalf)
      .required_attr<int64_t>("K")
      .required_attr<int64_t>("N")
      .attr("bits", 4)
      .required_attr<int64_t>("block_size")
      .attr("accuracy_level", 0, "4 lets each block of A be rounded to 8 bits. Otherwise the product is in float32.")
      .attr("weight_prepacked", 0, "Must be 0.")
      .infer(infer_product)
      .kernel(prepare_product, {.flags = FRL_KERNEL_IGNORES_SIZES, .accepts = has_no_groups})
      .decompose(decompose_with_groups)
      .hosts_epilogue(has_no_groups)
      .example(
          {S::random({2, 3, 40}), bytes({5, 3, 8}), S::random({5, 3}, 0.1, 0.2), bytes({5, 2}), {}, S::random({5})},
          {{"K", 40}, {"N", 5}, {"block_size", 16}});
}

}  // namespace ferrule::contrib::nbits
