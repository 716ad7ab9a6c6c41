/// What any device must pass. It needs no kernels: whatever the device lacks runs on the CPU.
#include <thread>

#include "device.hpp"

namespace ferrule::test {
namespace {

class Conformance : public DeviceTest {
 protected:
  Conformance() : DeviceTest(std::getenv("FERRULE_TEST_DEVICE") ? std::getenv("FERRULE_TEST_DEVICE") : SIMULATED) {}
};

/// Calls the table as the host does.
class TableConformance : public Conformance {
 protected:
  using Owned = std::shared_ptr<void>;

  Owned memory(int64_t size) const {
    return {detail::get<void*>(table.allocate, device.get(), size),
            [this, size](void* block) { table.deallocate(device.get(), block, size); }};
  }
  Owned stream() const {
    return {detail::get<void*>(table.create_stream, device.get()),
            [this](void* made) { table.destroy_stream(device.get(), made); }};
  }
  void copy(const Owned& on, int32_t direction, void* target, const void* source, int64_t size) const {
    check(table.copy(device.get(), on.get(), direction, target, source, size));
  }
  std::string read(const Owned& on, const void* source, int64_t size) const {
    std::string text(size, '?');
    copy(on, FRL_COPY_TO_HOST, text.data(), source, size);
    return text;
  }

  const Owned device{detail::get<void*>(table.open, offered.user_data, 0), table.close};
};

TEST_F(TableConformance, MemoryIsAligned) {
  for (const int64_t size : {1, 3, 64, 1000, 1 << 20}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory(size).get()) % 64, 0);
  }
}

TEST_F(TableConformance, CopiesKeepTheStreamsOrderAndTakeOffsets) {
  const Owned on = stream(), first = memory(8), second = memory(8);
  copy(on, FRL_COPY_TO_DEVICE, first.get(), "abcdefgh", 8);
  copy(on, FRL_COPY_WITHIN_DEVICE, second.get(), first.get(), 8);
  copy(on, FRL_COPY_TO_DEVICE, static_cast<char*>(first.get()) + 3, "XY", 2);
  EXPECT_EQ(read(on, first.get(), 8), "abcXYfgh");
  EXPECT_EQ(read(on, static_cast<char*>(second.get()) + 1, 4), "bcde");
}

TEST_F(TableConformance, HostMemoryIsDoneWithOnReturn) {
  const Owned on = stream(), block = memory(1 << 22);
  std::string text(1 << 22, 'a');
  copy(on, FRL_COPY_TO_DEVICE, block.get(), text.data(), std::ssize(text));
  std::ranges::fill(text, 'b');
  EXPECT_EQ(read(on, block.get(), std::ssize(text)).find('b'), std::string::npos);
}

TEST_F(TableConformance, AnEventOrdersTwoStreams) {
  const Owned writer = stream(), reader = stream(), block = memory(4);
  void* event = detail::get<void*>(table.create_event, device.get());
  copy(writer, FRL_COPY_TO_DEVICE, block.get(), "done", 4);
  check(table.record_event(device.get(), event, writer.get()));
  check(table.wait_event(device.get(), event, reader.get()));
  table.destroy_event(device.get(), event);
  EXPECT_EQ(read(reader, block.get(), 4), "done");
}

TEST_F(TableConformance, FreedMemoryStillServesTheWorkThatIsQueued) {
  const Owned on = stream(), other = stream(), target = memory(4);
  Owned source = memory(4);
  copy(on, FRL_COPY_TO_DEVICE, source.get(), "kept", 4);
  copy(on, FRL_COPY_WITHIN_DEVICE, target.get(), source.get(), 4);
  source.reset();
  copy(other, FRL_COPY_TO_DEVICE, (source = memory(4)).get(), "lost", 4);
  check(table.synchronize(device.get(), other.get()));
  EXPECT_EQ(read(on, target.get(), 4), "kept");
}

