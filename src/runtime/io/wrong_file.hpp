/// Saying what a file is, when it is not what its reader wanted.
#pragma once

#include <string>
#include <string_view>

namespace frl {

/// Describes a file that a failed download typically leaves, or an archive, with a clause such as "it is an HTML
/// page...". Returns an empty string for any other file.
std::string describe_wrong_file(std::string_view bytes);

/// Returns the quoted start of a plain-text file, such as a server's error message, or an empty string for other files.
std::string quote_if_text(std::string_view bytes);

}  // namespace frl
