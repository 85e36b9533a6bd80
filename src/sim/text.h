// Reading the small languages of the settings. Errors are std::invalid_argument, worded for the user.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sim/posix.h"

namespace belfry::sim {

std::string_view trim(std::string_view text);

// Trimmed, without the empty parts.
std::vector<std::string_view> split(std::string_view text, char separator);

// Lower case, with '_' for '-', so that keywords match however they are typed.
std::string fold(std::string_view text);

// In quotes, with control characters escaped.
std::string quote(std::string_view text);

// Stable between processes and builds.
uint64_t hash_text(std::string_view text);

// Prints one line on standard error.
void tell_user(std::string_view message);

struct Keyword {
  std::string_view name;
  int value;
};

// `key=value`, or a bare `key`.
class Option {
 public:
  explicit Option(std::string_view text);
  Option(std::string_view key, std::string_view value);

  const std::string& key() const { return key_; }
  std::string_view value() const { return value_; }
  bool is_bare() const { return bare_; }

  // One option for each part of a value joined by '+'.
  std::vector<Option> list() const;

  uint64_t number(uint64_t lowest, uint64_t highest) const;
  uint64_t size() const;
  double factor() const;
  double probability() const;
  Duration duration() const;
  bool flag() const;
  int keyword(std::span<const Keyword> choices) const;
  int keyword(std::initializer_list<Keyword> choices) const { return keyword(std::span(choices)); }

  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  struct Unit {
    std::string_view suffix;
    double scale;
  };
  double quantity(std::initializer_list<Unit> units, double highest, std::string_view expected) const;

  std::string key_;
  std::string_view value_;
  bool bare_ = false;
};

}  // namespace belfry::sim
