#include "explain/hex_rows.h"

#include <string>

namespace belfry::explain {
namespace {

constexpr size_t kWordDigits = 8;
constexpr size_t kByteDigits = 2;
constexpr size_t kRowDigits = 2 * sizeof(Row);
constexpr size_t kMaxDigits = 8 * kRowDigits;

size_t hex_length(const char* text) {
  size_t length = 0;
  while (length <= kWordDigits && is_hex(text[length])) {
    ++length;
  }
  return length;
}

// Appends the groups of `width` digits that this line has from the cursor on.
void read_groups(Cursor& cursor, size_t width, std::string& digits) {
  while (digits.size() < kMaxDigits) {
    Cursor next = cursor;
    for (int spaces = 0; spaces < 4 && next.peek() == ' '; ++spaces) {
      next.advance();
    }
    const char* group = next.position();
    const size_t wanted = width - digits.size() % width;
    const size_t length = std::min(hex_length(group), wanted);
    next.advance(length);
    // Another process's line may be glued to the last word of a row.
    const bool ends_row =
        width == kWordDigits && length == wanted && (digits.size() + length) % kRowDigits == 0;
    const bool whole = length == wanted && !is_alnum(next.peek()) && next.peek() != ':';
    if (length == 0 || !(ends_row || whole || next.at_line_end())) {
      return;
    }
    digits.append(group, length);
    cursor = next;
  }
}

std::optional<uint32_t> offset_before(const char* line, const char* start) {
  const char* end = start;
  while (end != line && end[-1] == ' ') {
    --end;
  }
  if (static_cast<size_t>(end - line) <= kWordDigits || end[-1] != ':' ||
      hex_length(end - 1 - kWordDigits) != kWordDigits) {
    return std::nullopt;
  }
  return std::stoul(std::string(end - 1 - kWordDigits, kWordDigits), nullptr, 16);
}

std::optional<HexRows> read_rows(const char* line, const char* start, size_t width) {
  HexRows found{.start = start, .end = Cursor(line, start)};
  std::string digits;
  read_groups(found.end, width, digits);
  // A row that was wrapped ends with a later line's groups. One that was cut short does not add up.
  while (digits.size() % kRowDigits != 0 && found.end.cross_break()) {
    const size_t before = digits.size();
    read_groups(found.end, width, digits);
    if (digits.size() == before) {
      break;
    }
  }
  if (digits.empty() || digits.size() % kRowDigits != 0) {
    return std::nullopt;
  }
  found.offset = offset_before(line, start);
  found.rows.resize(digits.size() / kRowDigits);
  for (size_t i = 0; i < digits.size(); i += 2) {
    found.rows[i / kRowDigits][i % kRowDigits / 2] = digit_value(digits[i]) << 4 | digit_value(digits[i + 1]);
  }
  return found;
}

}  // namespace

std::optional<HexRows> find_hex_rows(const char* line, const char* from, const char* line_end) {
  for (const char* start = from; start < line_end; ++start) {
    if (!is_hex(*start) ||
        (start != line && (is_alnum(start[-1]) || start[-1] == '.') && !follows_markup(line, start))) {
      continue;
    }
    const size_t length = hex_length(start);
    const bool ends_line = Cursor(line, start + length).at_line_end();
    if (start[length] == ' ' || ends_line) {
      // A row's first group may itself be wrapped.
      for (const size_t width : {kWordDigits, kByteDigits}) {
        if (length == width || (length < width && ends_line)) {
          if (auto found = read_rows(line, start, width)) {
            return found;
          }
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace belfry::explain
