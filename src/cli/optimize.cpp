/// `ferrule optimize`.
#include <set>

#include "listing.hpp"
#include "outputs.hpp"
#include "picture.hpp"

namespace ferrule::cli {
namespace {

/// The options that `settings` give to the format that writes `path`.
FileOptions parse_file_options(const Context& context, const std::string& path, const Strings& settings) {
  if (settings.empty()) return {};
  const Catalog catalog(context);
  for (const frl_format_desc* format : catalog.formats()) {
    const auto fits = [&](const char* suffix) { return path.ends_with(suffix); };
    if (format->write == nullptr || std::none_of(format->suffixes, format->suffixes + format->suffix_count, fits)) {
      continue;
    }
    FileOptions options{format->name};
    for (const std::string& setting : settings) {
      options.options.push_back(
          parse_option(context, setting, {format->options, format->option_count}, "format " + options.format));
    }
    return options;
  }
  fail("no format writes a file with the suffix of ", path);
}

/// Prints the lines that `others` lacks. In SSA form a line fully describes its node, so order can be ignored.
void print_lines_not_in(const Strings& lines, const Strings& others, const std::string& mark) {
  std::multiset<std::string> unmatched(others.begin(), others.end());
  for (const std::string& line : lines) {
    if (!unmatched.extract(line)) print(mark + line);
  }
}

void print_report(const frl_pass_report& report, const OptimizeArgs& args) {
  print(concat(report.name, ": ", counted(report.match_count, "match")));
  if (args.explain) {
    for (const char* miss : std::span(report.misses, report.miss_count)) print(concat("  missed: ", miss));
  }
  if (args.diff) {
    const Strings before = list_graph(Graph::share(report.before));
    const Strings after = list_graph(Graph::share(report.after));
    print_lines_not_in(before, after, "- ");
    print_lines_not_in(after, before, "+ ");
  }
  if (std::ranges::find(args.dump_after, report.name) != args.dump_after.end()) {
    for (const std::string& line : list_graph(Graph::share(report.after))) print("  " + line);
  }
}

/// Returns an excerpt that marks the nodes of `graph` that `other` lacks, or the first few if there are many.
Excerpt nodes_not_in(const Graph& graph, const Graph& other, const std::string& title, const char* colour) {
  // Nodes are compared without their types, or one changed type would mark every node downstream.
  const auto line_of = [&](Node node) {
    const std::string line = spell_node(graph.context(), node);
    return line.substr(0, line.rfind(") : "));
  };
  std::multiset<std::string> unmatched;
  for (const Node node : other.nodes()) unmatched.insert(line_of(node));
  std::vector<Node> own = graph.nodes();
  std::erase_if(own, [&](Node node) { return !unmatched.extract(line_of(node)).empty(); });
  const size_t total = own.size();
  own.resize(std::min(total, kMostMarkedNodes / 2));
  Excerpt excerpt = Excerpt::around(graph, own, 0);
  excerpt.title =
      concat(title, ": ", own.size() < total ? concat("the first ", own.size(), " of ") : "", counted(total, "node"));
  excerpt.colour = colour;
  return excerpt;
}

}  // namespace

void optimize_model(const OptimizeArgs& args) {
  protect_inputs(args);
  // Info messages are shown too, because slow passes such as `quantize` use them to report progress.
  const frl_logger logger{sizeof logger, [](void*, int32_t level, const char* message) {
                            if (level >= FRL_LOG_INFO)
                              print_error(concat(level == FRL_LOG_INFO ? "" : "warning: ", message));
                          }};
  const Context context = open_context(args.plugins, {.logger = &logger});
  const FileOptions file_options = parse_file_options(context, args.output, args.format_options);
  OptimizeOptions options = parse_passes(context, args.passes);
  std::set<std::string> awaited(args.dump_after.begin(), args.dump_after.end());
  Graph old_graph, new_graph;  // The graphs before and after the requested passes, or all passes if none was requested.
  options.observe = [&](const frl_pass_report& report) {
    awaited.erase(report.name);
    const bool is_requested = std::ranges::count(options.passes, report.name, &PassRequest::name) > 0;
    if (!args.svg.empty() && (is_requested || options.passes.empty())) {
      if (!old_graph) old_graph = Graph::share(report.before);
      new_graph = Graph::share(report.after);
    }
    print_report(report, args);
  };

  const Graph before = load_model(context, args.model, args.load_options);
  const Graph after = optimize(before, options);
  if (!awaited.empty()) fail("--dump-after names the pass \"", *awaited.begin(), "\", which did not run");
  if (!args.svg.empty()) {
    require(old_graph.get() != new_graph.get(), "the passes changed nothing, so there is nothing to draw");
    write_file(args.svg, draw_svg({nodes_not_in(old_graph, new_graph, "removed", "lightpink"),
                                   nodes_not_in(new_graph, old_graph, "added", "palegreen")}));
  }
  after.save(args.output, file_options);
  print(concat("wrote ", args.output, ": ", counted(after.info().node_count, "node"), ", from ",
               before.info().node_count));
}

}  // namespace ferrule::cli
