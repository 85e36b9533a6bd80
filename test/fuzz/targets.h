// Everything that Belfry parses, as functions of arbitrary bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace belfry::fuzz {

struct Target {
  std::string name;
  // Returns whether the input got past the first checks. Throws std::domain_error if a promise is broken.
  std::function<bool(std::string_view input)> run;
  std::vector<std::string> seeds;  // good inputs, and those that once broke it
};

std::vector<Target> targets();
Target peer_target();

// Not among them, because it needs the module and the simulator, stepped by hand.
Target datagram_target();

void require(bool holds, const std::string& promise);
void require_one_line(std::string_view text, size_t max_length = SIZE_MAX);

}  // namespace belfry::fuzz
