#pragma once

#include <optional>

#include "diag/cause.h"
#include "mlx5/receive_ring.h"
#include "transport/base/send_queue.h"
#include "transport/peer.h"

namespace belfry::transport {

// What is noted when something fails. It is cheap to take, and outlives the endpoint.
struct Failure {
  explicit Failure(const diag::Cause& why) : cause(why) {}
  Failure(const diag::Cause& why, const mlx5::Cqe& entry) : cause(why), cqe(entry) {}

  diag::Cause cause;
  std::optional<mlx5::Cqe> cqe;
  std::optional<mlx5::ReceiveWqe> receive_wqe;
  const SendQueue* queue = nullptr;  // neither reused nor freed until the report is out
  PeerRef peer;
  std::optional<bool> ever_worked;
  uint64_t key_moment = 0;
};

class Interface;

// Logs it, and appends it to the report file, as far as the settings ask. If nobody accepted the failure, or
// its level is fatal, this ends the process.
void report(const Interface& interface, const Failure& failure, bool accepted) noexcept;

// Stops the process, the first time only, and if it was asked for.
void freeze_if_wanted(const Interface& interface) noexcept;

}  // namespace belfry::transport
