/// The files that a command writes.
#pragma once

#include <filesystem>

#include "commands.hpp"

namespace ferrule::cli {

/// Writes `contents` as the library saves a model: all or nothing, through links, and with an old file's permissions.
void write_file(const std::filesystem::path& path, std::string_view contents);

/// Each fails, before any work is done, if an output would replace a file that the command reads, or another output.
void protect_inputs(const RunArgs& args);
void protect_inputs(const InspectArgs& args);
/// A model may be optimised in place.
void protect_inputs(const OptimizeArgs& args);

}  // namespace ferrule::cli
