// The host's side of `belfry doctor`: devices, ports, limits and the PCIe path.
#pragma once

#include <string>
#include <vector>

#include "tool/finding.h"

namespace belfry::tool {

struct HostReport {
  std::vector<Finding> findings;
  std::vector<std::string> usable_ports;
};

HostReport examine_host();

}  // namespace belfry::tool
