/// `ferrule check`: choosing what to check, and the report. This process never loads the plugin; its children do.
#include <fstream>
#include <sstream>

#include "check/sandbox.hpp"
#include "check/subjects.hpp"
#include "platform/library_file.hpp"
#include "plugin_record.hpp"

namespace ferrule::cli {
namespace {

using Entries = std::vector<Entry>;

class Report {
 public:
  explicit Report(bool verbose) : verbose_(verbose) {}

  void add(const std::string& subject, const Entries& entries) {
    const auto count = [&](Verdict verdict) { return std::ranges::count(entries, verdict, &Entry::verdict); };
    // Passing only the set-up steps does not count as having checked an op or a pass.
    const bool checked = std::ranges::any_of(entries, [&](const Entry& entry) {
      return entry.verdict == Verdict::passed &&
             (subject.starts_with("plugin") ||
              (entry.check != "load" && entry.check != "unload" && entry.check != "examples"));
    });
    const bool failed = count(Verdict::failed) > 0;
    print(concat(subject, ": ", failed ? "FAILED" : checked ? "ok" : "not checked"));
    print_entries(entries, Verdict::failed, "failed");
    print_entries(entries, Verdict::not_checked, "not checked");
    if (verbose_) print_entries(entries, Verdict::passed, "passed");
    for (const Entry& entry : entries) {
      if (entry.verdict == Verdict::fact && entry.check == "bench")
        print(concat("  time (", entry.input, "): ", entry.detail));
    }

    if (failed) failures_.push_back(subject);
    passed_ += count(Verdict::passed);
    failed_ += count(Verdict::failed);
    not_checked_ += count(Verdict::not_checked);
  }

  void conclude() const {
    print(concat(counted(passed_, "check"), " passed, ", failed_, " failed, ", not_checked_, " not checked"));
    require(failures_.empty(), "the checker found faults in ", join(failures_));
  }

 private:
  /// Prints a line for each failure. Other entries are merged into one line for each check, with all inputs and the
  /// first reason, except that `verbose_` lists the skipped ones separately.
  void print_entries(const Entries& entries, Verdict verdict, const char* word) const {
    const bool apart = verdict == Verdict::failed || (verbose_ && verdict == Verdict::not_checked);
    Entries lines;
    for (const Entry& entry : entries) {
      if (entry.verdict != verdict) continue;
      const auto line = apart ? lines.end() : std::ranges::find(lines, entry.check, &Entry::check);
      if (line == lines.end()) {
        lines.push_back(entry);
      } else if (!entry.input.empty()) {
        line->input += "; " + entry.input;
      }
    }
    for (const Entry& line : lines) {
      print(concat("  ", word, ": ", line.check, line.input.empty() ? "" : " (" + line.input + ")",
                   line.detail.empty() ? "" : ": " + line.detail));
    }
  }

