// dc_belfry: endpoints borrow a DC initiator while they have work in flight, and keep it until another needs
// it. An initiator serves one endpoint at a time, so a dead peer holds up nobody else.
#pragma once

#include <deque>
#include <flat_set>

#include "transport/reliable/interface.h"

namespace belfry::transport::dc {

class DcInterface final : public reliable::ReliableInterface {
 public:
  explicit DcInterface(const ucx::Opening& opening);
  DcInterface(const DcInterface&) = delete;
  DcInterface& operator=(const DcInterface&) = delete;
  ~DcInterface() override;

  void describe(uct_iface_attr_t& attributes) const noexcept override;

 private:
  struct Initiator : SendQueue {
    using SendQueue::SendQueue;

    Initiator* next = this;  // they form a ring
    unsigned turns = 0;      // times that its owner has asked to post, since it got it
    bool carries_grant = false;
  };

  // A target does not know its senders, so a request says where the grant is to go.
  struct GrantRequest {
    PeerAddress sender;
    mlx5::Be32 endpoint;
  };

  struct OwedGrant {
    PeerRef peer;
    mlx5::Be32 endpoint;

    std::pair<const Peer*, uint32_t> asker() const { return {peer.get(), endpoint.raw()}; }
  };

  Endpoint& create_endpoint(const uct_ep_params_t& params) override;
  void halt(Endpoint& ep, OperationList& lost) override;
  void dispose(Endpoint& ep) override;
  unsigned housekeep() override;

  // initiators.cc
  bool reopen(Endpoint& ep) override;
  bool claim_queue(Endpoint& ep) override;
  void wait(Endpoint& ep) override;
  Initiator* find_initiator();
  Initiator* add_or_squeeze();
  Initiator& add_initiator();
  void lend(Initiator& initiator, Endpoint& ep);
  void take_back(SendQueue& initiator);
  void serve_waiters();

  // grants.cc
  void request_grant(Endpoint& ep, mlx5::Control& message) override;
  void probe_starved(Endpoint& ep) override { post_request(ep, mlx5::kSignalled); }
  void on_control(const mlx5::Cqe& cqe) override;
  void send_owed(Endpoint& ep) override;
  void post_request(Endpoint& ep, uint8_t flags);
  bool may_grant() const;
  void schedule_grants();
  void send_grants();

  size_t max_initiators_;
  SendQueue no_queue_;  // always closed, and always idle
  verbs::QueuePair target_;
  std::deque<Initiator> initiators_;
  Initiator* next_initiator_ = nullptr;
  bool can_grow_ = true;
  unsigned contention_ = 0;  // careful posts left until initiators are no longer taken to be scarce
  List<Endpoint, Scheduled> waiters_;
  Endpoint granter_{handle(), no_queue_};  // leads to each of those peers in turn
  std::deque<OwedGrant> owed_grants_;
  std::flat_set<std::pair<const Peer*, uint32_t>>
      askers_;  // of those grants; a starved one asks again and again
};

}  // namespace belfry::transport::dc
