// The queues that an interface's QPs share.
#pragma once

#include "mlx5/completion_ring.h"
#include "mlx5/receive_ring.h"
#include "verbs/device.h"

namespace belfry::verbs {

// A protection domain whose QPs have a doorbell register to themselves.
class PrivateDoorbell {
 public:
  explicit PrivateDoorbell(const Device& device);

  ibv_pd* pd() const { return pd_; }

 private:
  ibv_pd* pd_;
  ThreadDomain thread_;
  ProtectionDomain parent_;
};

class CompletionQueue {
 public:
  // `owner` comes back with this queue's async events.
  CompletionQueue(const Device& device, unsigned entries, unsigned entry_size, void* owner);

  ibv_cq* get() const { return cq_.get(); }
  int event_fd() const { return channel_->fd; }

  // Takes the events that have come, so that the descriptor is quiet, and asks for the next.
  void arm();

  mlx5::CompletionRing ring;

 private:
  CompletionChannel channel_;
  CqHandle cq_;
  unsigned events_seen_ = 0;
};

class SharedReceiveQueue {
 public:
  // WQEs 0 to `capacity` exist, and `capacity` of them can be posted at once.
  SharedReceiveQueue(const Device& device, unsigned capacity, void* owner);

  ibv_srq* get() const { return srq_.get(); }

  mlx5::ReceiveRing ring;

 private:
  SrqHandle srq_;
};

}  // namespace belfry::verbs
