// Finds the rows of a hex dump, in 32-bit words or in bytes, behind any prefix.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "explain/cursor.h"

namespace belfry::explain {

using Row = std::array<uint8_t, 16>;

struct HexRows {
  const char* start;  // what comes before is the line's prefix
  Cursor end;         // on a later line, if a row was wrapped
  std::optional<uint32_t> offset{};
  std::vector<Row> rows{};
};

// The first whole rows that start in [from, line_end).
std::optional<HexRows> find_hex_rows(const char* line, const char* from, const char* line_end);

}  // namespace belfry::explain
