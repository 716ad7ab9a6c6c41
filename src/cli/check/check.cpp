/// `ferrule check`: choosing what to check, and the report. This process never loads the plugin; its children do.
#include <cstring>

#include "check/sandbox.hpp"
#include "check/subjects.hpp"
#include "plugin_record.hpp"

namespace ferrule::cli {
namespace {

using Entries = std::vector<Entry>;

class Report {
 public:
  explicit Report(bool verbose) : verbose_(verbose) {}

  void add(const std::string& subject, const Entries& entries) {
    const auto count = [&](Verdict verdict) { return std::ranges::count(entries, verdict, &Entry::verdict); };
    // Getting as far as the checks proper is no achievement of an op or a pass.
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
  /// Each finding gets a line. So does each other check, with all its inputs and the first reason, unless `verbose_`.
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
    // While the first context still has it, so that this also shows that it can serve two.
    Sandbox::with(args, journal, [](Sandbox&) {});
  }
  context.release();
}

/// Those of a library's symbol versions that are newer than what Ferrule's wheel and SDK ask of a system.
Strings newer_than_our_packages(Strings versions) {
  constexpr std::string_view kOurs[] = {"GLIBC_2.34", "GLIBCXX_3.4.30", "CXXABI_1.3.13"};
  std::erase_if(versions, [&](const std::string& version) {
    return std::ranges::none_of(kOurs, [&](std::string_view ours) {
      const std::string_view family = ours.substr(0, ours.find('_') + 1);
      return version.starts_with(family) && strverscmp(version.c_str(), std::string(ours).c_str()) > 0;
    });
  });
  return versions;
}

/// Adds what the library needs to `notes`, and what is wrong with it to `entries`.
void examine_binary(const std::string& path, Entries& entries, Strings& notes) {
  try {
    const Binary binary = read_binary(path);
    notes.push_back("file: " + path);
    notes.push_back("needs libraries: " + (binary.libraries.empty() ? "none" : join(binary.libraries)));
    notes.push_back("needs versions: " + (binary.versions.empty() ? "none" : join(binary.versions)));
    if (const Strings newer = newer_than_our_packages(binary.versions); !newer.empty()) {
      notes.push_back("warning: it needs " + join(newer) +
                      ", so it will not load on some systems that Ferrule runs on; link with -static-libstdc++, and "
                      "build on a system with an older glibc");
    }
    if (!binary.unique_symbols.empty()) {
      notes.push_back(
          "warning: these GNU unique symbols outlive a reload; link with Ferrule::plugin, or compile with "
          "-fno-gnu-unique: " +
          join(binary.unique_symbols));
    }
    if (!binary.host_symbols.empty()) {
      throw Finding(
          concat("it imports ", join(binary.host_symbols), "; a plugin must call the host through its table"));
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
