// What RC, DC and UD share. Its parts are in interface.cc (set-up), endpoints.cc, progress.cc, pending.cc,
// failures.cc and status.cc; the inline data paths are entry.h, post.h and poll.h.
#pragma once

#include <mutex>

#include "transport/base/endpoint.h"
#include "transport/base/mailbox.h"
#include "transport/base/receiver.h"
#include "transport/base/slab.h"
#include "transport/base/transmitter.h"
#include "transport/control/status.h"
#include "transport/domain.h"
#include "transport/report/failure.h"
#include "transport/report/tracer.h"

namespace belfry::diag {
struct Report;
}

namespace belfry::transport {

// How one transport differs from the others in its set-up.
struct Profile {
  verbs::QpKind kind;  // of the QP that an address names
  size_t endpoint_size;
  size_t wire_prefix = 0;     // bytes of its own before a message's payload
  size_t receive_prefix = 0;  // and with what the adapter adds
  unsigned first_receives;
  verbs::RetryPolicy retry{};
  bool is_async = false;  // whether the async thread works on it too
};

// In bytes, but for the numbers of pieces.
struct Limits {
  size_t am_short;
  size_t am_buffer;
  size_t am_header;
  size_t am_pieces;
  size_t put_short = 0;
  size_t rma_length = 0;
  size_t rma_pieces = 0;
  uint64_t atomics32 = 0;  // bits by uct_atomic_op_t
  uint64_t atomics64 = 0;
};

// Only messages use up a receiver's buffers.
enum class Traffic : uint8_t { kMessage, kMemory };

class Interface : public ucx::Interface {
 public:
  // Makes one, and lets the rest of the process see it once it is whole.
  template <typename Transport>
  static std::unique_ptr<ucx::Interface> open(const ucx::Opening& opening) {
    auto self = std::make_unique<Transport>(opening);
    self->go_public();
    return self;
  }

  template <typename Derived = Interface>
  [[gnu::always_inline]] static Derived& of(uct_iface_h handle) {
    return ucx::Interface::of<Derived>(handle);
  }

  const char* name() const { return name_; }
  ucs_log_level_t failure_level() const { return static_cast<ucs_log_level_t>(config_.base.failure); }
  // Held by every call from outside, on an interface that several threads may enter.
  std::unique_lock<ucx::AsyncLock> enter() {
    return needs_lock ? std::unique_lock(lock) : std::unique_lock(lock, std::defer_lock);
  }

  // The careful way to post, for when the fast path's one test fails: admit, build the WQE's body, send.
  // control.segments counts the body.
  ucs_status_t admit(Endpoint& ep, Traffic traffic);
  virtual void send(Endpoint& ep, mlx5::Control control, StagedWqe& wqe) = 0;

  // Gives an endpoint that has been quiet what its fast path lacks, if it may send and that is at hand.
  virtual bool reopen(Endpoint& /*ep*/) { return false; }

  // For poll.h.
  [[gnu::always_inline]] void begin_pass() {
    agenda.begin_pass();
    tx.begin_pass();
  }
  [[gnu::always_inline]] void end_pass() {
    tx.end_pass();
    agenda.end_pass();
  }
  void complete_run() noexcept;
  void fail_run() noexcept;
  void complete_one(const mlx5::Cqe& cqe);
  void grow_if_behind();
  // What a progress call does before it polls. Returns whether it made callbacks.
  unsigned catch_up();
  unsigned run_agenda();
  // Each buffer is a CQE to come, so the CQ's room goes back first.
  [[gnu::always_inline]] void publish_receives() {
    cq.ring.publish();
    rx.publish();
  }

  // Any thread may ask. What it reads of the queues may be a moment out of date.
  control::InterfaceStatus status(bool with_peers) const;
  virtual void add_timer_settings(diag::Report& report) const = 0;
  // Before the interface closes or the process exits.
  virtual void take_leave() noexcept {}

  void describe(uct_iface_attr_t& attributes) const noexcept override;
  ucx::OperationCosts costs() const noexcept override;
  void require_reachable(const ucx::RemoteAddresses& remote, bool same_device) const override;
  ucs_status_t connect(uct_ep_h ep, const ucx::RemoteAddresses& remote) noexcept override;
  bool is_connected(uct_ep_h ep, const ucx::RemoteAddresses& remote) const noexcept override;
  ucs_status_t invalidate(uct_ep_h ep) noexcept override;

 private:
  struct Release : uct_recv_desc_t {
    Interface* interface;
  };

  const char* name_;
  const IbConfig config_;
  Release release_;

