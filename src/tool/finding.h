// One line of `belfry doctor`, and how it gets there from the probe.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace belfry::tool {

enum class Verdict { kOk, kHint, kWarning, kFailure };

struct Finding {
  Verdict verdict;
  std::string check;    // ucx, settings, device, port, gid, memlock, iommu, acs or selftest
  std::string subject;  // such as mlx5_0:1; empty for the host as a whole
  std::string text;
  std::string fix{};
};

std::string_view name_of(Verdict verdict);

// As one line, with its end. Tabs and line ends in the fields become spaces.
std::string encode(const Finding& finding);
std::optional<Finding> decode(const std::string& line);

}  // namespace belfry::tool
