// What RC and DC share beyond UD: the adapter makes them reliable, and one endpoint at a time owns a queue.
//
// Flow control works in rounds of half a window. The first message of a round asks for a grant, which comes
// once the peer's progress has got that far; the next round waits for it.
#pragma once

#include "transport/base/header.h"
#include "transport/base/interface.h"

namespace belfry::transport::reliable {

class ReliableInterface : public Interface {
 public:
  template <bool kCareful>
  [[gnu::always_inline]] void receive(const mlx5::Cqe& cqe) {
    const size_t id = cqe.immediate.get();
    id <= header::kIdMask ? deliver(cqe, id) : receive_with_control(cqe);
  }

  void add_timer_settings(diag::Report& report) const override;
  void describe(uct_iface_attr_t& attributes) const noexcept override;

 protected:
  ReliableInterface(const ucx::Opening& opening, const ReliableConfig& config, verbs::QpKind kind);

  // Whether `ep` has a queue with room. DC lends it one if it can, and counts this as a turn.
  virtual bool claim_queue(Endpoint& ep) = 0;
  // Asks for a grant, before or within `message`.
  virtual void request_grant(Endpoint& ep, mlx5::Control& message) = 0;
  // A message with more in its header than an id.
  virtual void on_control(const mlx5::Cqe& cqe) = 0;
  // The QP holds no receive buffer any more.
  virtual void on_last_wqe(SendQueue& /*queue*/) {}
  // `ep` has had no grant for a while. Its peer may be slow, or gone.
  virtual void probe_starved(Endpoint& ep) { post_probe(ep, nullptr); }

  bool has_resources(Endpoint& ep, Traffic traffic) override;
  void send(Endpoint& ep, mlx5::Control control, StagedWqe& wqe) override;
  void send_owed(Endpoint& ep) override;
  std::optional<diag::Cause> ripen(Endpoint& ep) override;
  void halt(Endpoint& ep, OperationList& lost) override;
  void on_send_error(SendQueue& queue, Failure& failure) override;
  void on_qp_event(const AsyncEvent& event) override;
  void on_mail() override;
  ucs_status_t flush(Endpoint& ep, bool remote, uct_completion_t* completion) noexcept override;
  ucs_status_t cancel(Endpoint& ep, uct_completion_t* completion) override;
  bool flush_all() override;
  ucs_status_t check(Endpoint& ep, uct_completion_t* completion) noexcept override;
  void describe_work(const Endpoint& ep, control::PeerStatus& status) const override;

  Endpoint& add_endpoint(SendQueue& queue, PeerRef peer);
  void on_grant(Endpoint& ep);
  // Needs claim_queue(). control.segments counts the body.
  void post(Endpoint& ep, mlx5::Control control, StagedWqe& wqe, uint64_t& counter);
  void post_probe(Endpoint& ep, uct_completion_t* completion);

  bool signals_all_ = false;
  bool keeps_queues_closed_ = false;

 private:
  [[gnu::always_inline]] void deliver(const mlx5::Cqe& cqe, size_t id) {
    const mlx5::Be16 index = cqe.wqe_counter;
    const ucx::abi::AmHandler& handler = am[id];
    if (Receiver::is_scattered(cqe)) {
      // A handler that makes progress gives the CQE back to the adapter.
      alignas(16) std::array<std::byte, sizeof(cqe)> copy;
      Receiver::copy_scattered(cqe, copy.data());
      rx.repost(rx.wqe(index), index);
      handler.cb(handler.arg, copy.data(), cqe.byte_count.get(), 0);
    } else if (handler.cb(handler.arg, rx.wqe(index).buffer(), cqe.byte_count.get(),
                          UCT_CB_PARAM_FLAG_DESC) != UCS_INPROGRESS) {
      rx.repost(rx.wqe(index), index);
    } else {
      rx.lend_from(index);
    }
  }
  void receive_with_control(const mlx5::Cqe& cqe) noexcept;
  void watch_starvation();
  ucs_status_t flush_remote(Endpoint& ep, uct_completion_t* completion);
  // Whether the user's work on `queue` is still in flight; if so, a CQE will tell when it no longer is.
  bool await_user_work(SendQueue& queue);

  bool has_flow_control_;
  uint16_t round_;
  uint64_t fenced_reads_ = 0;  // the reads and atomics that the last fence of all queues came after
  std::atomic<bool> any_starved_ = false;
  std::atomic<bool> timer_fired_ = false;
  std::optional<ucx::AsyncHandler> starvation_timer_;
};

}  // namespace belfry::transport::reliable