 public:
  // In the order of their making. The data path and the reports use them directly.
  Domain& domain;
  const Profile profile;
  const verbs::Port port;
  const verbs::Routes routes{port.source.entry, port.wishes.reach};
  const Identity identity;
  const DeviceAddress device_address;
  const size_t body_offset;  // of a WQE: past the control segment and the address vector
  const bool needs_lock;
  ucx::AsyncLock lock;
  Mailbox mailbox;
  Agenda agenda;
  Counters counters;
  Limits limits;
  const unsigned max_poll;
  verbs::CompletionQueue cq;
  Receiver rx;
  Pool buffers;                                    // of Operations with room for a message
  Pool records;                                    // of Operations with room for an atomic's reply
  Operation& scratch = records.take<Operation>();  // for replies that nobody reads
  const Tracer tracer{*this};
  bool is_async_pass = false;  // the async thread is polling, and may call only what is marked for it
  bool counters_are_printed = false;
  Transmitter tx;

 protected:
  // Notices when a callback destroys an endpoint.
  struct Watch : Hook<Watch> {
    Watch(Interface& interface, Endpoint& watched) : ep(&watched) { interface.watches_.push_back(*this); }
    bool is_gone() const { return ep == nullptr; }

    Endpoint* ep;
  };

  Interface(const ucx::Opening& opening, const IbConfig& config, const Profile& transport_profile);

  // What each transport provides.

  // Throws if it cannot.
  virtual Endpoint& create_endpoint(const uct_ep_params_t& params) = 0;
  // Whether `ep` can post now, pending requests aside. If not, some CQE will schedule it.
  virtual bool has_resources(Endpoint& ep, Traffic traffic) = 0;
  // `ep` has pending requests, but no resources.
  virtual void wait(Endpoint& /*ep*/) {}
  // Posts the control messages that `ep` owes, as far as there is room.
  virtual void send_owed(Endpoint& ep) = 0;
  // `ep` is doomed. Returns the cause once nothing stands in the way of failing it.
  virtual std::optional<diag::Cause> ripen(Endpoint& ep) = 0;
  // `ep` sends no more. Moves what has to be completed into `lost`.
  virtual void halt(Endpoint& ep, OperationList& lost) = 0;
  // After halt(): lets go of its queue, and runs its destructor.
  virtual void dispose(Endpoint& ep) = 0;
  // The first error CQE of a queue.
  virtual void on_send_error(SendQueue& queue, Failure& failure) = 0;
  virtual void on_qp_event(const AsyncEvent& event) = 0;
  virtual void on_mail() {}
  // The transport's own work at the end of a progress call. Returns how many callbacks it made.
  virtual unsigned housekeep() = 0;
  virtual ucs_status_t flush(Endpoint& ep, bool remote, uct_completion_t* completion) noexcept = 0;
  // `ep` is marked as failed. It may be called again, until it returns UCS_OK.
  virtual ucs_status_t cancel(Endpoint& ep, uct_completion_t* completion) = 0;
  virtual bool flush_all() = 0;  // true when nothing is in flight
  virtual ucs_status_t check(Endpoint& ep, uct_completion_t* completion) noexcept = 0;
  virtual void describe_work(const Endpoint& ep, control::PeerStatus& status) const = 0;

  // What the transports build on.

  // What all endpoints draw on.
  bool has_shared_resources() {
    return (shared_queue_ == nullptr ? tx.has_credit()
                                     : !shared_queue_->is_stopped && tx.has_room(*shared_queue_)) &&
           buffers.reserve(buffers_per_post_) && records.reserve(1);
  }
  void close_fast_path(Endpoint& ep) {
    shared_queue_ == nullptr ? ep.queue->close() : static_cast<void>(ep.quota = 0);
  }

  QueueAddress address_of(const verbs::QueuePair& qp) const;
  PeerRef find_peer(const ucx::RemoteAddresses& remote);
  // A peer that has reached us gets its reply tried, whatever our routes and settings say.
  enum class Direction : uint8_t { kOutward, kReply };
  PeerRef find_peer(const PeerAddress& claimed, Direction direction);
  PeerRef peer_of(const uct_ep_params_t& params);
  void add_queue(SendQueue& queue);
  void remove_queue(SendQueue& queue);

  template <typename Derived>
  Derived& make_endpoint(SendQueue& queue, PeerRef&& peer) {
    const std::scoped_lock registry(registry_mutex_);
    auto& ep = *new (endpoints_.allocate()) Derived(handle(), queue);
    ep.peer = std::move(peer);
    return ep;
  }
  uint32_t slot_of(const Endpoint& ep) const;
  Endpoint* find_endpoint(uint32_t slot) const;
  template <typename Visit>
  void for_each_endpoint(Visit visit) {
    for (uint32_t slot = 0; slot < endpoint_slots(); ++slot) {
      if (Endpoint* ep = find_endpoint(slot)) {
        visit(*ep);
      }
    }
  }
  void destroy(Endpoint& ep);
  // For the transport's destructor. No callback is made.
  void destroy_all_endpoints();

