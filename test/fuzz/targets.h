// Everything that Belfry parses, as functions of arbitrary bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace belfry::fuzz {

struct Target {
  std::string name;
  // Returns whether the input got past the first checks. Throws std::domain_error if a promise is broken.
  bool (*run)(std::string_view input);
  std::vector<std::string> seeds;  // good inputs, and those that once broke it
};

std::vector<Target> targets();
Target peer_target();

void require(bool holds, const std::string& promise);
void require_one_line(std::string_view text, size_t max_length = SIZE_MAX);

}  // namespace belfry::fuzz
