// Unreliable datagrams, on both ends.
#pragma once

#include "sim/adapter.h"

namespace belfry::sim {

// False if it has to wait for room in the lane.
bool send_datagram(Adapter& adapter, QueuePair& qp, Packet packet, const GatherList& data);
void receive_datagram(Adapter& adapter, const Peer& sender, const Packet& packet,
                      std::span<const std::byte> payload);

// Returns whether any are still to be sent.
bool release_late_datagrams(Adapter& adapter);

}  // namespace belfry::sim
