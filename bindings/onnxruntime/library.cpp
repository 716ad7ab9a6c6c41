/// The entry point, which loads the plugins that a session's options name and registers their ops.
#include <charconv>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <ranges>

#include "custom_op.hpp"

namespace ferrule::ort {
namespace {

/// The entry `key` of a session's options, or else the environment's `variable`.
std::string setting(Ort::UnownedSessionOptions options, const char* key, const char* variable) {
  const char* fallback = std::getenv(variable);
  return options.GetConfigEntryOrDefault(key, fallback != nullptr ? fallback : "");
}

Context create_context(const std::string& threads) {
  frl_context_options options{};
  const auto [end, error] = std::from_chars(threads.data(), threads.data() + threads.size(), options.threads);
  require(threads.empty() || (error == std::errc() && *end == '\0'), "ferrule.threads is \"", threads,
          "\", not an integer");
  return Context::create(options);
}

/// `plugins` has paths or names with colons between them. One that is loaded already changes only if it was rebuilt.
void load(const Context& context, const std::string& plugins) {
  require(!plugins.empty(),
          "name the plugins in the config entry ferrule.plugins before registering the library, "
          "or in FERRULE_ORT_PLUGINS");
  for (const auto plugin : std::views::split(plugins, ':')) {
    if (!plugin.empty()) context.load_plugin({plugin.begin(), plugin.end()});
  }
}

/// The ops that a context has from loaded plugins.
class Offer {
 public:
  explicit Offer(const Context& context) : catalog_(context) {
    // ONNX Runtime makes one schema of all descriptors that share a name, so only the newest version can be offered.
    std::map<std::string, Op> newest;
    for (const frl_op_desc* schema : catalog_.ops()) {
      if (schema->plugin == std::string_view("builtin")) continue;
      const Op op{context, schema};
      Op& kept = newest.try_emplace(op.full_name(), op).first->second;
      if (kept.schema->version < schema->version) kept = op;
    }
    for (const Op& op : std::views::values(newest)) {
      Ort::CustomOpDomain& domain = domains_.try_emplace(op.schema->domain, op.schema->domain).first->second;
      for (const auto& dtypes : CustomOp::variants(*op.schema)) domain.Add(&ops_.emplace_back(op, dtypes));
    }
  }

  /// Whether the context still has the very plugins that this was made from.
  bool is_current(const Context& context) const {
    return std::ranges::equal(catalog_.plugins(), Catalog(context).plugins());
  }

  void add_to(Ort::UnownedSessionOptions options) const {
    for (const Ort::CustomOpDomain& domain : std::views::values(domains_)) options.Add(domain);
  }

 private:
  Catalog catalog_;
  std::deque<CustomOp> ops_;
  std::map<std::string, Ort::CustomOpDomain> domains_;
};

/// What the sessions with equal settings share.
struct Shared {
  Context context;
  std::deque<Offer> offers;  // One for each build of the plugins. Sessions may still use those before the last.
};

void register_ops(Ort::UnownedSessionOptions options) {
  // Never destroyed, since a session may outlive any static.
  static auto& by_settings = *new std::map<std::pair<std::string, std::string>, Shared>;
  static std::mutex mutex;

  const std::string plugins = setting(options, "ferrule.plugins", "FERRULE_ORT_PLUGINS");
  const std::string threads = setting(options, "ferrule.threads", "FERRULE_ORT_THREADS");
  const std::scoped_lock lock(mutex);
  auto& [context, offers] = by_settings[{plugins, threads}];
  if (!context) context = create_context(threads);
  load(context, plugins);
  if (offers.empty() || !offers.back().is_current(context)) offers.emplace_back(context);
  offers.back().add_to(options);
}

}  // namespace
}  // namespace ferrule::ort

extern "C" FRL_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* host) {
  using namespace ferrule;
  if (!ort::connect(*host)) {
    const std::string message = concat("Ferrule's ops need ONNX Runtime 1.", ORT_API_VERSION, " or newer");
    return host->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  return ort::status_of([&] { ort::register_ops(Ort::UnownedSessionOptions(options)); });
}
