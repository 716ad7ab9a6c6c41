/// The three things that get checked: the binary, each op, and each pass.
#pragma once

#include <filesystem>

#include "arrays.hpp"
#include "check/journal.hpp"
#include "commands.hpp"

namespace ferrule::cli {

/// The inputs that the command line gives for a graph, and random ones for the rest.
Arrays inputs_for(const CheckArgs& args, const Graph& graph);

// These two run in a child process, and save the inputs of each finding in `evidence`.
void check_op(const CheckArgs& args, const std::string& name, int64_t version, const std::filesystem::path& evidence,
              Journal& journal);
/// `request` is NAME[:KEY=VALUE,...].
void check_pass(const CheckArgs& args, const std::string& request, const std::filesystem::path& evidence,
                Journal& journal);

}  // namespace ferrule::cli
