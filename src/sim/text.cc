#include "sim/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <stdexcept>

namespace belfry::sim {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (const auto part = trim(text.substr(0, end)); !part.empty()) {
      parts.push_back(part);
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::string fold(std::string_view text) {
  std::string folded(trim(text));
  for (char& letter : folded) {
    letter = letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return folded;
}

std::string quote(std::string_view text) {
  const std::string escaped = fmt::format("{:?}", text);
  return "'" + escaped.substr(1, escaped.size() - 2) + "'";
}

uint64_t hash_text(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char letter : text) {
    hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001b3;
  }
  return hash;
}

void tell_user(std::string_view message) {
  std::fprintf(stderr, "belfry sim: pid %d: %.*s\n", getpid(), static_cast<int>(message.size()),
               message.data());
}

Option::Option(std::string_view text) {
  const size_t equals = text.find('=');
  bare_ = equals == std::string_view::npos;
  key_ = fold(text.substr(0, equals));
  value_ = bare_ ? "" : trim(text.substr(equals + 1));
}

Option::Option(std::string_view key, std::string_view value) : key_(key), value_(trim(value)) {}

std::vector<Option> Option::list() const {
  std::vector<Option> options;
  for (const auto part : split(value_, '+')) {
    options.emplace_back(key_, part);
  }
  if (options.empty()) {
    refuse("a value");
  }
  return options;
}

uint64_t Option::number(uint64_t lowest, uint64_t highest) const {
  const std::string text = fold(value_);
  const bool hex = text.starts_with("0x");
  const char* end = text.data() + text.size();
  uint64_t result = 0;
  const auto parsed = std::from_chars(text.data() + (hex ? 2 : 0), end, result, hex ? 16 : 10);
  if (parsed.ec != std::errc() || parsed.ptr != end || result < lowest || result > highest) {
    refuse(highest == UINT64_MAX ? "a whole number" : fmt::format("a number from {} to {}", lowest, highest));
  }
  return result;
}

double Option::quantity(std::initializer_list<Unit> units, double highest, std::string_view expected) const {
  double amount = 0;
  const auto parsed = std::from_chars(value_.begin(), value_.end(), amount);
  const std::string suffix = fold({parsed.ptr, value_.end()});
  for (const Unit& unit : units) {
    if (parsed.ec == std::errc() && unit.suffix == suffix && amount >= 0 && amount * unit.scale <= highest) {
      return amount * unit.scale;
    }
  }
  refuse(expected);
}

uint64_t Option::size() const {
  return static_cast<uint64_t>(quantity({{"", 1},
                                         {"k", 0x1p10},
                                         {"kb", 0x1p10},
                                         {"kib", 0x1p10},
                                         {"m", 0x1p20},
                                         {"mb", 0x1p20},
                                         {"mib", 0x1p20},
                                         {"g", 0x1p30},
                                         {"gb", 0x1p30},
                                         {"gib", 0x1p30}},
                                        0x1p60, "a size such as 64k"));
}

double Option::factor() const { return quantity({{"", 1}}, 1000, "a factor from 0 to 1000"); }

double Option::probability() const {
  return quantity({{"", 1}, {"%", 0.01}}, 1, "a probability such as 10% or 0.1");
}

Duration Option::duration() const {
  return Duration(static_cast<int64_t>(quantity({{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"", 1e9}},
                                                1e17, "a time such as 10ms or 2s")));
}

bool Option::flag() const {
  return bare_ || keyword({{"on", 1},
                           {"off", 0},
                           {"1", 1},
                           {"0", 0},
                           {"yes", 1},
                           {"no", 0},
                           {"y", 1},
                           {"n", 0},
                           {"true", 1},
                           {"false", 0}}) != 0;
}

int Option::keyword(std::span<const Keyword> choices) const {
  const std::string word = fold(value_);
  std::vector<std::string_view> names;
  for (const Keyword& choice : choices) {
    if (choice.name == word) {
      return choice.value;
    }
    names.push_back(choice.name);
  }
  refuse(fmt::format("one of {}", fmt::join(names, ", ")));
}

void Option::refuse(std::string_view expected) const {
  throw std::invalid_argument(fmt::format("{} is {}, but must be {}", key_, quote(value_), expected));
}

}  // namespace belfry::sim
