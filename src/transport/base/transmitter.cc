#include "transport/base/transmitter.h"

#include <algorithm>

#include "transport/report/tracer.h"

namespace belfry::transport {

Transmitter::Transmitter(const Options& options, Agenda& agenda, Counters& counters)
    : spare_credits_(static_cast<int>(options.credits - options.credits / 8)),
      reserve_(static_cast<int>(options.credits / 8)),
      shared_credits_(options.credits / 4 * 3),
      options_(options),
      agenda_(agenda),
      counters_(counters) {}

void Transmitter::add(SendQueue& queue) {
  if (!doorbell_.is_mapped()) {
    doorbell_ = queue.qp->doorbell();
    register_ = doorbell_;
    set_tracer(tracer_);
  } else if (queue.qp->doorbell() != register_) {
    throw std::runtime_error(
        "the driver has no thread domains, and gave our QPs different doorbell registers");
  }
  const uint32_t qpn = queue.ring.qpn();
  auto& leaf = by_number_[qpn >> kLeafBits];
  if (!leaf) {
    leaf = std::make_unique<Leaf>();
  }
  (*leaf)[qpn & (kLeafSize - 1)] = &queue;
}

void Transmitter::remove(SendQueue& queue) {
  if (queue.Hook<InUse>::is_linked()) {
    complete(queue, queue.ring.producer());
    put_to_rest(queue);
  }
  const uint32_t qpn = queue.ring.qpn();
  (*by_number_[qpn >> kLeafBits])[qpn & (kLeafSize - 1)] = nullptr;
}

// The blocks that a queue may go without a CQE.
int Transmitter::allowance(const SendQueue& queue) const {
  return std::min<int>(queue.share, spare_credits_ >> 3);
}

// A queue's share of the credits is its share of the recent traffic. One that has only just begun may never
// use what it is given.
void Transmitter::update_share(SendQueue& queue) const {
  constexpr unsigned kFirstShare = 8;
  const auto now = static_cast<uint32_t>(counters_.wqes());
  const uint32_t all = now - std::exchange(queue.shared_at, now);
  const uint16_t own = queue.ring.producer() - std::exchange(queue.shared_from, queue.ring.producer());
  const uint64_t share =
      queue.Hook<InUse>::is_linked() ? uint64_t{shared_credits_} * own / (all | 1) : kFirstShare;
  queue.share = std::min<uint64_t>(share, options_.moderation);
}

void Transmitter::post(SendQueue& queue, mlx5::Control control, StagedWqe& wqe, uint64_t& counter) {
  refund(queue);
  update_share(queue);
  const int allowed = allowance(queue);
  const int blocks = static_cast<int>(mlx5::blocks_for(control.segments));
  const int unsignalled = queue.unsignalled() + blocks;
  // The ring's end comes this way anyhow. Signalling there lets moderation's turns fall on it from then on.
  const bool is_at_end = blocks >= static_cast<int>(queue.ring.blocks_before_end());
  const bool is_due = unsignalled >= (is_at_end ? allowed / 4 : allowed - allowed / 4);
  control.flags |= std::exchange(queue.next_flags, 0) | (is_due ? mlx5::kSignalled : 0);
  if (allowed > 1 && !std::exchange(queue.holds_nop_credit, true)) {
    --spare_credits_;
  }
  ++counter;
  emit(queue, control, wqe);
  queue.seen_at_sweep = queue.ring.producer();
  if (!queue.Hook<InUse>::is_linked()) {
    in_use_.push_back(queue);
  }
  if (is_due && allowed < queue.share) [[unlikely]] {
    sweep(queue);
  }
}

[[gnu::always_inline]] inline void Transmitter::emit(SendQueue& queue, const mlx5::Control& control,
                                                     StagedWqe& wqe) {
  const unsigned blocks = mlx5::blocks_for(control.segments);
  const uint16_t end = queue.ring.producer() + blocks;
  if ((control.flags & mlx5::kSignalled) != 0) {
    queue.signalled = end;
  }
  queue.paid_until = end;
  spare_credits_ -= static_cast<int>(blocks);
  copy_and_ring(queue, control, wqe, blocks);
  queue.seal_spent();
}

void Transmitter::open(SendQueue& queue) {
  const int unsignalled = queue.unsignalled();
  const int wanted =
      std::min(allowance(queue) - unsignalled, static_cast<int>(queue.ring.blocks_before_end())) - 1;
  const int room = static_cast<int>(queue.ring.blocks()) - queue.outstanding() - kHeadroom;
  const int blocks = std::min(wanted, room);
  queue.is_cramped = room < wanted;
  if (blocks > 0 && queue.holds_nop_credit) {
    queue.limit = queue.cursor + blocks * mlx5::kBlockSize;
    queue.paid_until += blocks;
    spare_credits_ -= blocks;
  }
}

// Closes the fast path, and takes back the credits that it has not used.
void Transmitter::refund(SendQueue& queue) {
  queue.close();
  spare_credits_ += static_cast<uint16_t>(queue.paid_until - queue.ring.producer());
  queue.paid_until = queue.ring.producer();
}

[[gnu::noinline]] void Transmitter::post_nop(SendQueue& queue) noexcept {
  refund(queue);
  queue.holds_nop_credit = false;
  ++spare_credits_;
  ++counters_.nop;
  if (queue.trailing_control != 0) {
    ++queue.trailing_control;
  }
  StagedWqe nop;
  const size_t segments = options_.nop.segments;
  [[assume(segments >= 1 && segments <= mlx5::kSegmentsPerBlock)]];
  if (segments > 1) {
    // The address vector is that of a WQE before it. All that are in flight together have the same.
    std::memcpy(nop.bytes.data(), queue.ring.block(queue.signalled), mlx5::kBlockSize);
  }
  emit(queue, {.flags = options_.nop.flags, .segments = segments}, nop);
}

void Transmitter::put_to_rest(SendQueue& queue) {
  spare_credits_ += std::exchange(queue.holds_nop_credit, false) ? 1 : 0;
  refund(queue);
  queue.Hook<InUse>::unlink();
}

// Wins back the credits of queues that have posted nothing since its last visit.
[[gnu::noinline]] void Transmitter::sweep(SendQueue& busy) {
  in_use_.push_back(busy);
  for (int visits = 0; visits < 2 && &in_use_.front() != &busy; ++visits) {
    SendQueue& queue = in_use_.front();
    in_use_.push_back(queue);
    if (queue.seen_at_sweep == queue.ring.producer()) {
      signal_tail(queue);
      queue.is_idle() ? put_to_rest(queue) : refund(queue);
    }
    queue.seen_at_sweep = queue.ring.producer();
  }
}

void Transmitter::restart(SendQueue& queue) {
  put_to_rest(queue);
  queue.ring.restart();
  queue.completed = queue.signalled = queue.paid_until = queue.trailing_control = 0;
  queue.next_flags = 0;
  queue.ring.signal_each(false);
  queue.is_stopped = queue.is_broken = queue.last_wqe_reached = queue.has_failed_receive = false;
  queue.event.reset();
}

template <bool kTraced>
void Transmitter::ring(Transmitter& self, SendQueue& queue, const std::byte* wqe, size_t blocks) {
  const bool copies = blocks <= self.doorbell_.blueflame_blocks();
  if constexpr (kTraced) {
    self.tracer_->wqe(queue, queue.ring.producer() - blocks);
    self.tracer_->doorbell(queue, copies);
  }
  queue.ring.publish(queue.ring.producer());
  if (!copies) {
    self.doorbell_.ring(wqe);
    return;
  }
  self.doorbell_.ring_with_copy(wqe, blocks);
  if (self.options_.threads_vary) {
    mlx5::flush_register_writes();
  }
}

template <bool kTraced>
void Transmitter::ring_or_defer(Transmitter& self, SendQueue& queue, const std::byte* wqe, size_t blocks) {
  if (queue.rung_in_pass != self.pass_) {
    queue.rung_in_pass = self.pass_;
    ring<kTraced>(self, queue, wqe, blocks);
    return;
  }
  queue.newest_blocks = blocks;
  queue.defers_untraced = !kTraced;
  if constexpr (kTraced) {
    self.tracer_->wqe(queue, queue.ring.producer() - blocks);
  }
  ++self.doorbells_saved_;
  if (!queue.Hook<Unrung>::is_linked()) {
    self.unrung_.push_back(queue);
    self.agenda_.add(Agenda::kDoorbells);
  }
}

template <bool kTraced>
void Transmitter::ring_newest(Transmitter& self, SendQueue& queue) {
  if constexpr (kTraced) {
    self.tracer_->doorbell(queue, false);
  }
  queue.ring.publish(queue.ring.producer());
  queue.defers_untraced = false;
  self.doorbell_.ring(queue.ring.block(queue.ring.producer() - queue.newest_blocks));
}

void Transmitter::ring_all_deferred() {
  agenda_.remove(Agenda::kDoorbells);
  ++pass_;
  while (!unrung_.empty()) {
    --doorbells_saved_;
    ring_newest_(*this, unrung_.pop_front());
  }
}

void Transmitter::set_tracer(const Tracer* tracer) {
  tracer_ = tracer;
  const bool is_plain = !options_.threads_vary && doorbell_.blueflame_blocks() == kMaxWqeBlocks;
  if (tracer != nullptr) {
    detour_at_rest_ = ring<true>;
    detour_in_pass_ = ring_or_defer<true>;
    ring_newest_ = ring_newest<true>;
  } else {
    detour_at_rest_ = ring<false>;
    detour_in_pass_ = ring_or_defer<false>;
    ring_newest_ = ring_newest<false>;
  }
  detours_ = agenda_.depth() * kInPass + (is_plain && tracer == nullptr ? 0 : 1);
}

}  // namespace belfry::transport
