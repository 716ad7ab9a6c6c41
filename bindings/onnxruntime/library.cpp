/// The entry point, which loads the plugins that a session's options name and registers their ops.
#include <deque>
#include <ferrule/cpp/option_text.hpp>
#include <mutex>
#include <ranges>

#include "custom_op.hpp"

namespace ferrule::ort {
namespace {

Context create_context(const std::string& threads) {
  return Context::create({.threads = threads.empty() ? 0 : parse_number<int64_t>(threads, "ferrule.threads")});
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

  const std::string plugins = setting(Ort::ConstSessionOptions(options), "ferrule.plugins", "FERRULE_ORT_PLUGINS");
  const std::string threads = setting(Ort::ConstSessionOptions(options), "ferrule.threads", "FERRULE_ORT_THREADS");
  require(!plugins.empty(),
          "name the plugins in the config entry ferrule.plugins before registering the library, "
          "or in FERRULE_ORT_PLUGINS");
  const std::scoped_lock lock(mutex);
  auto& [context, offers] = by_settings[{plugins, threads}];
  if (!context) context = create_context(threads);
  load_plugins(context, plugins);  // One that is loaded already changes only if it was rebuilt.
  if (offers.empty() || !offers.back().is_current(context)) offers.emplace_back(context);
  offers.back().add_to(options);
}

}  // namespace
}  // namespace ferrule::ort

extern "C" FRL_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* host) {
  using namespace ferrule;
  if (OrtStatus* too_old = ort::connect(*host)) return too_old;
  return ort::status_of([&] { ort::register_ops(Ort::UnownedSessionOptions(options)); });
}
