// The sending end: transmit.cc turns WQEs into packets, and requester.cc turns answers and timeouts into
// CQEs. A retry goes back to the oldest WQE and sends everything again.
#pragma once

#include "sim/adapter.h"

namespace belfry::sim {

struct Turn {
  bool worked;
  bool has_more;  // otherwise the QP waits for a doorbell, an answer or a timer
};

Turn transmit(Adapter& adapter, QueuePair& qp, unsigned most_packets);

void receive_answer(Adapter& adapter, const Packet& answer, std::span<const std::byte> payload);
void handle_timer(Adapter& adapter, QueuePair& qp);

// Completes the WQEs before message `psn` that need no data, and then any that was found to be faulty.
void retire(Adapter& adapter, QueuePair& qp, uint32_t psn);

// No answer to message `psn` will come.
void expect_silence(Adapter& adapter, QueuePair& qp, uint32_t psn);
void lose_route(Adapter& adapter, QueuePair& qp);

}  // namespace belfry::sim
