// ud_belfry: reliable, ordered messages over one datagram QP. Acknowledgements are cumulative and name the
// gap after them; a receiver keeps what comes early.
//
// Every call holds the worker's async lock, because a timer on the async thread acknowledges, retransmits and
// runs the callbacks that allow it, while the application is away.
#pragma once

#include <random>
#include <unordered_map>

#include "transport/base/interface.h"
#include "transport/ud/endpoint.h"

namespace belfry::transport::ud {

class UdInterface final : public Interface {
 public:
  explicit UdInterface(const ucx::Opening& opening);
  UdInterface(const UdInterface&) = delete;
  UdInterface& operator=(const UdInterface&) = delete;
  ~UdInterface() override;

  template <bool kCareful>
  [[gnu::always_inline]] void receive(const mlx5::Cqe& cqe) {
    const mlx5::Be16 index = cqe.wqe_counter;
    mlx5::ReceiveWqe& wqe = rx.wqe(index);
    std::byte* buffer = wqe.buffer();
    const uint32_t word = cqe.immediate.get();
    const uint32_t length = cqe.byte_count.get();
    const auto stream = mlx5::load<StreamId>(buffer + mlx5::kGrhSize);
    Inbound& from = *recent_[stream % kRecentStreams];
    const uint32_t id = (word & ~from.answered) - from.expected;
    if (id > header::kIdMask || length < kPrefix || stream != from.flowing || (kCareful && is_async_pass))
        [[unlikely]] {
      receive_slowly(index, word, length);
      return;
    }
    from.expected += with_psn(1, 0);
    deliver(wqe, index, id, length - kPrefix);
  }

  void describe(uct_iface_attr_t& attributes) const noexcept override;
  void add_timer_settings(diag::Report& report) const override;
  void take_leave() noexcept override;

 private:
  static constexpr uint32_t kPrefix = mlx5::kGrhSize + sizeof(StreamId);
  static constexpr size_t kRecentStreams = 2048;

  [[gnu::always_inline]] void deliver(mlx5::ReceiveWqe& wqe, mlx5::Be16 index, uint32_t id, size_t length) {
    if (am[id].cb(am[id].arg, wqe.buffer() + kPrefix, length, UCT_CB_PARAM_FLAG_DESC) != UCS_INPROGRESS) {
      rx.repost(wqe, index);
    } else {
      rx.lend(rx.detach(index));
    }
  }

  // interface.cc
  static unsigned progress(uct_iface_h iface) noexcept;
  Endpoint& create_endpoint(const uct_ep_params_t& params) override;
  void dispose(Endpoint& ep) override;
  unsigned housekeep() override;
  void on_send_error(SendQueue& queue, Failure& failure) override;
  void on_qp_event(const AsyncEvent& event) override;
  void describe_work(const Endpoint& ep, control::PeerStatus& status) const override;
  void on_async_tick();

  // sender.cc
  bool has_resources(Endpoint& ep, Traffic traffic) override;
  void send(Endpoint& ep, mlx5::Control control, StagedWqe& wqe) override;
  void send_owed(Endpoint& ep) override;
  ucs_status_t check(Endpoint& ep, uct_completion_t* completion) override;
  ucs_status_t flush(Endpoint& ep, bool remote, uct_completion_t* completion) override;
  ucs_status_t cancel(Endpoint& ep, uct_completion_t* completion) override;
  bool flush_all() override;
  void halt(Endpoint& ep, OperationList& lost) override;
  bool has_room() const { return !queue_.is_stopped && tx.has_room(queue_); }
  void post(const Peer& peer, mlx5::Control control, StagedWqe& wqe, uint64_t& counter);
  void post_control(const Peer& peer, StreamId stream, uint32_t word);
  void enqueue_control(UdEndpoint& ep);
  void split(UdEndpoint& ep, Operation& packet);
  void ask_for_ack(UdEndpoint& ep);
  void abandon(UdEndpoint& ep);

  // recovery.cc
  std::optional<diag::Cause> ripen(Endpoint& ep) override;
  void on_ack(StreamId stream, uint32_t word);
  void retire_window(UdEndpoint& ep);
  void resend(UdEndpoint& ep, uint16_t first, uint16_t end);
  void check_timers(UdEndpoint& ep, Clock::time_point now);
  void scan(Clock::time_point now);

  // receiver.cc
  void receive_slowly(mlx5::Be16 index, uint32_t word, uint32_t length);
  Inbound* find_inbound(StreamId stream, uint32_t word, std::span<const std::byte> payload);
  bool hold(Inbound& from, mlx5::Be16 index, uint32_t word, uint32_t length);
  void close_inbound(Inbound& from);
  void owe_ack(Inbound& from, bool now);
  void send_ack(Inbound& from);
  void send_acks();
  unsigned deliver_accepted();
  void deliver_next(Inbound& from);

  const UdConfig config_;
  SendQueue queue_;
  std::mt19937_64 random_{std::random_device()() ^ uint64_t{std::random_device()()} << 32};
  uint32_t polls_ = 0;
  uint32_t polls_at_async_tick_ = 0;
  bool wants_clock_ = false;
  bool has_unretired_ = false;  // acknowledged packets whose completions the async thread left
  Clock::time_point next_scan_;

  std::unordered_map<StreamId, UdEndpoint*> outbound_;
  List<UdEndpoint, Unacknowledged> unacknowledged_;
  uint32_t failed_retransmits_ = 0;  // of the endpoint that last timed out, for its report

  std::unordered_map<StreamId, Inbound> inbound_;
  Inbound nobody_;
  std::array<Inbound*, kRecentStreams> recent_;  // by the low bits of their names
  List<Inbound, Acknowledging> ack_now_;
  List<Inbound, Acknowledging> ack_soon_;
  List<Inbound, Acknowledging> closed_;  // kept a while, so that a late packet 0 cannot reopen them
  List<Inbound, Deliverable> deliverable_;
  unsigned held_ = 0;  // buffers in all `early` and `accepted` queues

  std::optional<ucx::AsyncHandler> timer_;
};

}  // namespace belfry::transport::ud
