#include "graph/pass_manager.hpp"

#include <ranges>

#include "core/stopper.hpp"
#include "graph/defaults.hpp"
#include "graph/parameters.hpp"
#include "graph/signature.hpp"

namespace frl {
namespace {

constexpr size_t kReportedMisses = 5;

std::string label(const PassEntry& pass) { return concat("pass ", quote(pass.desc.name)); }

std::vector<const char*> closest_misses(PassLog& log) {
  std::ranges::stable_sort(log.misses, std::greater(), [](const auto& miss) { return miss.first; });
  std::vector<const char*> result;
  for (size_t i = 0; i < std::min(log.misses.size(), kReportedMisses); ++i)
    result.push_back(log.misses[i].second.c_str());
  return result;
}

}  // namespace

PassManager::PassManager(const Graph& graph, const frl_optimize_options* options, const char* device)
    : registry_(graph.environment->registry()),
      options_(read_options(options, "the optimize options")),
      device_(device) {
  check_flags(options_.flags, FRL_OPTIMIZE_NO_DEFAULT_PASSES, "the optimize options");
  if ((options_.flags & FRL_OPTIMIZE_NO_DEFAULT_PASSES) == 0) {
    for (const auto& [name, pass] : registry_->passes) {
      const int32_t stage = pass->desc.stage;
      if (stage == FRL_STAGE_CLEAN_UP || (stage == FRL_STAGE_LOWERING && device != nullptr))
        defaults_.push_back({pass});
    }
    std::ranges::stable_sort(defaults_, {}, [](const Request& request) { return request.pass->desc.order; });
  }
  for (const char* name : list(options_.disabled_passes, options_.disabled_pass_count, "disabled_passes")) {
    const PassEntry& pass = find_named(registry_->passes, required_text(name, "a pass's name"), "pass");
    std::erase_if(defaults_, [&](const Request& request) { return request.pass == &pass; });
  }
  for (const frl_pass_request* raw : list(options_.passes, options_.pass_count, "passes")) {
    add_request(read_struct(raw, "a pass request"));
  }
  for (auto& [pass, options] : defaults_) {
    if (options.size() == 0) options = Attrs().resolve(pass->options, "option");
  }
  graph_ = with_fed_defaults(*rebind(graph), list(options_.fed_defaults, options_.fed_default_count, "fed_defaults"));
  graph_ = with_parameters(*graph_, list(options_.parameters, options_.parameter_count, "parameters"));
  graph_ = bind_captures(*with_outputs(*graph_, list(options_.outputs, options_.output_count, "outputs")));
}

void PassManager::add_request(const frl_pass_request& request) {
  const PassEntry& pass = find_named(registry_->passes, required_text(request.name, "a pass's name"), "pass");
  const auto resolve = [&] {
    return Attrs::read(request.options, request.option_count).resolve(pass.options, "option");
  };
  Attrs options = within([&] { return label(pass); }, resolve);
  const auto usual = std::ranges::find(defaults_, &pass, &Request::pass);
  if (usual != defaults_.end() && request.option_count > 0) {
    usual->options = std::move(options);
  } else {
    requested_.push_back({&pass, std::move(options)});
  }
}

void PassManager::optimize() {
  const auto is_early = [](const Request& request) {
    return (request.pass->desc.flags & FRL_PASS_BEFORE_CLEAN_UP) != 0;
  };
  const auto later = std::ranges::find_if(requested_ | std::views::reverse, is_early).base();
  for (const Request& request : std::span(requested_.begin(), later)) run(request);
  run_stage(FRL_STAGE_CLEAN_UP);
  const GraphPtr clean = graph_;
  for (const Request& request : std::span(later, requested_.end())) run(request);
  clean_up_if_changed(clean);
}

void PassManager::lower(const Target& target) {
  GraphPtr before = graph_;
  run_stage(FRL_STAGE_LOWERING, FRL_PASS_BEFORE_DECOMPOSING);
  graph_ = bind_captures(*decompose_for(*graph_, target));
  clean_up_if_changed(before);
  before = graph_;
  run_stage(FRL_STAGE_LOWERING);
  clean_up_if_changed(before);
}

void PassManager::clean_up_if_changed(const GraphPtr& before) {
  if (graph_.get() != before.get()) run_stage(FRL_STAGE_CLEAN_UP);
}

void PassManager::run_stage(int32_t stage, uint64_t timing) {
  for (const Request& request : defaults_) {
    const frl_pass_desc& pass = request.pass->desc;
    if (pass.stage == stage && (stage != FRL_STAGE_LOWERING || (pass.flags & FRL_PASS_BEFORE_DECOMPOSING) == timing))
      run(request);
  }
}

void PassManager::run(const Request& request) {
  check_for_stop();
  PassLog log{.explain = options_.observe != nullptr};
  const GraphPtr before = graph_;
  within([&] { return label(*request.pass); },
         [&] {
           graph_ = apply(request, *before, 0, log);
           if (graph_.get() != before.get()) graph_ = bind_captures(*graph_);
         });
  if (options_.observe == nullptr) return;
  before->publish();
  graph_->publish();
  const std::vector<const char*> misses = closest_misses(log);
  const frl_pass_report report{.struct_size = sizeof report,
                               .name = request.pass->desc.name,
                               .before = to_handle<frl_graph>(before.get()),
                               .after = to_handle<frl_graph>(graph_.get()),
                               .match_count = log.match_count,
                               .misses = misses.data(),
                               .miss_count = std::ssize(misses)};
  check(options_.observe(options_.user_data, &report));
}

GraphPtr PassManager::apply(const Request& request, const Graph& graph, int64_t depth, PassLog& log) {
  const frl_pass_desc& pass = request.pass->desc;
  if (depth == 0 && std::exchange(untouched_base_, nullptr).get() != &graph) untouched_ = nullptr;
  auto owner = depth == 0 && untouched_ ? std::move(untouched_) : std::make_unique<Editor>(graph);
  Editor& editor = *owner;
  if (graph.nesting > 0 && (pass.flags & (FRL_PASS_MAIN_GRAPH_ONLY | FRL_PASS_CHANGES_SIGNATURE)) == 0) {
    transform_subgraphs(editor, [&](const Graph& body) { return apply(request, body, depth + 1, log); });
  }
  editor.log = &log;
  frl_pass_call call{.struct_size = sizeof call,
                     .editor = to_handle<frl_editor>(&editor),
                     .options = request.options.data(),
                     .option_count = request.options.size(),
                     .depth = depth,
                     .device = device_};
  check(pass.run(pass.user_data, &call));
  log.match_count += call.match_count;
  if (!editor.changed()) {
    if (depth == 0) {
      untouched_ = std::move(owner);
      untouched_base_ = &graph;
    }
    return &graph;
  }

  GraphPtr result = within([] { return "it broke the graph"; }, [&] { return editor.finish(); });
  if ((pass.flags & FRL_PASS_CHANGES_SIGNATURE) == 0)
    require_same_signature(graph, *result, depth == 0 && (pass.flags & FRL_PASS_EXTENDS_SIGNATURE) != 0);
  return result;
}

}  // namespace frl