TEST_F(TableConformance, RunningOutOfMemoryIsRecoverable) {
  void* block = nullptr;
  EXPECT_EQ(Error(table.allocate(device.get(), int64_t{1} << 50, &block)).code(), FRL_ERROR_OUT_OF_MEMORY);
  EXPECT_NE(memory(64), nullptr);
}

TEST_F(Conformance, AnIndexWithNoDeviceIsAnError) {
  EXPECT_THAT(error_of([&] { vector({1}).copy(context, concat(table.name, ":999")); }), HasSubstr(table.name));
}

TEST_F(Conformance, ArraysGoThereAndBack) {
  for (const Numbers& values : {Numbers(), Numbers{1, 2, 3}, Numbers(100000, 7)}) {
    const Array array = upload(values);
    EXPECT_EQ(array.raw().device_type, table.device_type);
    EXPECT_EQ(numbers(array.copy(context, table.name)), values);
  }
}

TEST_F(Conformance, ArraysCrossDLPack) {
  auto* tensor = detail::get<DLManagedTensorVersioned*>(frl_array_to_dlpack, upload({4, 5}).get());
  EXPECT_THAT(numbers(Array::adopt(detail::get<frl_array*>(frl_array_from_dlpack, context.get(), tensor))),
              ElementsAre(4, 5));
}

Value mixed(Value x) {
  const Value y = x * x + x;
  return apply("Floor", {y / 2}) * y;
}

TEST_F(Conformance, InputsAndOutputsMayBeInEitherMemory) {
  const CachedOp op = on_device(graph_of(mixed));
  for (const Array& x : {vector({1, 2}), upload({1, 2})}) {
    for (Array y : {Array(), vector({0, 0}), upload({0, 0})}) {
      op.run_into({&x, 1}, {&y, 1});
      EXPECT_THAT(numbers(y), ElementsAre(2, 18));
    }
  }
}

/// Two outputs, so that two kernels remain even where a device fuses.
Values replayable(Value x, Value y) { return {x * y + x, x + x}; }

TEST_F(Conformance, RepeatedCallsFollowTheCallersArraysAndTheirContents) {
  const CachedOp op = on_device(graph_of(replayable));
  std::vector<Array> held;  // So that no address comes again.
  Array inputs[] = {upload({0, 0}), upload({0, 0})}, outputs[] = {upload({0, 0}), upload({0, 0})};
  for (int call = 0; call < 12; ++call) {
    const auto x = static_cast<float>(call);
    overwrite(vector({x, 1}), inputs[0]);
    if (call % 4 == 3) held.push_back(std::exchange(inputs[1], upload({0, 0})));
    if (call > 8) held.push_back(std::exchange(outputs[call % 2], upload({0, 0})));
    overwrite(vector({2, x}), inputs[1]);
    op.run_into(inputs, outputs);
    EXPECT_THAT(numbers(outputs[0]), ElementsAre(3 * x, x + 1)) << call;
    EXPECT_THAT(numbers(outputs[1]), ElementsAre(2 * x, 2)) << call;
  }
}

TEST_F(Conformance, ArraysMayBeAlignedOnlyToTheirElements) {
  const CachedOp op = on_device(graph_of(replayable));
  const Array whole = upload({0, 1, 2, 3, 4, 0, 0, 0, 0, 0});
  const auto part = [&](int64_t first) {
    constexpr int64_t kDims[] = {4};
    frl_view view = whole.raw();
    view.data = whole.data<float>() + first, view.dims = kDims;
    return Array::adopt(detail::get<frl_array*>(frl_array_wrap, context.get(), &view, nullptr, nullptr));
  };
  for (int call = 0; call < 3; ++call) {
    Array inputs[] = {part(1), part(1)}, outputs[] = {part(5), {}};
    op.run_into(inputs, outputs);
    EXPECT_THAT(numbers(whole), ElementsAre(0, 1, 2, 3, 4, 2, 6, 12, 20, 0));
  }
}

