#include "fixture.hpp"

namespace ferrule::test {
namespace {

/// A producer's tensor over the numbers 0, 1, 2..., which counts the calls of its deleter.
struct Producer {
  explicit Producer(Ints dims, Ints steps = {}) : shape(std::move(dims)), strides(std::move(steps)) {
    for (size_t i = 0; i < std::size(data); ++i) data[i] = static_cast<float>(i);
    tensor.dl_tensor = {data,
                        {kDLCPU, 0},
                        static_cast<int32_t>(shape.size()),
                        {kDLFloat, 32, 1},
                        shape.data(),
                        strides.empty() ? nullptr : strides.data()};
  }

  Array share(const Context& context) {
    return Array::adopt(detail::get<frl_array*>(frl_array_from_dlpack, context.get(), &tensor));
  }

  alignas(64) float data[32];
  Ints shape, strides;
  int deletions = 0;
  DLManagedTensorVersioned tensor{
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = this,
      .deleter = [](DLManagedTensorVersioned* self) { ++static_cast<Producer*>(self->manager_ctx)->deletions; },
      .dl_tensor = {.device = {kDLCPU, 0}}};
};

class Arrays : public ApiTest {
 protected:
  Numbers negated(Producer& producer) { return numbers(run_op(context, {"Neg"}, {producer.share(context)})[0]); }
};

TEST_F(Arrays, DLPackWithNullStridesIsSharedAndDeletedOnce) {
  Producer producer({2, 2});
  {
    const Array array = producer.share(context);
    EXPECT_EQ(array.data(), producer.data);
    EXPECT_EQ(producer.deletions, 0);
  }
  EXPECT_EQ(producer.deletions, 1);
}

TEST_F(Arrays, AByteOffsetLeavesOnlyFourByteAlignment) {
  Producer producer({3});
  producer.tensor.dl_tensor.byte_offset = 4;
  EXPECT_THAT(negated(producer), ElementsAre(-1, -2, -3));
}

TEST_F(Arrays, StridesAreFollowed) {
  Producer transposed({2, 3}, {1, 2});
  EXPECT_THAT(negated(transposed), ElementsAre(0, -2, -4, -1, -3, -5));
  Producer backwards({3}, {-2});
  backwards.tensor.dl_tensor.byte_offset = 16;
  EXPECT_THAT(negated(backwards), ElementsAre(-4, -2, 0));
}

TEST_F(Arrays, TheStrideOfAnAxisOfOneMeansNothing) {
  Producer producer({1, 3, 1}, {999, 1, -7});
  EXPECT_EQ(producer.share(context).raw().strides, nullptr);
}

TEST_F(Arrays, AReadOnlyTensorIsNeverWritten) {
  Producer producer({2});
  producer.tensor.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  Array array = producer.share(context);
  const CachedOp op = compile(graph_of([](Value x) { return -x; }));
  EXPECT_THAT(error_of([&] { op.run_into({&array, 1}, {&array, 1}); }), HasSubstr("read-only"));
  EXPECT_THAT(numbers(op.run({array})[0]), ElementsAre(0, -1));
  EXPECT_EQ(producer.data[1], 1);
}

TEST_F(Arrays, ARefusedTensorIsDeletedToo) {
  Producer producer({2});
  producer.tensor.dl_tensor.dtype.lanes = 4;
  EXPECT_THAT(error_of([&] { producer.share(context); }), HasSubstr("4 lanes"));
  EXPECT_EQ(producer.deletions, 1);
}

TEST_F(Arrays, AnExportedTensorOutlivesItsArrayAndContext) {
  auto* tensor = detail::get<DLManagedTensorVersioned*>(frl_array_to_dlpack, vector({4, 5}).get());
  context = {};
  EXPECT_EQ(static_cast<float*>(tensor->dl_tensor.data)[1], 5);
  tensor->deleter(tensor);
}

TEST_F(Arrays, ASizeThatOverflowsIsAnError) {
  EXPECT_THAT(error_of([&] { Array::create(context, DType::float32, {INT64_MAX, 2}); }), HasSubstr("overflows"));
}

TEST_F(Arrays, TheIndicesOfASparseArrayAreChecked) {
  const auto csr = [&](const Ints& offsets, const Ints& columns) {
    return Array::compose(context, {DType::float32, {2, 3}, Kind::csr},
                          {vector({7, 8}), Array::from(context, {3}, offsets), Array::from(context, {2}, columns)});
  };
  EXPECT_THAT(numbers(run_op(context, {"ferrule::ToDense"}, {csr({0, 1, 2}, {2, 0})})[0]),
              ElementsAre(0, 0, 7, 8, 0, 0));
  EXPECT_THAT(error_of([&] { csr({0, 1, 2}, {3, 0}); }), HasSubstr("below 3"));
  EXPECT_THAT(error_of([&] { csr({0, 3, 2}, {1, 0}); }), HasSubstr("offsets must rise"));
  EXPECT_THAT(error_of([&] { csr({0, 2, 2}, {1, 0}); }), HasSubstr("increasing"));
  EXPECT_THAT(error_of([&] { run_op(context, {"Relu"}, {csr({0, 1, 2}, {2, 0})}); }), HasSubstr("ferrule::ToDense"));
}

TEST_F(Arrays, NumbersBeyondAnIntegersRangeWrapAsInCast) {
  EXPECT_THAT(numbers(Array::from_numbers(context, DType::uint8, {3}, {300, -1, 255.5})), ElementsAre(44, 255, 255));
}

TEST_F(Arrays, StringsKeepEveryByte) {
  const Strings strings{"", "naïve", std::string("a\0b", 3)};
  const Array array = Array::from_strings(context, {3}, strings);
  EXPECT_THAT(run_op(context, {"Identity"}, {array})[0].strings(), testing::ElementsAreArray(strings));
}

}  // namespace
}  // namespace ferrule::test
