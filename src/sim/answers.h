// A responder's answers on their way out. They wait in a queue when the lane is full, so requests are always
// taken and two processes can never block each other.
#pragma once

#include "sim/adapter.h"

namespace belfry::sim {

// The answers to one run of packets from one peer.
class Answers {
 public:
  Answers(Adapter& adapter, Peer& peer) : adapter_(adapter), peer_(peer) {}

  const Peer& peer() const { return peer_; }

  // Acknowledgements that follow each other become one.
  void acknowledge(const Packet& request);

  void send(const Packet& request, PacketKind kind, uint8_t detail = 0);
  void send_old_value(const Packet& request, uint64_t value);
  void finish();

 private:
  void flush_ack();
  void enqueue(Answer answer);

  Adapter& adapter_;
  Peer& peer_;
  std::optional<Packet> ack_;
};

bool send_owed_answers(Adapter& adapter);

}  // namespace belfry::sim
