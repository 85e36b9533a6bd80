// What every subcommand needs to write for a person.
#pragma once

#include <string>
#include <string_view>

#include "diag/text.h"

namespace belfry::tool {

enum class Style { kBold = 1, kRed = 31, kGreen = 32, kYellow = 33 };

// The text, styled if standard output is a terminal, unless NO_COLOR is set or TERM is dumb.
std::string styled(Style style, std::string_view text);

// Made safe for a terminal, and never cut short.
inline std::string printable(std::string_view text) { return diag::printable(text, text.size()); }

// Writes "belfry: TEXT" to standard error.
void note(std::string_view text);

// The same, but of the ranks that a launcher starts on a host only the first speaks.
void note_once_per_host(std::string_view text);

}  // namespace belfry::tool