  // Has the end of this progress call, or the next one, look at the endpoint's duties and pending requests.
  void schedule(Endpoint& ep);
  // Resources have come back: shared ones, and those of `ep` if there is one.
  void wake_waiters(Endpoint* ep);
  void doom(Endpoint& ep);
  // From then on sends are refused, and pending requests only wait to be purged.
  void mark_failed(Endpoint& ep, ucs_status_t status);
  bool may_pass_pending(const Endpoint& ep) const { return ep.pending.empty() || serving_ == &ep; }
  bool is_serving(const Endpoint& ep) const { return serving_ == &ep; }
  // Adds a record that completes at `end`. It returns what a flush does.
  ucs_status_t notify_at(OperationList& list, uint16_t end, uct_completion_t* completion,
                         Operation::Kind kind = Operation::Kind::kNotify);
  void retire(SendQueue& queue) {
    if (queue.has_records()) {
      retire_some(queue);
    }
  }
  // Whether this is within a completion, and more of that queue's are due.
  bool has_results_to_deliver() const {
    return retiring_ != nullptr && retiring_->operations.has_due(retiring_->completed);
  }

  // Moves the QP to the error state, and sees to it that a CQE tells when it is empty.
  void stop(SendQueue& queue);
  // Restarts a stopped QP if it is empty and no report needs it.
  bool try_restart(SendQueue& queue);
  // Completes what is outstanding, calls the handler and reports.
  void fail(Endpoint& ep, Failure& failure);
  void fail_all(const diag::Cause& cause);
  // The interface cannot go on.
  void die(const diag::Cause& cause);
  bool is_dead() const { return is_dead_; }

  verbs::PrivateDoorbell doorbell_domain_;
  verbs::QpSetup qp_setup_;
  QueueAddress own_address_{};               // of a DC or UD interface
  const SendQueue* shared_queue_ = nullptr;  // if all endpoints post to one
  unsigned buffers_per_post_ = 1;
  bool has_stopped_queue_ = false;
  bool wants_housekeeping_ = false;  // and another look at duties and pending requests, after a send CQE
  SendQueue* retiring_ = nullptr;

 private:
  void install_operations();
  void go_public();
  void close();
  ucs_status_t arm();
  void update_tracing();

  void require_path(const ucx::RemoteAddresses& remote, bool same_device, Direction direction) const;
  uint32_t endpoint_slots() const;
  ucs_status_t create(const uct_ep_params_t& params, uct_ep_h& handle) noexcept;

  static ucs_status_t add_pending(uct_ep_h handle, uct_pending_req_t* request, unsigned flags) noexcept;
  ucs_status_t add_first_pending(Endpoint& ep, uct_pending_req_t& request, bool may_run_async) noexcept;
  static ucs_status_t flush_endpoint(uct_ep_h handle, unsigned flags, uct_completion_t* completion) noexcept;
  ucs_status_t flush_carefully(Endpoint& ep, unsigned flags, uct_completion_t* completion) noexcept;
  static ucs_status_t check_endpoint(uct_ep_h handle, unsigned flags, uct_completion_t* completion) noexcept;
  void purge_pending(Endpoint& ep, uct_pending_purge_callback_t callback, void* argument);
  uct_pending_req_t& take_pending(Endpoint& ep);
  void keep_pending(Endpoint& ep, uct_pending_req_t& request, bool may_run_async, bool first);
  unsigned do_duties();
  unsigned dispatch_pending();
  unsigned serve(Endpoint& ep, unsigned budget, List<Endpoint, Scheduled>& later);

  SendQueue* note_completion(const mlx5::Cqe& cqe);
  void follow_up(SendQueue& queue) noexcept;
  void retire_some(SendQueue& queue) noexcept;
  void fail_send(SendQueue* queue, const mlx5::Cqe& entry) noexcept;
  void fail_receive(mlx5::Cqe cqe);
  void read_mail();

  // UCP creates and connects endpoints on the async thread, while progress runs on the worker's.
  mutable std::mutex registry_mutex_;
  PeerTable peers_;
  Slab endpoints_;

  List<Endpoint, Scheduled> duties_;
  List<Endpoint, Scheduled> ready_;
  Endpoint* serving_ = nullptr;  // whose pending request is running
  List<Watch, Watch> watches_;
  size_t waiting_endpoints_ = 0;  // that have pending requests, and have not failed
  unsigned reports_in_progress_ = 0;
  bool is_dispatching_ = false;
  bool is_dead_ = false;
};

}  // namespace belfry::transport
