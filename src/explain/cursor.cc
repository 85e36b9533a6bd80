#include "explain/cursor.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

namespace belfry::explain {
namespace {

// These bound the work of one phrase, whatever the text.
constexpr unsigned kMaxBreaks = 12;
constexpr size_t kMaxSpaces = 200;
constexpr size_t kMaxPrefix = 200;
constexpr size_t kMaxValue = 128;
constexpr size_t kMaxRest = 400;

template <typename Function>
constexpr auto table_of(Function function) {
  std::array<decltype(function(' ')), 256> table{};
  for (size_t c = 0; c < table.size(); ++c) {
    table[c] = function(static_cast<char>(c));
  }
  return table;
}

constexpr auto kLower = table_of([](char c) { return is_letter(c) ? static_cast<char>(c | 0x20) : c; });
constexpr auto kDigits = table_of([](char c) -> uint8_t { return is_hex(c) ? digit_value(c) : UINT8_MAX; });
constexpr auto kGaps = table_of([](char c) { return std::string_view(" _:=,*`\\").contains(c); });

constexpr char lower(char c) { return kLower[static_cast<uint8_t>(c)]; }
constexpr bool is_gap(char c) { return kGaps[static_cast<uint8_t>(c)]; }

template <typename Predicate>
const char* skip(const char* text, size_t most, Predicate belongs) {
  for (const char* stop = text + most; text != stop && belongs(*text);) {
    ++text;
  }
  return text;
}

// A backtick is the edge of a line of Markdown code, and a last "=" that of a line of quoted-printable mail.
const char* skip_spaces(const char* text) {
  text = skip(text, kMaxSpaces, [](char c) { return c == ' ' || c == '`'; });
  return text + (text[0] == '=' && text[1] == '\n' ? 1 : 0);
}

inline bool is_line_end(const char* text) {
  const char next = *skip_spaces(text);
  return next == '\n' || next == '\0';
}

// Launchers and log collectors give every line the same prefix, but for its digits.
const char* skip_repeated_prefix(std::string_view prefix, const char* next) {
  const char* line = prefix.data();
  const char* body = next;
  for (const char* stop = line + std::min(prefix.size(), kMaxPrefix); line < stop;) {
    if (is_digit(*line) && is_digit(*next)) {
      line = skip(line, kMaxValue, is_digit);
      next = skip(next, kMaxValue, is_digit);
    } else if (*line == *next && *next != '\n') {
      const char last = *line++;
      ++next;
      const bool ends_time = last == ' ' && next - body > 8 && (is_digit(next[-2]) || next[-2] == 'Z');
      if (last == ']' || last == '|' || (last == ':' && !(is_digit(*next) && is_digit(*line))) || ends_time ||
          (last == ' ' && next - body == 1)) {
        body = next;
      }
    } else {
      break;
    }
  }
  return body;
}

bool is_valid_address(const std::string& text) {
  std::array<uint8_t, 16> bytes{};
  return inet_pton(AF_INET6, text.c_str(), bytes.data()) == 1 ||
         inet_pton(AF_INET, text.c_str(), bytes.data()) == 1;
}

}  // namespace

bool Cursor::at_line_end() const { return is_line_end(position_); }

bool Cursor::cross_break() {
  const char* end = skip_spaces(position_);
  if (*end != '\n' || breaks_ == kMaxBreaks) {
    return false;
  }
  const char* next = end + 1;
  position_ = skip(skip_repeated_prefix(prefix_, next), kMaxSpaces,
                   [](char c) { return c == ' ' || c == '>' || c == '`'; });
  line_ = next;
  ++breaks_;
  // Some pastes put an empty line after each line.
  return *position_ != '\n' || cross_break();
}

void Cursor::skip_gap() {
  do {
    position_ = skip(position_, kMaxSpaces, is_gap);
  } while (peek() == '\n' && cross_break());
}

bool Cursor::take(std::string_view pattern) {
  const char* text = position_;
  for (const char wanted : pattern) {
    if (wanted == ' ') {
      text = skip(text, kMaxSpaces, is_gap);
      if (*text == '\n') {
        return take_slowly(pattern);
      }
    } else if (lower(*text) == wanted) {
      ++text;
    } else {
      return *skip_spaces(text) == '\n' && take_slowly(pattern);
    }
  }
  position_ = text;
  return true;
}

bool Cursor::take_slowly(std::string_view pattern) {
  Cursor cursor = *this;
  for (const char wanted : pattern) {
    if (wanted == ' ') {
      cursor.skip_gap();
    } else if (lower(cursor.peek()) == wanted || (cursor.cross_break() && lower(cursor.peek()) == wanted)) {
      cursor.advance();
    } else {
      return false;
    }
  }
  *this = cursor;
  return true;
}

bool Cursor::take_word(std::string_view pattern) {
  Cursor cursor = *this;
  if (!cursor.take(pattern) || is_letter(cursor.peek())) {
    return false;
  }
  *this = cursor;
  return true;
}

bool Cursor::sees(std::string_view follow) const {
  while (!follow.empty()) {
    const std::string_view pattern = follow.substr(0, follow.find('|'));
    follow.remove_prefix(std::min(pattern.size() + 1, follow.size()));
    Cursor cursor = *this;
    cursor.position_ = skip_spaces(position_);
    if (pattern == "$" ? at_line_end() : cursor.take(pattern)) {
      return true;
    }
  }
  return false;
}

std::string_view Cursor::take_rest_of_line() {
  const char* start = position_;
  position_ = skip(start, kMaxRest, [](char c) { return c != '\n' && c != '\0'; });
  return {start, position_};
}

inline std::string_view Cursor::run(bool (*belongs)(char)) {
  const char* start = position_;
  position_ = skip(start, kMaxValue, belongs);
  return {start, position_};
}

template <typename Parse>
[[gnu::always_inline]] inline auto Cursor::value(bool (*belongs)(char), std::string_view follow, Parse parse)
    -> decltype(parse("")) {
  Cursor cursor = *this;
  if (cursor.peek() == '\n') {
    cursor.cross_break();
  }
  const std::string_view head = cursor.run(belongs);
  if (head.empty()) {
    return std::nullopt;
  }
  if (cursor.at_line_end()) {
    Cursor next = cursor;
    const bool continues = next.cross_break();
    const bool followed = continues && next.sees(follow);
    if (continues && !followed) {
      const std::string_view tail = next.run(belongs);
      if (auto joined = parse(std::string(head).append(tail)); joined && !tail.empty() && next.sees(follow)) {
        *this = next;
        return joined;
      }
    }
    // It is whole if nothing could be added to it.
    if (!followed && !cursor.sees(follow) && parse(std::string(head) + '0')) {
      return std::nullopt;
    }
  }
  auto result = parse(head);
  if (result) {
    *this = cursor;
  }
  return result;
}

int64_t Cursor::read_number(uint32_t max, std::string_view follow, unsigned base) {
  if (position_[0] == '3' && position_[1] == 'D' && position_ != line_ && position_[-1] == '=') {
    position_ += 2;  // quoted-printable for "="
  }
  const bool marked = position_[0] == '0' && lower(position_[1]) == 'x';
  const unsigned radix = marked ? 16 : base;
  const char* const start = position_ + (marked ? 2 : 0);
  const char* end = start;
  int64_t number = 0;
  for (; number <= max && kDigits[static_cast<uint8_t>(*end)] < radix && end != start + kMaxValue; ++end) {
    number = number * radix + kDigits[static_cast<uint8_t>(*end)];
  }
  if (is_line_end(end)) {
    const auto slowly = read_number_slowly(max, follow, base);
    return slowly ? int64_t{*slowly} : -1;
  }
  if (end == start || number > max) {
    return -1;
  }
  position_ = end;
  return number;
}

std::optional<uint32_t> Cursor::read_number_slowly(uint32_t max, std::string_view follow, unsigned base) {
  Cursor cursor = *this;
  if (cursor.take("0x")) {
    base = 16;
  }
  const auto parse = [max, base](std::string_view digits) -> std::optional<uint32_t> {
    uint64_t number = 0;
    for (const char digit : digits) {
      number = number * base + digit_value(digit);
      if (number > max) {
        return std::nullopt;
      }
    }
    return number;
  };
  const auto result =
      base == 16 ? cursor.value(is_hex, follow, parse) : cursor.value(is_digit, follow, parse);
  if (result) {
    *this = cursor;
  }
  return result;
}

std::string Cursor::name(std::string_view follow) {
  if (!is_line_end(skip(position_, kMaxValue, is_name))) {
    return std::string(run(is_name));
  }
  return value(is_name, follow, [](std::string_view text) { return std::optional<std::string>(text); })
      .value_or("");
}

std::string Cursor::address(std::string_view follow) {
  const auto parse = [](std::string_view text) {
    std::string address(text);
    std::ranges::transform(address, address.begin(), lower);
    return is_valid_address(address) ? std::optional(std::move(address)) : std::nullopt;
  };
  // Mail and chat programs turn an address into a link: "::ffff:[192.0.2.1](http://192.0.2.1/)".
  Cursor link = *this;
  std::string text(link.run(is_address));
  if (link.take("[")) {
    text += link.run(is_address);
    if (auto address = link.take("](") ? parse(text) : std::nullopt) {
      *this = link;
      return *address;
    }
  }
  return value(is_address, follow, parse).value_or("");
}

}  // namespace belfry::explain
