#include "check/journal.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstring>
#include <optional>

#include "text.hpp"

#include "platform/system.hpp"

namespace ferrule::cli {
namespace {

// A message is four fields, each ended by a NUL. The first is a Verdict or one of these.
constexpr char kBegin = 'b';
constexpr char kWithdraw = 'w';
constexpr char kDone = 'd';

constexpr int kMostFailures = 2;

void send(int pipe, char kind, const std::string& check = {}, const std::string& input = {},
          const std::string& detail = {}) {
  const std::string message = std::string{kind, '\0'} + check + '\0' + input + '\0' + printable(detail) + '\0';
  if (write(pipe, message.data(), message.size()) != std::ssize(message)) _exit(1);
}

[[noreturn]] void be_child(int pipe, const Journal::Deaths& deaths, const std::function<void(Journal&)>& job) {
  platform::end_with_parent();
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  Journal journal(pipe, deaths);
  try {
    job(journal);
  } catch (const std::exception& error) {
    journal.record({Verdict::failed, "set-up", "", error.what()});
  }
  std::fflush(stdout);
  send(pipe, kDone);
  _exit(0);
}

/// What one child said, and how it ended.
struct Transcript {
  std::vector<std::string> fields;
  std::string ending;
};

Transcript listen_to_child(double timeout, const Journal::Deaths& deaths, const std::function<void(Journal&)>& job) {
  flush_output();
  int ends[2];
  const pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a child process");
  close(ends[child == 0 ? 0 : 1]);
  if (child == 0) be_child(ends[1], deaths, job);

  std::string heard;
  bool hung = false;
  for (pollfd source{ends[0], POLLIN}; !hung;) {
    hung = poll(&source, 1, static_cast<int>(std::clamp<double>(timeout * 1000, 1, INT_MAX))) == 0;
    char buffer[4096];
    const ssize_t size = hung ? 0 : read(ends[0], buffer, sizeof buffer);
    if (size <= 0) break;
    heard.append(buffer, size);
  }
  close(ends[0]);
  kill(child, SIGKILL);
  int status = 0;
  waitpid(child, &status, 0);

  return {split(heard, '\0'), hung ? "hung: no answer within " + format_seconds(timeout)
                              : WIFSIGNALED(status)
                                  ? std::string("crashed: ") + strsignal(WTERMSIG(status))
                                  : "ended the process with status " + std::to_string(WEXITSTATUS(status))};
}

}  // namespace

std::optional<Verdict> Journal::attempt(const std::string& check, const std::string& input,
                                        const std::function<void()>& body,
                                        const std::function<std::string()>& evidence) {
  Entry entry{Verdict::failed, check, input};
  if (failures_[check] >= kMostFailures) {
    entry = {Verdict::not_checked, check, input, "it has failed on other inputs"};
  } else if (const auto death = deaths_.find({check, input}); death != deaths_.end()) {
    entry.detail = death->second;
  } else {
    send(pipe_, kBegin, check, input);
    try {
      body();
      entry.verdict = Verdict::passed;
    } catch (const NotApplicable&) {
      send(pipe_, kWithdraw);
      return std::nullopt;
    } catch (const NotChecked& reason) {
      entry = {Verdict::not_checked, check, input, reason.what()};
    } catch (const std::exception& fault) {
      entry.detail = fault.what();
    }
  }
  if (entry.verdict == Verdict::failed) {
    ++failures_[check];
    if (evidence) entry.detail += "; " + evidence();
  }
  record(entry);
  return entry.verdict;
}

void Journal::record(const Entry& entry) const {
  send(pipe_, static_cast<char>(entry.verdict), entry.check, entry.input, entry.detail);
}

std::vector<Entry> run_isolated(double timeout, const std::function<void(Journal&)>& job) {
  for (Journal::Deaths deaths;;) {
    const auto [fields, ending] = listen_to_child(timeout, deaths, job);
    std::vector<Entry> entries;
    std::optional<Journal::Deaths::key_type> unfinished;
    for (size_t at = 0; at + 4 < fields.size(); at += 4) {
      const char kind = fields[at][0];
      if (kind == kDone) return entries;
      if (kind == kBegin) {
        unfinished.emplace(fields[at + 1], fields[at + 2]);
      } else if (kind == kWithdraw) {
        unfinished.reset();
      } else {
        entries.push_back({static_cast<Verdict>(kind), fields[at + 1], fields[at + 2], fields[at + 3]});
        if (entries.back().verdict != Verdict::fact) unfinished.reset();
      }
    }
    if (unfinished) {
      deaths.emplace(*unfinished, ending);
    } else {
      entries.push_back({Verdict::failed, "between checks", entries.empty() ? "" : entries.back().input, ending});
      return entries;
    }
  }
}

}  // namespace ferrule::cli
