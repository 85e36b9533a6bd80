// The sending end of a UD stream. A stream runs one way, and its sender gives it a name that no other has, so
// it needs no handshake: packet 0 tells the receiver where to acknowledge.
#pragma once

#include "transport/base/endpoint.h"
#include "transport/base/operation.h"
#include "transport/ud/stream.h"

namespace belfry::transport::ud {

struct UdEndpoint;
struct Unretired;

// What an endpoint needs only while it sends. Its sequence numbers: acked <= resend_next <= resend_end.
struct Flight : Hook<Flight>, Hook<Unretired> {
  UdEndpoint* ep = nullptr;
  OperationList window;       // packets, and flushes, in the order of their sequence numbers
  Operation* mark = nullptr;  // a packet that asked for an acknowledgement, up to which that frees them all
  uint16_t acked = 0;
  uint16_t requested = 0;  // an acknowledgement up to here has been asked for
  uint16_t resend_next = 0;
  uint16_t resend_end = 0;
  uint16_t recovery_end = 0;  // what was in flight at the last loss
  uint8_t gap_reports = 0;    // for the packet at `acked`
  bool has_waiters = false;   // the window may hold more than plain buffers
  bool is_recovering = false;
  bool has_news = true;  // since the timer last looked
  uint32_t retransmits = 0;
  std::optional<uint32_t> horizon;  // of the CQ, when the timer ran out
  Clock::time_point silent_since;
  Clock::time_point resend_at;
  Seconds patience{};
};

// A job may have one for every rank, most of them idle, so every byte counts.
struct UdEndpoint : Endpoint {
  using Endpoint::Endpoint;

  uint16_t in_flight() const { return flight != nullptr ? next_psn - flight->acked : 0; }
  bool is_idle() const { return flight == nullptr || flight->window.empty(); }
  // Of one packet.
  size_t max_payload() const {
    return verbs::mtu_bytes(static_cast<ibv_mtu>(peer->address.device.mtu)) - sizeof(StreamId);
  }

  StreamId stream = 0;
  Flight* flight = nullptr;  // there is one while `quota` is not 0
  uint16_t next_psn = 0;
  uint16_t window_size = 0;
  uint16_t cancelled_until = 0;  // the send queue's counter, when it no longer reads our packets
  bool is_open : 1 = false;
  bool has_met_loss : 1 = false;
  bool is_draining : 1 = false;
};

static_assert(sizeof(UdEndpoint) == 80);

}  // namespace belfry::transport::ud
