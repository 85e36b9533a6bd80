#include "tool/fault.h"

#include <fmt/core.h>

#include <stdexcept>

#include "sim/control.h"
#include "tool/environment.h"
#include "tool/failure.h"
#include "tool/terminal.h"
#include "tool/words.h"

namespace belfry::tool {

int fault(const FaultOptions& options) try {
  std::string fabric = options.fabric.empty() ? variable("BELFRY_SIM_FABRIC") : options.fabric;
  if (fabric.empty()) {
    fabric = sim::kDefaultFabric;
  }
  if (!options.faults.empty()) {
    const unsigned processes = sim::send_fault(fabric, join(options.faults, ";"));
    fmt::print("given to {} process{} on fabric '{}'\n", processes, processes == 1 ? "" : "es",
               printable(fabric));
    return 0;
  }
  const std::vector<sim::LiveFault> faults = sim::list_faults(fabric);
  if (faults.empty()) {
    note("fabric '" + fabric + "' has been given no fault");
    return 0;
  }
  fmt::print("{}\n", styled(Style::kBold, "   FIRED  FAULT"));
  for (const sim::LiveFault& live : faults) {
    fmt::print("{:8}  {}\n", live.fired, printable(live.spec));
  }
  return 0;
} catch (const std::invalid_argument& error) {
  throw Failure(error.what(), kBadUsage);
}

}  // namespace belfry::tool
