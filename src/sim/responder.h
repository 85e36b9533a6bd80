// The receiving end of RC and DC: it checks each request, carries it out in this process's memory, and
// answers.
#pragma once

#include "sim/answers.h"

namespace belfry::sim {

void receive_request(Adapter& adapter, Answers& answers, const Packet& request,
                     std::span<const std::byte> payload);

void drop_dc_connections(Adapter& adapter, QueuePair& qp, ProcessId peer);

}  // namespace belfry::sim
