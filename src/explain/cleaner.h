// Reduces a log's bytes to printable ASCII and line feeds, so that nothing after it meets anything else.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace belfry::explain {

// Escape sequences and stray bytes are dropped, tabs and no-break spaces become spaces, and every kind of
// line end becomes a line feed. A sequence may be split between calls.
class Cleaner {
 public:
  // Writes at most bytes.size() characters, and returns their end.
  char* clean(std::string_view bytes, char* out);

 private:
  enum class State : uint8_t { kText, kReturn, kEscape, kControlSequence };

  char* take(char byte, char* out);

  State state_ = State::kText;
};

}  // namespace belfry::explain
