// ud_belfry: reliable, ordered messages over one datagram QP. Acknowledgements are cumulative and name the
// gap after them; a receiver keeps what comes early.
//
// Every call holds the worker's async lock, because a timer on the async thread acknowledges, retransmits and
// runs the callbacks that allow it, while the application is away.
#pragma once

#include <deque>

#include "transport/base/interface.h"
#include "transport/ud/endpoint.h"
#include "transport/ud/inbound.h"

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
    std::byte* buffer = rx.wqe(index).buffer();
    const uint32_t word = cqe.immediate.get();
    const uint32_t length = cqe.byte_count.get();
    Inbound* from = inbound_.find(mlx5::load<StreamId>(buffer + mlx5::kGrhSize));
    if (from == nullptr || from->id_of(word) > header::kIdMask || length < kPrefix ||
        (kCareful && is_async_pass)) [[unlikely]] {
      receive_slowly(index, word, length, from);
      return;
    }
    const uint32_t id = from->id_of(word);
    from->advance();
    deliver(index, id, {buffer + kPrefix, length - kPrefix});
  }

  void describe(uct_iface_attr_t& attributes) const noexcept override;
  void add_timer_settings(diag::Report& report) const override;
  void take_leave() noexcept override;

 private:
  static constexpr uint32_t kPrefix = mlx5::kGrhSize + sizeof(StreamId);

  [[gnu::always_inline]] void deliver(mlx5::Be16 index, size_t id, std::span<std::byte> payload) {
    if (am[id].cb(am[id].arg, payload.data(), payload.size(), UCT_CB_PARAM_FLAG_DESC) != UCS_INPROGRESS) {
      rx.repost(rx.wqe(index), index);
    } else {
      rx.lend_from(index);
    }
  }

  // interface.cc
  static unsigned progress(uct_iface_h iface) noexcept;
  Endpoint& create_endpoint(const uct_ep_params_t& params) override;
  void dispose(Endpoint& ep) override;
  UdEndpoint* find_sender(StreamId stream) const;
  static unsigned look_at_clock(uct_iface_h iface) noexcept;
  void restart_when_drained();
  unsigned housekeep() override;
  void on_send_error(SendQueue& queue, Failure& failure) override;
  void on_qp_event(const AsyncEvent& event) override;
  void describe_work(const Endpoint& ep, control::PeerStatus& status) const override;
  void on_async_tick();

  // sender.cc
  bool reopen(Endpoint& ep) override;
  void renew_quota(UdEndpoint& ep) const;
  bool has_resources(Endpoint& ep, Traffic traffic) override;
  void wait(Endpoint& ep) override;
  void send(Endpoint& ep, mlx5::Control control, StagedWqe& wqe) override;
  void send_owed(Endpoint& ep) override;
  ucs_status_t check(Endpoint& ep, uct_completion_t* completion) noexcept override;
  ucs_status_t flush(Endpoint& ep, bool remote, uct_completion_t* completion) noexcept override;
  ucs_status_t cancel(Endpoint& ep, uct_completion_t* completion) override;
  bool flush_all() override;
  void halt(Endpoint& ep, OperationList& lost) override;
  bool has_room() const { return !queue_.is_stopped && tx.has_room(queue_); }
  void post(const Peer& peer, mlx5::Control control, StagedWqe& wqe, uint64_t& counter);
  void post_control(const Peer& peer, StreamId stream, uint32_t word);
  bool take_off(UdEndpoint& ep);
  void land(UdEndpoint& ep);
  ucs_status_t notify_when_acknowledged(UdEndpoint& ep, uct_completion_t* completion);
  ucs_status_t probe(UdEndpoint& ep, uct_completion_t* completion) noexcept;
  void enqueue_control(UdEndpoint& ep);
  void split(UdEndpoint& ep, Operation& packet);
  void ask_for_ack(UdEndpoint& ep);
  void take_completions(OperationList& window, OperationList& lost);
  void abandon(UdEndpoint& ep);

  // recovery.cc
  std::optional<diag::Cause> ripen(Endpoint& ep) override;
  void on_ack(StreamId stream, uint32_t word);
  void retire_window(UdEndpoint& ep);
  void finish_acknowledged(UdEndpoint& ep);
  void resend(UdEndpoint& ep, uint16_t first, uint16_t end);
  void check_timers(UdEndpoint& ep, Clock::time_point now);
  void scan(Clock::time_point now);

  // receiver.cc
  void receive_slowly(mlx5::Be16 index, uint32_t word, uint32_t length, Inbound* from) noexcept;
  Inbound* open_inbound(StreamId stream, uint32_t word, std::span<const std::byte> payload);
  Backlog* backlog_for(Inbound& from, uint32_t word);
  bool hold(Inbound& from, mlx5::Be16 index, uint32_t word, uint32_t length);
  void drop_early(Backlog& backlog);
  void close_inbound(Inbound& from);
  void forget_old(Clock::time_point now);
  unsigned deliver_accepted();
  void deliver_next(Backlog& backlog);
  void join(Backlog& backlog, ReceiveBuffer& fragment);

  // acknowledging.cc
  void owe_ack(Inbound& from, bool now);
  void send_ack(Inbound& from);
  void send_acks();

  const UdConfig config_;
  SendQueue queue_;
  std::optional<Clock::time_point> stopped_at_;
  uint32_t polls_ = 0;
  uint32_t polls_at_async_tick_ = 0;
  bool wants_clock_ = false;
  Clock::time_point next_scan_ = Clock::now();  // also stands in for the time, where that is near enough

  StreamNames names_;
  std::deque<Flight> flights_;  // never freed, since another thread may be describing one
  List<Flight, Flight> spare_flights_;
  List<Flight, Flight> unacknowledged_;
  List<Flight, Unretired> unretired_;  // with acknowledged packets whose completions are still to be called
  List<Endpoint, Scheduled> memory_waiters_;  // for a flight; the timer gives them another try
  uint32_t failed_retransmits_ = 0;           // of the endpoint that last timed out, for its report

  InboundTable inbound_;
  List<Inbound, Inbound> ack_now_;
  List<Inbound, Inbound> ack_soon_;
  List<Inbound, Inbound> closed_;  // kept a while, so that a late packet 0 cannot reopen them
  List<Backlog, Backlog> backlogs_;
  List<Backlog, Deliverable> deliverable_;
  unsigned held_ = 0;  // buffers in all `early` and `accepted` queues

  std::optional<ucx::AsyncHandler> timer_;
};

}  // namespace belfry::transport::ud
