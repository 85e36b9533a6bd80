// Adding faults, and carrying out those that need no traffic: async events and port changes.
#pragma once

#include "sim/adapter.h"

namespace belfry::sim {

void add_faults(Adapter& adapter, const std::vector<FaultSpec>& specs);

// A process that is `joining` takes the state of the network, but not the mishaps from before its time.
bool take_fabric_faults(Adapter& adapter, bool joining);

bool run_incidents(Adapter& adapter);

}  // namespace belfry::sim
