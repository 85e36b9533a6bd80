#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sim/control.h"
#include "sim/fault_spec.h"
#include "sim/host.h"

namespace belfry::sim {

struct Settings {
  std::string fabric;
  bool manual = false;
  Host host;
  std::vector<FaultSpec> faults;
  bool strict = false;
  std::optional<uint64_t> chaos;
};

SettingsText read_environment();
Settings parse_settings(const SettingsText& text);
std::string parse_fabric_name(std::string_view text);

// The rank that a launcher gave this process, or -1.
int launcher_rank();

}  // namespace belfry::sim
