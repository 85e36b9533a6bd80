#pragma once

#include <optional>

#include "mlx5/doorbell.h"
#include "mlx5/send_ring.h"
#include "verbs/port.h"
#include "verbs/retry.h"

namespace belfry::verbs {

enum class QpKind : uint8_t { kRc, kUd, kDcInitiator, kDcTarget };

// What the QPs of one interface have in common.
struct QpSetup {
  const Port* port = nullptr;
  ibv_pd* pd = nullptr;
  ibv_cq* cq = nullptr;
  ibv_srq* srq = nullptr;
  void* owner = nullptr;  // comes back with async events
  unsigned send_blocks = 0;
  bool scatter_to_cqe = false;
  uint32_t access_key = 0;  // the Q_Key or the DC key
  RetryPolicy retry{};
};

class QueuePair {
 public:
  // `setup` must outlive the QP. An RC QP then waits for connect(); the others are ready.
  QueuePair(QpKind kind, const QpSetup& setup);

  uint32_t number() const { return qp_->qp_num; }
  QpKind kind() const { return kind_; }
  mlx5::SendRing send_ring() const;
  mlx5::Doorbell doorbell() const;

  void connect(const Destination& destination, uint32_t remote_qpn, ibv_mtu mtu);
  // Moves to the error state, where every WQE is flushed. False when the device no longer answers.
  bool stop() noexcept;
  // Takes a failed UD QP or DC initiator through RESET, and readies it again.
  void restart();
  std::optional<ibv_qp_attr> query() const noexcept;

 private:
  void initialise();
  void activate(ibv_qp_attr receiving, int mask);
  void move_to(ibv_qp_state state, ibv_qp_attr attributes, int mask);

  const QpSetup& setup_;
  QpHandle qp_;
  QpKind kind_;
};

}  // namespace belfry::verbs
