// What a program outside the simulator needs to configure it and to talk to a live fabric.
// Everything here throws std::invalid_argument or std::runtime_error, with a message for the user.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace belfry::sim {

inline constexpr std::string_view kDefaultFabric = "default";

// The values of the BELFRY_SIM_* variables of the same names. An empty one takes its default.
struct SettingsText {
  std::string fabric;
  std::string step;
  std::string link;
  std::string host;
  std::string fault;
  std::string strict;
  std::string chaos;
};

void validate_settings(const SettingsText& text);

// Gives faults, joined by ';', or "clear" to the processes on a fabric, and waits briefly until they have
// taken them. Returns how many processes there are; a fabric without any is an error.
unsigned send_fault(std::string_view fabric, std::string_view faults);

struct LiveFault {
  std::string spec;
  uint64_t fired;  // in all processes together
};

// What send_fault has given to the fabric since the last "clear".
std::vector<LiveFault> list_faults(std::string_view fabric);

}  // namespace belfry::sim
