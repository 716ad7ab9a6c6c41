#include "partition.hpp"

#include "import.hpp"
#include "platform/system.hpp"
#include "session_probes.hpp"

namespace ferrule::ort {
namespace {

thread_local const OrtRunOptions* current_run_options = nullptr;

frl_error* poll_terminate_flag(void* /*poll_data*/) {
  if (current_run_options == nullptr || !is_terminated(current_run_options)) return nullptr;
  return api().error_create(FRL_ERROR_CANCELLED, "Exiting due to terminate flag being set to true.", nullptr);
}

std::vector<size_t> slots_of(const Strings& names, const ValueInfos& values) {
  std::vector<size_t> slots;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(values, name, &Ort::ConstValueInfo::GetName);
    require(found != values.end(), "ONNX Runtime has not given the fused node the value \"", name, "\"");
    slots.push_back(found - values.begin());
  }
  return slots;
}

Graph after_passes(const Settings& settings, const Graph& graph) {
  if (settings.passes.empty()) return graph;
  const auto report = [&](const frl_pass_report& pass) {
    if (std::ranges::count(settings.passes, pass.name, &PassRequest::name) > 0)
      settings.context.log(FRL_LOG_INFO, concat("pass ", pass.name, ": ", pass.match_count, " matches"));
  };
  return optimize(graph, {.passes = settings.passes, .observe = report});
}

std::string_view bytes_in(const Array& array) {
  return {array.data<const char>(), static_cast<size_t>(array.byte_size())};
}

}  // namespace

Partition::Variant::Variant(const Settings& settings, const Graph& graph, Ort::ConstNode fused)
    : graph_(after_passes(settings, graph)),
      slots_{slots_of(graph_.input_names(), fused.GetInputs()), slots_of(graph_.output_names(), fused.GetOutputs())},
      threads_(settings.threads) {}

void Partition::Variant::run(Ort::KernelContext call) {
  if (!is_compiled_.load(std::memory_order_acquire)) {
    const std::scoped_lock lock(mutex_);
    if (!kernel_) {
      const int64_t threads = threads_ > 0 ? threads_ : count_threads(call, graph_.context().info().threads);
      graph_.context().log(FRL_LOG_INFO,
                           concat("compiling ", graph_.nodes().size(), " nodes for ", threads, " threads"));
      kernel_ = std::make_unique<Kernel>(graph_, slots_, CompileOptions{.threads = threads});
      graph_ = {};  // So that weights can be freed once they are packed.
      // Otherwise the process would keep the memory of the weights that ONNX Runtime has freed.
      platform::release_free_memory();
      is_compiled_.store(true, std::memory_order_release);
    }
  }
  kernel_->run(call, {.poll = poll_terminate_flag});
}

Partition::Partition(const Settings& settings, Ort::ConstGraph part, Ort::ConstNode fused)
    : OrtNodeComputeInfo{.ort_version_supported = ORT_API_VERSION}, context_(settings.context) {
  const Graph graph = import_nodes(context_, part, part.GetNodes(), fused.GetOutputs(), Weights::copy);
  const Strings inputs = graph.input_names();
  std::map<std::string, Array> constants;
  for (const Ort::ConstValueInfo& initializer : part.GetInitializers()) {
    const std::string name = initializer.GetName();
    if (initializer.IsConstantInitializer() || std::ranges::count(inputs, name) == 0) continue;
    Ort::ConstValue tensor;
    Ort::ThrowOnError(initializer.GetInitializer(tensor));
    const Array array = borrow(context_, tensor);
    if (array.dtype() == DType::string) continue;
    defaults_.push_back({slots_of({name}, fused.GetInputs())[0], constants[name] = array.copy(context_)});
  }
  usual_ = std::make_unique<Variant>(settings, constants.empty() ? graph : with_constants(graph, constants), fused);
  if (!constants.empty()) overridden_ = std::make_unique<Variant>(settings, graph, fused);

  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* raw, void*, OrtKernelContext* raw_call) {
    return status_of([&] {
      auto& self = *static_cast<Partition*>(raw);
      const Ort::KernelContext call(raw_call);
      (self.has_its_defaults(call) ? self.usual_ : self.overridden_)->run(call);
    });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
}

void Partition::follow(const OrtRunOptions* options) { current_run_options = options; }

bool Partition::has_its_defaults(Ort::KernelContext call) const {
  return std::ranges::all_of(defaults_, [&](const Default& entry) {
    const Array given = borrow(context_, call.GetInput(entry.slot));
    return std::ranges::equal(given.dims(), entry.array.dims()) && bytes_in(given) == bytes_in(entry.array);
  });
}

}  // namespace ferrule::ort
