#include "bench/case.h"

#include <algorithm>
#include <map>
#include <sstream>
#include <stdexcept>

namespace belfry::bench {
namespace {

constexpr size_t kOperations = 4096;
constexpr size_t kBytes = 32 << 20;   // caps a burst and a measurement: copying under callgrind is slow
constexpr size_t kPendingRounds = 8;  // each has to fill the transport's whole window first

size_t parse_number(const std::string& text) {
  if (text.empty() || text.find_first_not_of("0123456789") != std::string::npos) {
    throw std::invalid_argument("'" + text + "' is neither a number nor a known variant");
  }
  return std::stoul(text);
}

}  // namespace

Case Case::parse(const std::string& name) {
  Case parsed;
  parsed.name = name;
  const std::map<std::string, bool*> flags = {{"completion", &parsed.completion},
                                              {"pending", &parsed.pending},
                                              {"reply", &parsed.reply},
                                              {"traced", &parsed.traced},
                                              {"untraced", &parsed.untraced}};
  const std::map<std::string, size_t*> numbers = {
      {"burst", &parsed.burst}, {"endpoints", &parsed.endpoints}, {"idle", &parsed.idle}};

  std::istringstream parts(name);
  std::getline(parts, parsed.operation, '/');
  for (std::string part; std::getline(parts, part, '/');) {
    const size_t equals = part.find('=');
    if (const auto flag = flags.find(part); flag != flags.end()) {
      *flag->second = true;
    } else if (const auto number = numbers.find(part.substr(0, equals)); number != numbers.end()) {
      *number->second = parse_number(part.substr(equals + 1));
    } else {
      parsed.size = parse_number(part);
    }
  }
  if (parsed.size == 0 || parsed.burst == 0 || parsed.endpoints == 0) {
    throw std::invalid_argument("size, burst and endpoints must be at least 1");
  }
  parsed.burst = std::clamp<size_t>(kBytes / parsed.size, 1, parsed.burst);
  return parsed;
}

size_t Case::rounds() const {
  // Enough on each endpoint for several turns of completion moderation.
  const size_t operations = std::max(kOperations, 64 * endpoints);
  return pending ? kPendingRounds : std::max<size_t>(std::min(operations, kBytes / size) / burst, 1);
}

}  // namespace belfry::bench
