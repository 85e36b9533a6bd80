#pragma once

#include <uct/api/uct.h>

#include "transport/base/list.h"
#include "transport/peer.h"

namespace belfry::transport {

struct SendQueue;
struct Scheduled;

// An endpoint's waiting requests: a ring, linked through their private bytes and held by its newest.
class PendingQueue {
 public:
  bool empty() const { return newest_ == nullptr; }
  uct_pending_req_t& front() const { return *state(*newest_).next; }
  static bool may_run_async(uct_pending_req_t& request) { return state(request).may_run_async; }

  void push_front(uct_pending_req_t& request, bool may_run_async) {
    uct_pending_req_t* oldest = &request;
    if (empty()) {
      newest_ = &request;
    } else {
      oldest = std::exchange(state(*newest_).next, &request);
    }
    state(request) = {.next = oldest, .may_run_async = may_run_async};
  }

  void push_back(uct_pending_req_t& request, bool may_run_async) {
    push_front(request, may_run_async);
    newest_ = &request;
  }

  uct_pending_req_t& pop() {
    uct_pending_req_t& oldest = front();
    state(*newest_).next = state(oldest).next;
    if (&oldest == newest_) {
      newest_ = nullptr;
    }
    return oldest;
  }

 private:
  struct [[gnu::may_alias]] State {
    uct_pending_req_t* next;
    bool may_run_async;
  };

  static_assert(sizeof(State) <= UCT_PENDING_REQ_PRIV_LEN);
  static State& state(uct_pending_req_t& request) { return *reinterpret_cast<State*>(request.priv); }

  uct_pending_req_t* newest_ = nullptr;
};

// All that a DC endpoint is, so every byte counts.
struct Endpoint : uct_ep_t, Hook<Scheduled> {
  Endpoint(uct_iface_h interface, SendQueue& send_queue) : uct_ep_t{interface}, queue(&send_queue) {}

  template <typename Derived = Endpoint>
  [[gnu::always_inline]] static Derived& of(uct_ep_h handle) {
    return static_cast<Derived&>(*handle);
  }

  bool has_failed() const { return status != UCS_OK; }
  bool has_duties() const { return is_doomed || owes_control || owes_probe; }

  SendQueue* queue;  // never null
  PeerRef peer;      // null until it is connected
  PendingQueue pending;
  uint16_t quota = 0;  // messages that the fast path may still send
  ucs_status_t status = UCS_OK;
  bool has_written = false;    // to remote memory, since the last remote flush
  bool is_doomed : 1 = false;  // a progress call is to fail it
  bool is_invalidated : 1 = false;
  bool is_cancelled : 1 = false;
  bool handler_knows : 1 = false;
  bool has_worked : 1 = false;
  bool owes_control : 1 = false;  // a credit grant, or on UD a retransmission
  bool owes_probe : 1 = false;
  bool awaits_grant : 1 = false;
  bool was_starved : 1 = false;      // of credits, at the last timer tick
  bool next_is_message : 1 = false;  // its first pending request was refused for want of credits
  uint32_t pending_count : 22 = 0;   // for other threads, which must not follow the queue
};

static_assert(sizeof(Endpoint) == 56);

}  // namespace belfry::transport
