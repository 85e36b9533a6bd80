#include "sim/settings.h"

#include <charconv>
#include <cstdlib>

#include "sim/text.h"

namespace belfry::sim {
namespace {

constexpr size_t kLongestFabricName = 200;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

SettingsText read_environment() {
  return {.fabric = variable("BELFRY_SIM_FABRIC"),
          .step = variable("BELFRY_SIM_STEP"),
          .link = variable("BELFRY_SIM_LINK"),
          .host = variable("BELFRY_SIM_HOST"),
          .fault = variable("BELFRY_SIM_FAULT"),
          .strict = variable("BELFRY_SIM_STRICT"),
          .chaos = variable("BELFRY_SIM_CHAOS")};
}

std::string parse_fabric_name(std::string_view text) {
  const Option name("fabric", text);
  if (name.value().size() > kLongestFabricName) {
    name.refuse("at most " + std::to_string(kLongestFabricName) + " bytes long");
  }
  return std::string(name.value().empty() ? kDefaultFabric : name.value());
}

Settings parse_settings(const SettingsText& text) {
  Settings settings;
  settings.fabric = parse_fabric_name(text.fabric);
  settings.host = parse_host(text.host, text.link, settings.fabric);
  settings.faults = parse_faults(text.fault);
  if (const Option step("step", text.step); !step.value().empty()) {
    settings.manual = step.keyword({{"auto", 0}, {"manual", 1}}) != 0;
  }
  if (const Option strict("strict", text.strict); !strict.value().empty()) {
    settings.strict = strict.flag();
#ifndef __x86_64__
    if (settings.strict) {
      strict.refuse("0 here: trapping single stores needs x86-64");
    }
#endif
  }
  if (const Option chaos("chaos", text.chaos); !chaos.value().empty()) {
    settings.chaos = chaos.number(0, UINT64_MAX);
  }
  return settings;
}

int launcher_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const std::string value = variable(name);
    int rank = 0;
    if (std::from_chars(value.data(), value.data() + value.size(), rank).ec == std::errc()) {
      return rank;
    }
  }
  return -1;
}

}  // namespace belfry::sim
