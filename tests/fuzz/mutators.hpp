/// Changes that leave a file well formed, so that most of them get past its parser and reach the ops.
#pragma once

#include <random>
#include <string>
#include <string_view>

namespace ferrule::fuzz {

using Random = std::minstd_rand;

/// Changes a number, a word or a line of any text, wherever JSON or Python would have one.
std::string mutate_text(std::string_view text, Random& random);

/// The same for the text of a header whose length is in the `width` bytes at `offset`.
std::string mutate_header(std::string_view file, size_t offset, size_t width, Random& random);

/// Changes, repeats or drops one field at any depth of a protobuf message, and corrects the lengths around it.
std::string mutate_message(std::string_view message, Random& random);

}  // namespace ferrule::fuzz
