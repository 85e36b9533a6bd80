// Reads words and values from clean text, wherever a terminal or a mail program has wrapped them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace belfry::explain {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }
constexpr bool is_alnum(char c) { return is_digit(c) || is_letter(c); }
constexpr bool is_hex(char c) { return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'f'); }
constexpr bool is_name(char c) { return is_alnum(c) || c == '_' || c == '-' || c == '.' || c == '~'; }
constexpr bool is_address(char c) { return is_hex(c) || c == ':' || c == '.'; }
constexpr unsigned digit_value(char c) { return is_digit(c) ? c - '0' : (c | 0x20) - 'a' + 10; }

// Whether the character before `position` ends something that was not meant as text: a colour code that lost
// its escape character on the way, or a line feed that was written as in C.
constexpr bool follows_markup(const char* line, const char* position) {
  if (position - line < 2) {
    return false;
  }
  const char last = position[-1];
  const char before = position[-2];
  return (last == 'm' && is_digit(before)) || ((last == 'm' || last == 'K') && before == '[') ||
         (last == 'n' && before == '\\');
}

// The text ends with a NUL. A call that fails leaves the cursor where it was.
//
// Patterns are in lower case and match any case. A space in one matches any run of spaces, line breaks and
// the punctuation that programs put between a name and its value, or nothing.
//
// A value at the end of a line may be whole, wrapped or cut short. `follow` settles which: it lists, between
// bars, the patterns that can come after the value, with "$" if a line may end there.
class Cursor {
 public:
  Cursor(const char* line, const char* position)
      : line_(line), position_(position), prefix_(line, position) {}

  const char* position() const { return position_; }
  const char* line() const { return line_; }
  std::string_view prefix() const { return prefix_; }
  unsigned breaks() const { return breaks_; }
  char peek() const { return *position_; }
  bool at_line_end() const;

  void advance(size_t characters = 1) { position_ += characters; }

  bool take(std::string_view pattern);
  bool take_word(std::string_view pattern);  // no letter may follow
  bool sees(std::string_view follow) const;
  void skip_gap();
  std::string_view take_rest_of_line();

  // From the end of a line to where its continuation would start: past quote marks and a repeated prefix.
  bool cross_break();

  // Hexadecimal after "0x", and otherwise in `base`.
  std::optional<uint32_t> number(uint32_t max, std::string_view follow, unsigned base = 10) {
    const int64_t number = read_number(max, follow, base);
    return number < 0 ? std::nullopt : std::optional<uint32_t>(number);
  }

  // A host or device name, or an IP address or GID. Empty if there is none.
  std::string name(std::string_view follow);
  std::string address(std::string_view follow);

 private:
  template <typename Parse>
  auto value(bool (*belongs)(char), std::string_view follow, Parse parse) -> decltype(parse(""));
  std::string_view run(bool (*belongs)(char));
  bool take_slowly(std::string_view pattern);
  // Negative for none: an optional that is returned from a call goes through memory, and stalls.
  int64_t read_number(uint32_t max, std::string_view follow, unsigned base);
  std::optional<uint32_t> read_number_slowly(uint32_t max, std::string_view follow, unsigned base);

  const char* line_;
  const char* position_;
  std::string_view prefix_;  // of the first line, which later ones may repeat
  unsigned breaks_ = 0;
};

}  // namespace belfry::explain
