#include "program.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <ferrule/ferrule.hpp>
#include <system_error>

namespace ferrule::cli {

ProgramResult run_program(std::vector<std::string> arguments, const std::string& input) {
  // Files, unlike pipes, cannot fill up while the other side waits.
  using File = std::unique_ptr<FILE, int (*)(FILE*)>;
  const File source(std::tmpfile(), std::fclose), sink(std::tmpfile(), std::fclose);
  require(source && sink && pwrite(fileno(source.get()), input.data(), input.size(), 0) == std::ssize(input),
          "cannot write a temporary file");

  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(), [](std::string& argument) { return argument.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(source.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(sink.get()), STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments.at(0).c_str(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category());

  int status = 0;
  const bool succeeded = waitpid(child, &status, 0) == child && status == 0;
  std::string output(std::max<off_t>(lseek(fileno(sink.get()), 0, SEEK_END), 0), '\0');
  require(pread(fileno(sink.get()), output.data(), output.size(), 0) == std::ssize(output), "cannot read what ",
          arguments[0], " wrote");
  return {succeeded, output};
}

}  // namespace ferrule::cli
