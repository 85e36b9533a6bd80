// Set-up, the careful post and flow control.
#include "transport/reliable/interface.h"

#include "diag/report.h"
#include "diag/wqe_text.h"
#include "transport/base/poll.h"
#include "transport/reliable/remote_memory.h"
#include "ucx/boundary.h"

namespace belfry::transport::reliable {
namespace {

// Beyond one sender's window, for control messages and for the buffers of a batch that is being handled.
constexpr unsigned kSpareReceives = 64;

constexpr uint64_t bit(uct_atomic_op_t operation) { return uint64_t{1} << operation; }

void add_memory_limits(Limits& limits, size_t room, const verbs::Port& port) {
  const size_t after_remote = room - sizeof(mlx5::RemoteSegment);
  limits.put_short = after_remote - mlx5::kInlineHeaderSize;
  limits.rma_pieces = after_remote / sizeof(mlx5::DataSegment);
  limits.rma_length = std::min<size_t>(port.attributes.max_msg_sz, size_t{1} << 30);
  if (port.device.has_masked_atomics()) {
    limits.atomics32 = limits.atomics64 = bit(UCT_ATOMIC_OP_LAST) - 1;
  } else if (port.device.has_atomics()) {
    limits.atomics64 = bit(UCT_ATOMIC_OP_ADD) | bit(UCT_ATOMIC_OP_CSWAP);
  }
}

// Only reads and atomics can be overtaken, and the flag makes the next WQE wait for them.
void fence(SendQueue& queue, const Counters& counters) {
  const uint64_t overtakable = counters.read + counters.atomic;
  if (queue.fenced_reads != overtakable && !queue.is_idle()) {
    queue.fenced_reads = overtakable;
    queue.next_flags |= mlx5::kFence;
    queue.close();
  }
}

ucs_status_t fence_endpoint(uct_ep_h ep, unsigned /*flags*/) noexcept {
  fence(*Endpoint::of(ep).queue, Interface::of(ep->iface).counters);
  return UCS_OK;
}

}  // namespace

ReliableInterface::ReliableInterface(const ucx::Opening& opening, const ReliableConfig& config,
                                     verbs::QpKind kind)
    : Interface(opening, config.ib,
                {.kind = kind,
                 .endpoint_size = sizeof(Endpoint),
                 .first_receives = config.window + kSpareReceives,
                 .retry = retry_policy(config, Domain::of(opening.md).device(), kind)}),
      has_flow_control_(config.flow_control != 0),
      round_(has_flow_control_ ? config.window / 2 : UINT16_MAX) {
  add_memory_limits(limits, kMaxWqeSize - body_offset, port);
  uct_iface_ops_t& ops = operations();
  install_call<progress<ReliableInterface>>(*this, ops.iface_progress);
  install_call<fence_endpoint>(*this, ops.ep_fence);
  ops.iface_fence = [](uct_iface_h iface, unsigned /*flags*/) {
    auto& self = of<ReliableInterface>(iface);
    const auto entered = self.enter();
    if (const uint64_t overtakable = self.counters.read + self.counters.atomic;
        std::exchange(self.fenced_reads_, overtakable) != overtakable) {
      self.tx.for_each_busy([&](SendQueue& queue) { fence(queue, self.counters); });
    }
    return UCS_OK;
  };
}

void ReliableInterface::describe(uct_iface_attr_t& attributes) const noexcept {
  Interface::describe(attributes);
  auto& cap = attributes.cap;
  cap.flags |= UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY |
               UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY | ucx::kPutAmOrderFlag |
               UCT_IFACE_FLAG_ERRHANDLE_ZCOPY_BUF | UCT_IFACE_FLAG_ERRHANDLE_REMOTE_MEM |
               (limits.atomics64 != 0 ? UCT_IFACE_FLAG_ATOMIC_DEVICE : 0);
  cap.put.max_short = limits.put_short;
  cap.put.max_bcopy = cap.get.max_bcopy = limits.am_buffer;
  cap.put.max_zcopy = cap.get.max_zcopy = limits.rma_length;
  cap.get.min_zcopy = 1;  // the least that stock UCX ever gives
  cap.put.max_iov = cap.get.max_iov = limits.rma_pieces;
  cap.put.opt_zcopy_align = cap.get.opt_zcopy_align = cap.am.opt_zcopy_align;
  cap.put.align_mtu = cap.get.align_mtu = cap.am.align_mtu;
  constexpr uint64_t kWithoutResult = ~(bit(UCT_ATOMIC_OP_SWAP) | bit(UCT_ATOMIC_OP_CSWAP));
  cap.atomic32 = {.op_flags = limits.atomics32 & kWithoutResult, .fop_flags = limits.atomics32};
  cap.atomic64 = {.op_flags = limits.atomics64 & kWithoutResult, .fop_flags = limits.atomics64};
}

void ReliableInterface::add_timer_settings(diag::Report& report) const {
  report.retry = {.timeout = profile.retry.timeout,
                  .retry_count = profile.retry.retries,
                  .rnr_timer = profile.retry.rnr_timer,
                  .rnr_retry_count = profile.retry.rnr_retries,
                  .timeout_setting = "UCX_RC_TIMEOUT",
                  .retry_count_setting = "UCX_RC_RETRY_COUNT",
                  .rnr_timer_setting = "UCX_RC_RNR_TIMEOUT",
                  .rnr_retry_count_setting = "UCX_RC_RNR_RETRY_COUNT"};
}

void ReliableInterface::describe_work(const Endpoint& ep, control::PeerStatus& status) const {
  const SendQueue& queue = *ep.queue;
  const uint16_t oldest = queue.completed;
  if (queue.qp && !queue.is_idle()) {
    status.outstanding = queue.operations_from(oldest);
    status.oldest = diag::wqe_lines(readable_ring(queue, port), {&oldest, 1}).front();
    if (!queue.has_cqe_coming()) {
      status.oldest += " (no completion was asked for, so it may be done)";
    }
  }
}

Endpoint& ReliableInterface::add_endpoint(SendQueue& queue, PeerRef peer) {
  auto& ep = make_endpoint<Endpoint>(queue, std::move(peer));
  ep.quota = round_;
  return ep;
}

bool ReliableInterface::has_resources(Endpoint& ep, Traffic traffic) {
  if (traffic == Traffic::kMessage && ep.quota == 0 && ep.awaits_grant) {
    ep.next_is_message |= is_serving(ep);
    watch_starvation();
    return false;
  }
  return claim_queue(ep);
}

[[gnu::flatten]] void ReliableInterface::send(Endpoint& ep, mlx5::Control control, StagedWqe& wqe) {
  if (control.opcode == mlx5::Opcode::kSendImmediate) {
    if (ep.quota == 0) {
      ep.quota = round_;
      if (has_flow_control_) {
        ep.awaits_grant = true;
        request_grant(ep, control);
      }
    }
    --ep.quota;
  }
  post(ep, control, wqe, counters.of(control.opcode));
  if (!keeps_queues_closed_) {
    tx.open(*ep.queue);
  }
}

void ReliableInterface::post(Endpoint& ep, mlx5::Control control, StagedWqe& wqe, uint64_t& counter) {
  wqe.set_vector(ep.peer->vector, body_offset);
  control.segments += body_offset / mlx5::kSegmentSize;
  SendQueue& queue = *ep.queue;
  queue.trailing_control = 0;
  // Where a NOP would follow each WQE anyway, signalling them all saves its doorbell.
  const bool signals_each =
      signals_all_ || (queue.flushes_singly && queue.flushed_until == queue.ring.producer());
  queue.signalled = queue.ring.producer() - queue.unsignalled();
  queue.ring.signal_each(signals_each);
  tx.post(queue, control, wqe, counter);
}

[[gnu::noinline]] void ReliableInterface::receive_with_control(const mlx5::Cqe& cqe) noexcept {
  on_control(cqe);
  if (const uint32_t word = cqe.immediate.get(); (word & header::kControl) == 0) {
    deliver(cqe, word & header::kIdMask);
  } else {
    rx.repost(rx.wqe(cqe.wqe_counter), cqe.wqe_counter);
  }
}

void ReliableInterface::on_grant(Endpoint& ep) {
  ep.awaits_grant = ep.was_starved = ep.next_is_message = false;
  schedule(ep);
}

// A sender that only waits for a grant has nothing in flight, so it would never learn that its peer died.
void ReliableInterface::watch_starvation() {
  any_starved_.store(true, std::memory_order_relaxed);
  if (!starvation_timer_) {
    ucx::guarded(name(), [&] {
      starvation_timer_.emplace(std::chrono::milliseconds(500), nullptr, [this] {
        if (any_starved_.exchange(false)) {
          timer_fired_ = true;
          mailbox.wake();
        }
      });
    });
  }
}

void ReliableInterface::on_mail() {
  if (!timer_fired_.exchange(false)) {
    return;
  }
  for_each_endpoint([&](Endpoint& ep) {
    if (ep.quota == 0 && ep.awaits_grant && !ep.has_failed()) {
      any_starved_ = true;
      if (ep.was_starved && !ep.queue->has_cqe_coming() && claim_queue(ep)) {
        probe_starved(ep);
      }
      ep.was_starved = true;
    }
  });
}

// An empty write needs no key and no receive buffer, but the peer's adapter must acknowledge it.
void ReliableInterface::post_probe(Endpoint& ep, uct_completion_t* completion) {
  StagedWqe wqe;
  mlx5::write_remote(wqe.bytes.data() + body_offset, 0, mlx5::Be32(0));
  post(ep, remote_access(mlx5::Opcode::kWrite, 0, mlx5::kSignalled), wqe, counters.control);
  notify_at(ep.queue->operations, ep.queue->ring.producer(), completion);
}

ucs_status_t ReliableInterface::check(Endpoint& ep, uct_completion_t* completion) noexcept {
  if (!ep.peer) {
    return UCS_ERR_NOT_CONNECTED;
  }
  if (completion == nullptr && ep.queue->has_cqe_coming() && ep.queue->trailing_control == 0) {
    return UCS_OK;  // what is in flight will tell
  }
  if (records.reserve(1) && claim_queue(ep)) {
    post_probe(ep, completion);
    return completion != nullptr ? UCS_INPROGRESS : UCS_OK;
  }
  if (completion != nullptr) {
    return UCS_ERR_NO_RESOURCE;
  }
  ep.owes_probe = true;
  schedule(ep);
  return UCS_OK;
}

void ReliableInterface::send_owed(Endpoint& ep) {
  if (ep.owes_probe && claim_queue(ep)) {
    ep.owes_probe = false;
    post_probe(ep, nullptr);
  }
}

}  // namespace belfry::transport::reliable
