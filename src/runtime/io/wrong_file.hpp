/// Saying what a file is, when it is not what its reader wanted.
#pragma once

#include <string>
#include <string_view>

namespace frl {

/// A clause such as "it is an HTML page...", for the files that a failed or unfinished download leaves. Empty for any
/// other.
std::string describe_wrong_file(std::string_view bytes);

/// The start of a file that is plain text, in quotes, such as a server's error message. Empty for any other.
std::string quote_if_text(std::string_view bytes);

}  // namespace frl
