/// Running checks in a child process, so that a crash or a hang is one more result.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace ferrule::cli {

enum class Verdict : char {
  passed = 'p',
  failed = 'f',
  not_checked = 'n',
  fact = 'i',  ///< No judgement, only something that the parent wants to know.
};

struct Entry {
  Verdict verdict;
  std::string check;
  std::string input;  ///< What the check was tried on; may be empty.
  std::string detail;
};

/// Thrown by a check that has found a fault. Any other exception fails it too.
struct Finding : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Thrown by a check that can say nothing either way.
struct NotChecked : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Thrown by a check that does not apply, which leaves no entry. It is an exception because deciding that may run the
/// plugin's code, and so must happen inside `attempt`.
struct NotApplicable : std::exception {};

/// The child's side: it tells the parent what it is about to try, and how that went.
class Journal {
 public:
  /// Maps a check and its input to the way an earlier child process crashed or hung on them.
  using Deaths = std::map<std::pair<std::string, std::string>, std::string>;

  Journal(int pipe, Deaths deaths) : pipe_(pipe), deaths_(std::move(deaths)) {}

  /// Runs `body` and returns its verdict. On failure, what `evidence` returns is added to the finding. A check
  /// that has failed twice is not tried again, which bounds the time that hangs can take.
  std::optional<Verdict> attempt(const std::string& check, const std::string& input, const std::function<void()>& body,
                                 const std::function<std::string()>& evidence = {});
  void record(const Entry& entry) const;

 private:
  int pipe_;
  Deaths deaths_;
  std::map<std::string, int> failures_;
};

/// Runs `job` in a child process, which has `timeout` seconds for each attempt. After a crash or a hang it starts over
/// in a new child, where the fatal attempt just fails, so `job` must make the same attempts each time.
std::vector<Entry> run_isolated(double timeout, const std::function<void(Journal&)>& job);

}  // namespace ferrule::cli
