// Calls that UCP makes and libuct exports, but that no package installs a header for.
#pragma once

#include <optional>

#include "transport/harness/node.h"

namespace belfry::test {

ucs_status_t invalidate(const Endpoint& endpoint);

// Nothing on a UCX that has no such call.
std::optional<bool> is_connected(const Endpoint& endpoint, const Card& peer);

struct Estimate {
  double send_overhead;
  double receive_overhead;
  double latency;
  double bandwidth;
};
Estimate estimate(const Node& node, Kind kind);

// Whether the domain tells UCP that it can invalidate keys for remote access.
bool invalidates_keys(const Domain& domain);
Grant revocable_grant(const Domain& domain, const Region& region);
// Deregisters. `revoked` completes when the region's revocable grants no longer work.
ucs_status_t revoke(const Domain& domain, Region& region, Completion& revoked);

}  // namespace belfry::test
