#include "provider.hpp"

#include <ferrule/cpp/option_text.hpp>
#include <map>

#include "claims.hpp"

namespace ferrule::ort {
namespace {

void log_to_session(void* logger, int32_t level, const char* message) {
  const OrtLoggingLevel severity = level >= FRL_LOG_WARNING ? ORT_LOGGING_LEVEL_WARNING
                                   : level == FRL_LOG_INFO  ? ORT_LOGGING_LEVEL_INFO
                                                            : ORT_LOGGING_LEVEL_VERBOSE;
  const Ort::Status ignored(
      Ort::GetApi().Logger_LogMessage(static_cast<OrtLogger*>(logger), severity, message, "ferrule", 0, ""));
}

/// ONNX Runtime keeps a provider's options among the session's entries, as "ep.NAME.KEY".
std::map<std::string, std::string> read_options(std::string provider, Ort::ConstSessionOptions session) {
  std::ranges::transform(provider, provider.begin(), [](char c) { return 'A' <= c && c <= 'Z' ? c - 'A' + 'a' : c; });
  const std::string prefix = concat("ep.", provider, ".");
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  std::map<std::string, std::string> options;
  for (const auto& [entry, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (!entry.starts_with(prefix)) continue;
    const std::string key = entry.substr(prefix.size());
    require(key == "plugins" || key == "passes" || key == "threads", "Ferrule's provider has no option \"", key,
            "\"; it has plugins, passes and threads");
    options[key] = value;
  }
  return options;
}

}  // namespace

Provider::Provider(std::string name, Ort::ConstSessionOptions session, const OrtLogger* logger)
    : OrtEp{.ort_version_supported = ORT_API_VERSION}, name_(std::move(name)) {
  std::map<std::string, std::string> options = read_options(name_, session);
  if (options.contains("threads")) settings_.threads = parse_number<int64_t>(options["threads"], "the option threads");
  const frl_logger relay{
      .struct_size = sizeof relay, .log = log_to_session, .user_data = const_cast<OrtLogger*>(logger)};
  settings_.context = Context::create({.threads = settings_.threads, .logger = &relay});
  load_plugins(settings_.context, setting(session, "ferrule.plugins", "FERRULE_ORT_PLUGINS"));
  load_plugins(settings_.context, options["plugins"]);
  for (const std::string& request : split(options["passes"], ';'))
    settings_.passes.push_back(parse_pass(settings_.context, request));

  GetName = [](const OrtEp* self) noexcept { return static_cast<const Provider*>(self)->name_.c_str(); };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** partitions, OrtNode**) noexcept {
    return status_of([&] {
      std::vector<std::unique_ptr<Partition>> made(count);
      for (size_t i = 0; i < count; ++i)
        made[i] = std::make_unique<Partition>(static_cast<Provider*>(self)->settings_, Ort::ConstGraph(graphs[i]),
                                              Ort::ConstNode(fused[i]));
      for (size_t i = 0; i < count; ++i) partitions[i] = made[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** partitions, size_t count) noexcept {
    for (OrtNodeComputeInfo* partition : std::span(partitions, count)) delete static_cast<Partition*>(partition);
  };
  OnRunStart = [](OrtEp*, const OrtRunOptions* run) noexcept -> OrtStatus* {
    Partition::follow(run);
    return nullptr;
  };
  OnRunEnd = [](OrtEp*, const OrtRunOptions*, bool) noexcept -> OrtStatus* {
    Partition::follow(nullptr);
    return nullptr;
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) const {
  // Ferrule copies the weights, so ONNX Runtime can free its own.
  const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION, .drop_constant_initializers = true};
  for (const Nodes& group : claim_nodes(settings_.context, graph)) {
    const std::vector<const OrtNode*> nodes(group.begin(), group.end());
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &fusion));
  }
}

}  // namespace ferrule::ort
