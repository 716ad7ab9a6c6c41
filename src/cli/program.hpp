/// Running another program, such as Graphviz or a compiler.
#pragma once

#include <string>
#include <vector>

namespace ferrule::cli {

struct ProgramResult {
  bool succeeded;
  std::string output;
};

/// Gives the program `input` to read, and waits for it. Throws `std::system_error` if it is not on PATH.
ProgramResult run_program(std::vector<std::string> arguments, const std::string& input);

}  // namespace ferrule::cli
