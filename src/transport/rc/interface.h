// rc_belfry: a connected QP for each endpoint.
#pragma once

#include "transport/reliable/interface.h"

namespace belfry::transport::rc {

class RcInterface final : public reliable::ReliableInterface {
 public:
  explicit RcInterface(const ucx::Opening& opening);
  RcInterface(const RcInterface&) = delete;
  RcInterface& operator=(const RcInterface&) = delete;
  ~RcInterface() override;

  void describe(uct_iface_attr_t& attributes) const noexcept override;
  ucs_status_t connect(uct_ep_h ep, const ucx::RemoteAddresses& remote) noexcept override;

 private:
  // Its endpoint owns it; after that, `retired_` does.
  struct Queue : SendQueue {
    using SendQueue::SendQueue;

    std::optional<mlx5::Cqe> lost_grant;
    std::optional<uint32_t> horizon;  // of the CQ, once it is retired
  };

  Endpoint& create_endpoint(const uct_ep_params_t& params) override;
  void halt(Endpoint& ep, OperationList& lost) override;
  void dispose(Endpoint& ep) override;
  unsigned housekeep() override;
  void on_send_error(SendQueue& queue, Failure& failure) override;
  void on_last_wqe(SendQueue& queue) override;

  bool claim_queue(Endpoint& ep) override { return tx.has_room(*ep.queue); }
  void request_grant(Endpoint& ep, mlx5::Control& message) override;
  void on_control(const mlx5::Cqe& cqe) override;
  void send_owed(Endpoint& ep) override;

  void destroy_queue(SendQueue& queue);

  // Until its last WQE is reached, a stopped QP may hold a receive buffer; and libmlx5 does not clean a CQ
  // that we poll. So a QP outlives its endpoint, in one of these.
  List<SendQueue, Retired> awaiting_last_wqe_;
  List<SendQueue, Retired> retired_;
};

}  // namespace belfry::transport::rc
