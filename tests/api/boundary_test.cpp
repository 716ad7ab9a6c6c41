#include "fixture.hpp"

namespace ferrule::test {
namespace {

using Boundary = ApiTest;

/// Options as a later release might define them.
struct NewerOptions {
  frl_context_options known{.struct_size = sizeof(NewerOptions)};
  int64_t appended = 0;
};

Context create_from(const frl_context_options* options) {
  return Context::adopt(detail::get<frl_context*>(frl_context_create, options));
}

TEST_F(Boundary, AnUnknownFieldIsAcceptedOnlyAsZero) {
  NewerOptions options;
  options.known.threads = 3;
  EXPECT_EQ(create_from(&options.known).info().threads, 3);
  options.appended = 1;
  EXPECT_THAT(error_of([&] { create_from(&options.known); }), HasSubstr("does not know"));
}

TEST_F(Boundary, AnOlderStructIsNeitherReadNorWrittenPastItsEnd) {
  const frl_context_options options{
      .struct_size = offsetof(frl_context_options, memory_limit), .threads = 3, .memory_limit = -1};
  frl_context_info info{.struct_size = offsetof(frl_context_info, memory_in_use), .memory_in_use = -7};
  check(frl_context_get_info(create_from(&options).get(), &info));
  EXPECT_EQ(info.threads, 3);
  EXPECT_EQ(info.memory_in_use, -7);
}

TEST_F(Boundary, AnUnknownFlagIsRefused) {
  const CachedOp op = compile(graph_of([](Value x) { return -x; }));
  const frl_compile_options options{.struct_size = sizeof options, .flags = 1 << 20};
  const auto visit = [](void*, const frl_placement*) -> frl_error* { return nullptr; };
  EXPECT_THAT(Error(frl_graph_place(op.graph().get(), &options, visit, nullptr)).what(), HasSubstr("flags"));
  EXPECT_THAT(error_of([&] { run(op, {1}, {.flags = 1 << 20}); }), HasSubstr("flags"));
}

TEST_F(Boundary, ANullHandleOrOneOfTheWrongTypeIsAnError) {
  frl_view view{.struct_size = sizeof view};
  EXPECT_THAT(error_of([&] { check(frl_array_get_view(nullptr, &view)); }), HasSubstr("is NULL"));
  EXPECT_THAT(error_of([&] { check(frl_array_get_view(reinterpret_cast<frl_array*>(context.get()), &view)); }),
              HasSubstr("wrong type"));
}

TEST_F(Boundary, AnErrorKeepsItsCause) {
  frl_error* raw = frl_error_create(FRL_ERROR_PLUGIN, "outer", frl_error_create(FRL_ERROR_IO, "inner", nullptr));
  const Error error(raw);
  EXPECT_STREQ(error.what(), "outer: inner");
  EXPECT_EQ(frl_error_code(frl_error_cause(raw)), FRL_ERROR_IO);
}

TEST_F(Boundary, TheAllocatorAndTheLoggerAreUsedAndThenDestroyed) {
  static struct {
    int64_t bytes = 0;
    int destroyed = 0;
    Strings lines;
  } seen;
  const frl_destroy_fn destroy = [](void*) { ++seen.destroyed; };
  const frl_logger logger{sizeof logger, [](void*, int32_t, const char* line) { seen.lines.emplace_back(line); },
                          nullptr, destroy};
  const auto allocate = [](void*, int64_t size, int64_t) {
    seen.bytes += size;
    return operator new(size, std::align_val_t{64});
  };
  const auto deallocate = [](void*, void* memory, int64_t size) {
    seen.bytes -= size;
    operator delete(memory, std::align_val_t{64});
  };
  const frl_allocator allocator{sizeof allocator, allocate, deallocate, nullptr, destroy};
  context = Context::create({.logger = &logger, .allocator = &allocator});
  {
    const Array array = vector(Numbers(10));
    EXPECT_EQ(seen.bytes, 40);
  }
  context.log(FRL_LOG_INFO, "hello");
  context = {};
  EXPECT_EQ(seen.bytes, 0);
  EXPECT_EQ(seen.destroyed, 2);
  EXPECT_THAT(seen.lines, ElementsAre("hello"));
}

TEST_F(Boundary, InferenceKeepsExpressionsThroughShapeArithmetic) {
  const Graph graph = graph_of([](Value x) {
    const Editor editor(x);
    const Value longer =
        apply("Concat", {x, x, editor.constant(Array::from(editor.context(), {4}, Numbers(4)))}, {{"axis", 0}});
    const Value half = apply("Shape", {longer}) / 2;
    return Values{longer, apply("Reshape", {longer, apply("Concat", {half, editor.ints({2})}, {{"axis", 0}})})};
  });
  EXPECT_EQ(concat(graph.outputs()[0].type()), "float32[2*n+4]");
  EXPECT_EQ(concat(graph.outputs()[1].type()), "float32[n+2,2]");
  EXPECT_EQ(concat(graph.infer({{DType::float32, {3}}}).outputs()[1].type()), "float32[5,2]");
}

TEST_F(Boundary, EveryMissingOpIsListed) {
  const Graph graph = graph_of(
      [](Value x) { return apply("b::Second", {Editor(x).add_node({.op = "a::First", .version = 3}, {x}).output()}); });
  EXPECT_THAT(error_of([&] { compile(graph); }), HasSubstr("a::First (version 3), b::Second"));
}

}  // namespace
}  // namespace ferrule::test
