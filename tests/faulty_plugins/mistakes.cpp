// Ops and passes that are named for the one mistake that each has. Those whose names start with "Sound" have none.
#define FRL_TARGET_ABI 2
#include <cmath>
#include <ferrule/plugin.hpp>
#include <numeric>

using namespace ferrule;

namespace {

constexpr DTypes kFloatsAndInt32 = DType::float32 | DType::float64 | DType::int32;

OpBuilder& unary(Plugin& plugin, std::string_view name, DTypes dtypes = DType::float32) {
  return plugin.op("mistake", std::string(name))
      .input("X", same(dtypes))
      .output("Y", same(dtypes))
      .pure()
      .infer([](Infer& infer) { infer.set_shape(0, infer.shape()); });
}

// Elementwise forms

float capped(float x, float slope) { return x < 0 ? slope * x : std::min(x, 6.0F); }

/// A leaky Relu that stops at 6.
OpBuilder& leaky(Plugin& plugin, std::string_view name) {
  return unary(plugin, name)
      .attr("slope", 0.5F)
      .kernel([](Prepare& prepare) {
        return [slope = prepare.attr<float>("slope")](Call& call) {
          std::ranges::transform(call.in<float>(), call.out<float>().begin(),
                                 [&](float x) { return capped(x, slope); });
        };
      })
      .example({Sample::random({3, 7})}, {{"slope", 0.25}});
}

void add_tile(Plugin& plugin, std::string_view name) {
  leaky(plugin, name).tile([name](Node node) {
    const float slope = name == "TileIgnoresItsAttribute" ? 0.5F : node.attr<float>("slope");
    return Tile([=](const void* const* inputs, void* output, int64_t count) {
      const auto* x = static_cast<const float*>(inputs[0]);
      auto* y = static_cast<float*>(output);
      if (name == "TileSkipsItsTail") count -= count % 7;
      if (name == "TileIsWrongInPlace") std::fill_n(y, count, 0);
      for (int64_t i = 0; i < count; ++i) {
        y[i] = name == "TileIsWrongForLargeInputs" ? std::max(x[i], slope * x[i]) : capped(x[i], slope);
        if (name == "TileDiffers") y[i] *= 1.01F;
      }
      if (name == "TileOverruns") y[count] = 0;
    });
  });
}

void add_elementwise_forms(Plugin& plugin) {
  for (const char* name : {"SoundTile", "TileDiffers", "TileIgnoresItsAttribute", "TileSkipsItsTail",
                           "TileIsWrongInPlace", "TileIsWrongForLargeInputs", "TileOverruns"}) {
    add_tile(plugin, name);
  }
  const auto running_sum = [](const float* x, float* y, int64_t count) { std::partial_sum(x, x + count, y); };
  unary(plugin, "TileIsNotElementwise")
      .kernel([=](Call& call) { running_sum(call.in<float>().data(), call.out<float>().data(), call.input().size()); })
      .tile([=](Node) {
        return Tile([=](const void* const* x, void* y, int64_t count) {
          running_sum(static_cast<const float*>(x[0]), static_cast<float*>(y), count);
        });
      })
      .example({Sample::random({12})});

  leaky(plugin, "SoundCuda").cuda("x < 0 ? slope * x : fminf(x, 6)");
  leaky(plugin, "CudaDiffers").cuda("x < 0 ? -slope * x : fminf(x, 6)");
  leaky(plugin, "CudaIsWrongForLargeInputs").cuda("max(x, slope * x)");
}

// Layouts

/// The softmax along `axis`, which a rebuilt node must move.
void add_softmax(Plugin& plugin, std::string_view name) {
  unary(plugin, name)
      .attr("axis", 1)
      .decompose([](Decomposition& d) { return d.op("Softmax", d.inputs(), {{"axis", d.attr<int64_t>("axis")}}); })
      .layout([name](const LayoutQuery&) { return LayoutOffer{1, name != "LayoutForgetsItsOutput"}; },
              [name](const LayoutChange& change) {
                const Ints axis{change.LayoutQuery::attr<int64_t>("axis")};
                return change.rebuilt(change.inputs(),
                                      {{"axis", (name == "LayoutKeepsItsAxis" ? axis : change.moved(axis))[0]}});
              })
      .example({Sample::random({2, 3, 3, 3})});
}

/// Adds each channel's index to it.
void add_channel_ramp(Plugin& plugin, std::string_view name) {
  unary(plugin, name)
      .kernel([name](Prepare& prepare) {
        const Ints dims = prepare.dims();
        require(dims.size() >= 2, "it needs channels");
        const bool last = prepare.attr<bool>("channels_last") && name != "KernelIgnoresItsLayout";
        return [channels = last ? dims.back() : dims[1],
                step = last ? 1 : product(Ints(dims.begin() + 2, dims.end()))](Call& call) {
          for (int64_t i = 0; i < call.input().size(); ++i)
            call.out<float>()[i] = call.in<float>()[i] + static_cast<float>(i / step % channels);
        };
      })
      .channels_last()
      .example({Sample::random({1, 4, 4, 4})});
}

// Quantised forms

void add_quantized_sum(Plugin& plugin, std::string_view name) {
  unary(plugin, name)
      .input("Z", DType::float32)
      .decompose([](Decomposition& d) { return d.input(0) + d.input(1); })
      .quantized([name](QuantizedForm& form) {
        const Quantized x = form.quantized_input(0), z = form.quantized_input(1), y = form.quantized_output();
        if (!x.per_tensor() || !z.per_tensor() || !y) return Value();
        const auto real = [&](const Quantized& q) {
          const double zero = name == "QuantizedForgetsItsZeroPoint" ? 0 : q.zero_point_number();
          return (cast(q.bytes, DType::float32) - zero) * (name == "QuantizedAssumesOneScale" ? x : q).scale_number();
        };
        const Value sum = real(x) + real(z);
        if (name != "QuantizedDoesNotSaturate") return y.with(y.quantize(sum)).dequantize();
        const Value codes = cast(apply("Round", {sum / y.scale_number()}) + y.zero_point_number(), DType::int32);
        return y.with(cast(codes, DType::uint8)).dequantize();
      })
      .example({Sample::random({5, 8}), Sample::random({5, 8})});
}

// Epilogues, threads and precision

void add_epilogue(Plugin& plugin, std::string_view name) {
  unary(plugin, name)
      .kernel([name](Prepare& prepare) {
        return [name, epilogue = Epilogue(prepare)](Call& call) {
          std::ranges::reverse_copy(call.in<float>(), call.out<float>().begin());
          epilogue(call, 0, call.input().size() - (name == "EpilogueMissesAnElement"));
          if (name == "EpilogueRunsTwice") epilogue(call, 0, 1);
        };
      })
      .hosts_epilogue()
      .example({Sample::random({3, 5}, 1, 3)});
}

/// Sorts each row in a buffer, with at least 64 rows to a task.
void add_row_sort(Plugin& plugin, std::string_view name) {
  unary(plugin, name)
      .kernel([name](Prepare& prepare) {
        require(prepare.dims().size() == 2, "it takes a matrix");
        const int64_t rows = prepare.dims()[0], width = prepare.dims()[1];
        prepare.scratch<float>(width * prepare.threads());
        return [=](Call& call) {
          call.parallel_for(rows, 64, [&](int64_t begin, int64_t end, int32_t worker) {
            float* buffer = call.scratch<float>() + (name == "TasksShareScratch" ? 0 : worker * width);
            const int64_t first_read = name == "TasksIgnoreWhereTheyBegin" ? 0 : begin;
            for (int64_t row = 0; row < end - begin; ++row) {
              std::copy_n(&call.in<float>()[(first_read + row) * width], width, buffer);
              std::sort(buffer, buffer + width);
              std::copy_n(buffer, width, &call.out<float>()[(begin + row) * width]);
            }
          });
        };
      })
      .example({Sample::random({3, 5})});
}

// Dtypes and the choice of a kernel

template <class T>
void square(Call& call) {
  std::ranges::transform(call.in<T>(), call.out<T>().begin(), [](T x) { return x * x; });
}

Value square_by_parts(Decomposition& d) { return d.input() * d.input(); }

void add_choices(Plugin& plugin) {
  const auto op = [&](const char* name, DTypes dtypes = DType::float32) -> OpBuilder& {
    return unary(plugin, name, dtypes).example({Sample::random({3, 4})});
  };
  const auto has_rows = [](Node node) { return node.input().rank() > 0 && node.input().shape()[0].known(); };
  op("SoundDtypes", kFloatsAndInt32).kernel<float, double, int32_t>([]<class T>(Call& call) { square<T>(call); });
  op("SoundChoice").kernel(square<float>, {.accepts = has_rows}).decompose(square_by_parts);

  op("ReadsAnotherDtype", kFloatsAndInt32).kernel(square<float>);
  op("ReadsIntegersAsFloats", DType::float32 | DType::int32).kernel([](Call& call) {
    const float* x = call.input().data<float>();  // As a kernel in C does, with no check.
    std::transform(x, x + call.input().size(), call.output().data<float>(), [](float v) { return v * v; });
  });
  op("KernelsDisagree", DType::float32 | DType::float64).kernel<float>(square<float>).kernel<double>([](Call& call) {
    std::ranges::transform(call.in<double>(), call.out<double>().begin(), [](double x) { return x * x * x; });
  });
  op("DtypeHasNoKernel", kFloatsAndInt32).kernel<float>(square<float>);
  op("DecompositionDeclinesADtype", kFloatsAndInt32).decompose([](Decomposition& d) {
    return d.input().dtype() == DType::int32 ? Value() : square_by_parts(d);
  });
  op("PrecisionWithoutHalves").kernel(square<float>).precision(Precision::narrow);

  op("KernelIsNeverReached")
      .kernel(square<float>, {.accepts = [](Node node) { return node.input().rank() == 7; }})
      .decompose(square_by_parts);
  op("KernelIsShadowed").kernel(square<float>, {.priority = 1}).kernel(square<float>);
  op("KernelMissesOpenShapes")
      .kernel(square<float>, {.flags = FRL_KERNEL_IGNORES_SIZES, .accepts = has_rows})
      .decompose(square_by_parts);

  unary(plugin, "ReadsNarrowIndicesAsWide")
      .input("shift", DType::int32 | DType::int64)
      .kernel([](Call& call) {
        const auto shift = static_cast<float>(call.in<int64_t>(1)[0]);
        std::ranges::transform(call.in<float>(), call.out<float>().begin(), [&](float x) { return x + shift; });
      })
      .example({Sample::random({4}), Sample::scalar(2, DType::int64)});
  plugin.op("mistake", "HasNoInference")
      .input("X", DType::float32)
      .output("Y", DType::float32)

      .kernel(square<float>);
}

// Rules that are right only for the example's shapes

void add_shape_rules(Plugin& plugin) {
  for (const std::string_view name : {"SoundGradient", "GradientForgetsABroadcast"}) {
    plugin.op("mistake", std::string(name))
        .elementwise<float, double>([](auto x, auto y) { return x * y; })
        .gradient([name](Gradient& g) {
          const Value dy = g.output_grad(), by_second = dy * g.input(0);
          return Values{g.unbroadcast(dy * g.input(1), g.input(0)),
                        name == "SoundGradient" ? g.unbroadcast(by_second, g.input(1)) : by_second};
        })
        .example({Sample::random({3, 3}), Sample::random({3, 3})});
  }

  const auto mean_of_rows = [](Value x, int64_t axis) {
    return apply("Expand", {apply("ReduceMean", {x, Editor(x).ints({axis})}), apply("Shape", {x})});
  };
  unary(plugin, "GradientSuitsOnlySquares")
      .decompose([=](Decomposition& d) { return mean_of_rows(d.input(), -1); })
      .gradient([](Gradient& g) {
        const Value dy = g.output_grad(), shape = g.op("Shape", {dy});
        const Value width = cast(g.op("Gather", {shape, g.integer(0)}), dy.dtype());
        return g.op("Expand", {g.op("ReduceSum", {dy, g.ints({-1})}) / width, shape});
      })
      .example({Sample::random({4, 4})});
  unary(plugin, "DecompositionSuitsOnlyMatrices")
      .kernel([](Prepare& prepare) {
        require(!prepare.dims().empty(), "it needs an axis");
        return [width = prepare.dims().back()](Call& call) {
          for (int64_t at = 0; at < call.input().size(); at += width) {
            const auto row = call.in<float>().subspan(at, width);
            std::fill_n(&call.out<float>()[at], width,
                        std::accumulate(row.begin(), row.end(), 0.0F) / static_cast<float>(width));
          }
        };
      })
      .decompose([=](Decomposition& d) { return mean_of_rows(d.input(), 1); })
      .example({Sample::random({3, 4})});
}

// Passes

void two_results(Editor& graph, uint64_t /*seed*/) {
  const Value x = graph.add_input("x", {DType::float32, {4, 5}});
  graph.add_output(sigmoid(x), "gate");
  graph.add_output(tanh(x), "signal");
}

void widen_input(Pass& pass, double factor) {
  const Value x = pass.inputs()[0];
  pass.retype_input(x, {DType::float64, x.shape()});
  pass.replace(x, cast(x, DType::float32) * factor);
}

void add_passes(Plugin& plugin) {
  const auto pass = [&](const std::string& name) -> PassBuilder& { return plugin.pass(name).example(two_results); };
  for (const std::string name : {"SoundRoots", "RootsAreSwapped"}) {
    pass(name).rewrite("Sigmoid(x), Tanh(x)", [name](Match& m) {
      const Value gate = 1 / (1 + exp(-m["x"])), signal = 2 / (1 + exp(-2 * m["x"])) - 1;
      return name == "SoundRoots" ? Values{gate, signal} : Values{signal, gate};
    });
  }
  const auto keep = [](Match& m) { return m["x"]; };
  pass("ExampleMatchesNothing").rewrite("Sigmoid(Neg(x))", keep);
  pass("PatternHasATypo").rewrite("Sigmod(x)", keep);
  pass("SoundSignature").changes_signature().run([](Pass& p) { widen_input(p, 1); });
  pass("SignatureChangeIsUndeclared").run([](Pass& p) { widen_input(p, 1); });
  pass("SignatureChangeSpoilsResults").changes_signature().run([](Pass& p) { widen_input(p, 1.1); });
}

}  // namespace

FERRULE_PLUGIN(mistakes, plugin) {
  add_elementwise_forms(plugin);
  for (const char* name : {"SoundLayout", "LayoutKeepsItsAxis", "LayoutForgetsItsOutput"}) add_softmax(plugin, name);
  for (const char* name : {"SoundChannelsLast", "KernelIgnoresItsLayout"}) add_channel_ramp(plugin, name);
  for (const char* name :
       {"SoundQuantized", "QuantizedForgetsItsZeroPoint", "QuantizedAssumesOneScale", "QuantizedDoesNotSaturate"})
    add_quantized_sum(plugin, name);
  unary(plugin, "QuantizedComputesOnBytes", DType::float32 | DType::uint8)
      .decompose(square_by_parts)
      .quantized(on_bytes)
      .example({Sample::random({5, 8})});
  for (const char* name : {"SoundEpilogue", "EpilogueMissesAnElement", "EpilogueRunsTwice"}) add_epilogue(plugin, name);
  for (const char* name : {"SoundTasks", "TasksShareScratch", "TasksIgnoreWhereTheyBegin"}) add_row_sort(plugin, name);
  add_choices(plugin);
  add_shape_rules(plugin);
  add_passes(plugin);
}
