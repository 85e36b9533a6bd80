// Everything that Belfry parses, as functions of arbitrary bytes.
#pragma once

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

}  // namespace belfry::fuzz
