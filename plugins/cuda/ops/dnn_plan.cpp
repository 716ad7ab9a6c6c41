#include "ops/dnn.hpp"
#include "ops/epilogue.hpp"

namespace ferrule::cuda {
namespace {

constexpr int64_t kMostDnnWorkspace = 256 << 20;
constexpr int64_t kMostConfigs = 64;

bool is_allowed(const Descriptor& config, const EngineRules& rules) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t raw = engine.get();
  config.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(&raw, 1));

  std::vector<cudnnBackendNumericalNote_t> numerics(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  for (const auto note :
       engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::span(numerics))) {
    if (note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS || note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
        note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13 ||
        (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !rules.tensor_cores)) {
      return false;
    }
  }
  std::vector<cudnnBackendBehaviorNote_t> behaviours(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  const auto noted = engine.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, std::span(behaviours));
  return rules.compiled || std::ranges::count(noted, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

void require_version(size_t since) {
  const auto dotted = [](size_t version) {
    return concat(version / 10000, ".", version / 100 % 100, ".", version % 100);
  };
  const size_t version = dnn().cudnnGetVersion.unchecked();
  require(version >= since, "version ", dotted(version), " may compute it wrongly; install ", dotted(since),
          " or later");
}

/// Finalizes a descriptor. False if cuDNN does not support what it describes.
bool is_supported(const Descriptor& descriptor) {
  const cudnnStatus_t status = dnn().cudnnBackendFinalize.unchecked(descriptor.get());
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check_status(status, "cudnnBackendFinalize");
  return true;
}

}  // namespace

std::shared_ptr<const DnnPlan> DnnPlan::find(const Prepare& prepare, const std::string& key, const EngineRules& rules,
                                             const std::function<void(DnnGraph&)>& describe) {
  Gpu& gpu = gpu_of(prepare);
  const std::scoped_lock lock(gpu.dnn_mutex);
  std::erase_if(gpu.dnn_plans, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const DnnPlan>& cached = gpu.dnn_plans[key];
  std::shared_ptr<const DnnPlan> found = cached.lock();
  try {
    if (!found) {
      require_version(rules.since);
      const auto plan = std::make_shared<DnnPlan>(gpu);
      describe(plan->graph_);
      plan->operations_.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, gpu.dnn_handle());
      plan->operations_.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                            std::span(std::as_const(plan->graph_.operations_)));
      if (!is_supported(plan->operations_)) return nullptr;
      if (!plan->choose(CUDNN_HEUR_MODE_A, rules) && !(rules.slow && plan->choose(CUDNN_HEUR_MODE_FALLBACK, rules)))
        return nullptr;
      cached = found = plan;
    }
  } catch (const Error& error) {
    // The caller has a fallback kernel, so a missing or faulty cuDNN costs only speed.
    if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
    prepare.context().log(FRL_LOG_WARNING,
                          concat("a node of ", prepare.node().op(), " cannot use cuDNN: ", error.what()));
    return nullptr;
  }
  ask_for_workspace(prepare, found->workspace_size_);
  return found;
}

/// Adopts the first configuration from cuDNN's heuristic that `rules` allow and that builds.
bool DnnPlan::choose(cudnnBackendHeurMode_t mode, const EngineRules& rules) {
  const Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations_);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!is_supported(heuristic)) return false;

  std::vector<Descriptor> configs;
  std::vector<cudnnBackendDescriptor_t> raw(kMostConfigs);
  for (auto& entry : raw) entry = configs.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  const size_t count =
      heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(raw)).size();
  return std::ranges::any_of(std::span(configs).first(count),
                             [&](Descriptor& config) { return is_allowed(config, rules) && adopt(config); });
}

bool DnnPlan::adopt(Descriptor& config) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, gpu_.dnn_handle());
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  // Building can fail in many ways, all of which only mean that the next engine is to be tried.
  if (dnn().cudnnBackendFinalize.unchecked(plan.get()) != CUDNN_STATUS_SUCCESS) return false;
  plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, std::span(&workspace_size_, 1));
  if (workspace_size_ > kMostDnnWorkspace) return false;
  config_ = std::move(config);
  plan_ = std::move(plan);
  return true;
}

DnnPlan::~DnnPlan() {
  // A plan may own the code of kernels that are still queued.
  defer(guard([&] {
    const Current current(gpu_.context);
    if (plan_) gpu_.pool.drain();
    plan_.reset();
    config_.reset();
  }));
}

void DnnPlan::run(const Call& call, std::initializer_list<const void*> arguments) const {
  std::vector<const void*> pointers(arguments);
  std::erase(pointers, nullptr);
  const Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, graph_.arguments_);
  pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::span(std::as_const(pointers)));
  pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace_of(call));
  pack.finalize();

  const std::scoped_lock lock(gpu_.dnn_mutex);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only a plan that was found is handed out.
  dnn().cudnnBackendExecute(gpu_.dnn_handle(stream_of(call)), plan_->get(), pack.get());
}

}  // namespace ferrule::cuda
