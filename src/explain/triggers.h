// The quick pass over a log, which finds the few places that deserve reading.
#pragma once

#include <cstddef>

namespace belfry::explain {

// How far past its end the text must be readable.
inline constexpr size_t kTextPadding = 64;

// A place in the first word of [begin, end) that may be part of an error; `end` if there is none.
const char* find_trigger(const char* begin, const char* end);

size_t count_lines(const char* begin, const char* end);

}  // namespace belfry::explain