TEST_F(TableConformance, AnArrayIsHandedOverFromOneStreamToAnother) {
  const Array array = upload({1});
  void* const shared = opened_by_host();
  const auto own_stream = [&] {
    return Owned(detail::get<void*>(table.create_stream, shared),
                 [&](void* made) { table.destroy_stream(shared, made); });
  };
  const Owned producer = own_stream(), consumer = own_stream();
  float value = 2;
  check(table.copy(shared, producer.get(), FRL_COPY_TO_DEVICE, array.data(), &value, sizeof value));
  check(frl_array_hand_over(context.get(), array.get(), producer.get(), consumer.get()));
  check(frl_array_synchronize(context.get(), array.get(), consumer.get()));
  EXPECT_THAT(numbers(array), ElementsAre(2));
}

TEST_F(Conformance, AnOpThatOnlyTheCpuHasFallsBackUnlessThatIsForbidden) {
  add_plugin([](Plugin& plugin) { unary(plugin, "HostOnly").kernel(filling(3)); });
  const Graph graph = graph_of([](Value x) { return apply("test::HostOnly", {x + x}) * x; });
  EXPECT_THAT(run(on_device(graph), {1, 2}), ElementsAre(3, 6));
  EXPECT_THAT(placement(on_device(graph), {upload({1})}), Contains("HostOnly@cpu"));
  EXPECT_THAT(error_of([&] { run(compile(graph, {.device = table.name, .cpu_fallback = false}), {1}); }),
              HasSubstr("falling back to the CPU is forbidden"));
}

TEST_F(Conformance, ShapesMayDependOnData) {
  const CachedOp op = on_device(graph_of([](Value x) {
    const Value kept = apply("Compress", {x + x, x > 0});
    return kept * kept;
  }));
  EXPECT_THAT(run(op, {1, -1, 2}), ElementsAre(4, 16));
  EXPECT_THAT(run(op, {-1, -1, -1}), IsEmpty());
}

TEST_F(Conformance, BranchesRun) {
  const Graph doubled = graph_of([](Value x) { return x + x; });
  const Graph squared = graph_of([](Value x) { return x * x; });
  const CachedOp op = on_device(graph_of([&](Value x) {
    const NodeDesc choice{
        .op = "If", .attrs = {{"then_branch", doubled}, {"else_branch", squared}}, .capture_count = 1};
    return Editor(x).add_node(choice, {apply("ReduceSum", {x}) > 0, x + x}).output() + x;
  }));
  EXPECT_THAT(run(op, {3}), ElementsAre(15));
  EXPECT_THAT(run(op, {-3}), ElementsAre(33));
}

TEST_F(Conformance, TiedStateLastsBetweenCalls) {
  const CachedOp op = on_device(graph_of([](Value x, Value y) { return x + y; }));
  const State state = op.create_state();
  state.tie("out0", "y", upload({10}));
  for (const float sum : {11, 12, 13}) {
    EXPECT_THAT(numbers(op.run({vector({1}), {}}, {.state = state.get()})[0]), ElementsAre(sum));
  }
}

TEST_F(Conformance, ThreadsShareACachedOp) {
  const CachedOp op = on_device(graph_of(mixed));
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (const float x : {1, 2, 3}) {
    threads.emplace_back([&, x] {
      for (int i = 1; i < 50; ++i) ASSERT_EQ(run(op, Numbers(i, x)), Numbers(i, (x * x + x) * (x * x + x) / 2));
    });
  }
}

TEST_F(Conformance, ArraysAndOpsOutliveUnloading) {
  const CachedOp op = on_device(graph_of(mixed));
  const Array x = upload({2});
  context.unload_plugin(plugin_name);
  EXPECT_THAT(numbers(op.run({x})[0]), ElementsAre(18));
}

}  // namespace
}  // namespace ferrule::test