  bool verbose_;
  Strings failures_;
  int64_t passed_ = 0;
  int64_t failed_ = 0;
  int64_t not_checked_ = 0;
};

/// Loads and unloads the plugin, and tells the parent what is in it.
void survey(const CheckArgs& args, Journal& journal) {
  const auto tell = [&](const char* what, const std::string& name, const std::string& detail = {}) {
    journal.record({Verdict::fact, what, name, detail});
  };
  Context context = open_context(args.plugins);
  const auto load = [&] {
    const PluginRecord plugin = describe_plugin(context, args.library);
    tell("plugin", plugin.name, plugin.path);
    for (const OpRecord& op : plugin.ops) tell("op", op.name, concat(op.version));
    for (const PassRecord& pass : plugin.passes) tell("pass", pass.name);
    for (const FormatRecord& format : plugin.formats) tell("other", "format " + format.name);
    for (const std::string& device : plugin.devices) tell("other", "device " + device);
  };
  if (journal.attempt("load", "", load) == Verdict::passed) {
    try {
      Array::from(context, {}, Ints{0}).copy(context, args.device);
    } catch (const Error& error) {
      tell("absent device", args.device, error.what());
    }
    // Loading the plugin again while the first context holds it also shows that it can serve two contexts.
    Sandbox::with(args, journal, [](Sandbox&) {});
  }
  context.release();
}

/// Returns the symbol versions that are newer than those that Ferrule's own wheel and SDK require.
Strings newer_than_our_packages(Strings versions) {
  constexpr const char* kManylinux228[] = {"GLIBC_2.28", "GLIBCXX_3.4.24", "CXXABI_1.3.11", "GCC_7.0.0"};
  std::erase_if(versions, [&](const std::string& version) {
    return std::ranges::none_of(kManylinux228,
                                [&](const char* ours) { return platform::is_newer_version(version, ours); });
  });
  return versions;
}

platform::Linkage linkage_of(const std::string& path) {
  const std::string bytes = (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
  if (!platform::is_library(bytes)) throw NotChecked("it is not a shared library");
  try {
    if (std::optional<platform::Linkage> linkage = platform::read_linkage(bytes)) return *std::move(linkage);
  } catch (const platform::TruncatedLibrary& error) {
    throw Finding(error.what());
  }
  throw NotChecked("it has no section headers, or is not for a 64-bit machine");
}

/// Adds what the library needs to `notes`, and what is wrong with it to `entries`.
void examine_binary(const std::string& path, Entries& entries, Strings& notes) {
  try {
    platform::Linkage binary = linkage_of(path);
    notes.push_back("file: " + path);
    notes.push_back("needs libraries: " + (binary.libraries.empty() ? "none" : join(binary.libraries)));
    notes.push_back("needs versions: " + (binary.versions.empty() ? "none" : join(binary.versions)));
    for (const std::string& version : newer_than_our_packages(binary.versions)) {
      const char* remedy = version.find("CXX") != std::string::npos
                               ? "link with -static-libstdc++ -Wl,--exclude-libs,ALL"
                               : "to share it, build it on an older system, such as a manylinux_2_28 image";
      notes.push_back(concat("warning: it needs ", version,
                             ", so it will not load on some systems that Ferrule runs on; ", remedy));
    }
    if (!binary.unique_symbols.empty()) {
      notes.push_back(
          "warning: these GNU unique symbols outlive a reload; link with Ferrule::plugin, or compile with "
          "-fno-gnu-unique: " +
          join(binary.unique_symbols));
    }
    Strings& imported = binary.imported_symbols;
    std::erase_if(imported, [](const std::string& symbol) { return !symbol.starts_with("frl_"); });
    if (!imported.empty()) {
      throw Finding(concat("it imports ", join(imported), "; a plugin must call the host through its table"));
    }
    entries.push_back({Verdict::passed, "binary"});
  } catch (const NotChecked& reason) {
    entries.push_back({Verdict::not_checked, "binary", "", reason.what()});
  } catch (const Finding& fault) {
    entries.push_back({Verdict::failed, "binary", "", fault.what()});
  }
}

Entries facts_about(const Entries& entries, const char* what) {
  Entries facts = entries;
  std::erase_if(facts, [&](const Entry& entry) { return entry.verdict != Verdict::fact || entry.check != what; });
  return facts;
}

/// An op may be named with its domain or without.
bool names_op(const std::string& filter, const std::string& op) { return op == filter || op.ends_with("::" + filter); }

Entries choose_ops(const CheckArgs& args, Entries ops) {
  if (args.ops.empty()) return args.passes.empty() ? ops : Entries();
  for (const std::string& filter : args.ops) {
    const auto is_named = [&](const Entry& op) { return names_op(filter, op.input); };
    require(std::ranges::any_of(ops, is_named), args.library, " has no op \"", filter, "\"");
  }
  std::erase_if(ops, [&](const Entry& op) {
    return std::ranges::none_of(args.ops, [&](const std::string& filter) { return names_op(filter, op.input); });
  });
  return ops;
}

Strings choose_passes(const CheckArgs& args, const Entries& passes) {
  Strings names;
  for (const Entry& pass : passes) names.push_back(pass.input);
  if (args.passes.empty()) return args.ops.empty() ? names : Strings();
  for (const std::string& request : args.passes) {
    require(std::ranges::count(names, pass_name(request)) > 0, args.library, " has no pass \"", pass_name(request),
            "\"");
  }
  return args.passes;
}

}  // namespace

void check_plugin(const CheckArgs& args) {
  Report report(args.verbose);
  Entries library = run_isolated(args.timeout, [&](Journal& journal) { survey(args, journal); });
  for (const Entry& absent : facts_about(library, "absent device")) fail(absent.detail);
  const Entries plugin = facts_about(library, "plugin");
  const std::string& path = plugin.empty() ? args.library : plugin[0].detail;
  Strings notes;
  if (std::filesystem::is_regular_file(path)) examine_binary(path, library, notes);
  for (const Entry& other : facts_about(library, "other")) {
    library.push_back({Verdict::not_checked, "formats and devices", other.input, "only ops and passes are checked"});
  }
  report.add("plugin " + (plugin.empty() ? args.library : plugin[0].input), library);
  for (const std::string& note : notes) print("  " + note);
  if (plugin.empty()) return report.conclude();

  const Entries ops = choose_ops(args, facts_about(library, "op"));
  const Strings passes = choose_passes(args, facts_about(library, "pass"));
  const PrivateFolder evidence;
  for (const Entry& op : ops) {
    const auto version = parse_number<int64_t>(op.detail, "a version");
    const bool has_other_versions = std::ranges::count(ops, op.input, &Entry::input) > 1;
    const auto job = [&](Journal& journal) { check_op(args, op.input, version, evidence.path(), journal); };
    report.add(concat("op ", op.input, has_other_versions ? " version " + op.detail : ""),
               run_isolated(args.timeout, job));
  }
  for (const std::string& request : passes) {
    const auto job = [&](Journal& journal) { check_pass(args, request, evidence.path(), journal); };
    report.add("pass " + pass_name(request), run_isolated(args.timeout, job));
  }
  report.conclude();
}

}  // namespace ferrule::cli
