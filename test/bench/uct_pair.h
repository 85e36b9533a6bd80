// A sender and a receiver in one process, with the adapter moved by hand between their windows.
#pragma once

#include "bench/meter.h"
#include "bench/simulator.h"
#include "bench/uct_node.h"

namespace belfry::bench {

class UctPair {
 public:
  UctPair(Meter& meter, Domain& domain) : meter_(meter), sender_(domain), receiver_(domain) {}
  UctPair(const UctPair&) = delete;
  UctPair& operator=(const UctPair&) = delete;
  ~UctPair() = default;

  Node& sender() { return sender_; }
  Node& receiver() { return receiver_; }

  // Adds endpoints, and sends one message on each, so that lazy set-up is over.
  void connect(size_t endpoints) {
    for (size_t i = 0; i < endpoints; ++i) {
      Node::connect(sender_, receiver_);
      greet(sender_.endpoints() - 1);
    }
  }

  void greet(size_t endpoint) {
    const size_t before = receiver_.received();
    ucs_status_t status = UCS_ERR_NO_RESOURCE;
    repeat_until([&] { return receiver_.received() > before; },
                 [&] {
                   if (status == UCS_ERR_NO_RESOURCE) {
                     status = uct_ep_am_short(sender_.endpoint(endpoint), kAmId, 0, nullptr, 0);
                   }
                   settle();
                 });
  }

  // Delivers what was posted, and whatever that causes in turn.
  void settle() {
    simulator::run();
    do {
      meter_.window(Side::kReceive, [&] { receiver_.drain(); });
      simulator::run();
      meter_.window(Side::kSend, [&] { sender_.drain(); });
    } while (simulator::run());
  }

  // Waits until neither side has anything outstanding.
  void flush() {
    repeat_until(
        [&] {
          const ucs_status_t sent = uct_iface_flush(sender_.iface(), 0, nullptr);
          return uct_iface_flush(receiver_.iface(), 0, nullptr) == UCS_OK && sent == UCS_OK;
        },
        [&] { settle(); });
    if (sender_.failures() + receiver_.failures() != 0) {
      throw std::runtime_error("an endpoint failed");
    }
  }

 private:
  Meter& meter_;
  Node sender_;
  Node receiver_;
};

}  // namespace belfry::bench
