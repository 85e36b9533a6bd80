#include "transport/base/transmitter.h"

#include <algorithm>

#include "transport/report/tracer.h"

namespace belfry::transport {

Transmitter::Transmitter(const Options& options, Agenda& agenda, Counters& counters)
    : spare_credits_(static_cast<int>(options.credits - options.credits / 4)),
      reserve_(static_cast<int>(options.credits / 4)),
      moderation_(options.moderation),
      options_(options),
      agenda_(agenda),
      counters_(counters) {}

void Transmitter::add(SendQueue& queue) {
  if (!doorbell_.is_mapped()) {
    doorbell_ = queue.qp->doorbell();
    set_tracer(tracer_);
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

void Transmitter::post(SendQueue& queue, mlx5::Control control, StagedWqe& wqe, uint64_t& counter) {
  refund(queue);
  if (!queue.Hook<InUse>::is_linked()) {
    in_use_.push_back(queue);
    count_in_use(1);
  }
  const unsigned blocks = mlx5::blocks_for(control.segments);
  const unsigned unsignalled = static_cast<uint16_t>(queue.ring.producer() - queue.signalled) + blocks;
  // The ring's end comes this way anyhow. Signalling there lets moderation's turns fall on it from then on.
  const bool is_due = unsignalled >= moderation_ ||
                      (blocks >= queue.ring.blocks_before_end() && unsignalled > moderation_ / 4);
  const bool is_scarce = spare_credits_ <= 0;
  if (is_scarce || is_due) {
    control.flags |= mlx5::kSignalled;
  }
  if (std::exchange(queue.must_fence, false)) {
    control.flags |= mlx5::kFence;
  }
  if (!is_scarce && !std::exchange(queue.holds_nop_credit, true)) {
    --spare_credits_;
  }
  ++counter;
  emit(queue, control, wqe);
  if (is_scarce || moderation_ < options_.moderation) {
    sweep();
  }
}

void Transmitter::emit(SendQueue& queue, const mlx5::Control& control, StagedWqe& wqe) {
  const unsigned blocks = mlx5::blocks_for(control.segments);
  queue.ring.write_control(wqe.bytes.data(), control);
  queue.ring.copy_in(wqe.bytes.data(), blocks);
  const uint16_t end = queue.ring.producer() + blocks;
  if ((control.flags & mlx5::kSignalled) != 0) {
    queue.signalled = end;
  }
  queue.ring.advance(blocks);
  queue.paid_until = end;
  spare_credits_ -= static_cast<int>(blocks);
  has_detour() ? ring_by_detour(queue, wqe.bytes.data(), blocks)
               : ring_plainly(queue, wqe.bytes.data(), end, blocks);
  queue.seal_spent();
  queue.cursor = queue.ring.block(queue.ring.producer());
}

void Transmitter::open(SendQueue& queue) {
  refund(queue);
  const int unsignalled = static_cast<uint16_t>(queue.ring.producer() - queue.signalled);
  const int blocks = std::min({static_cast<int>(queue.ring.blocks_before_end()) - 1,
                               static_cast<int>(queue.ring.blocks()) - queue.outstanding() - kHeadroom,
                               static_cast<int>(moderation_) - unsignalled - 1, spare_credits_});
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

void Transmitter::count_in_use(int change) {
  queues_in_use_ += change;
  moderation_ = std::min(options_.moderation, options_.credits / (queues_in_use_ + queues_in_use_ / 2 + 1));
}

void Transmitter::signal_tail(SendQueue& queue) {
  if (queue.signalled == queue.ring.producer()) {
    return;
  }
  refund(queue);
  queue.holds_nop_credit = false;
  ++spare_credits_;
  ++counters_.nop;
  if (queue.trailing_control != 0) {
    ++queue.trailing_control;
  }
  StagedWqe nop;
  emit(queue, {.flags = mlx5::kSignalled}, nop);
}

void Transmitter::put_to_rest(SendQueue& queue) {
  spare_credits_ += std::exchange(queue.holds_nop_credit, false) ? 1 : 0;
  refund(queue);
  if (queue.Hook<InUse>::is_linked()) {
    queue.Hook<InUse>::unlink();
    count_in_use(-1);
  }
}

// Wins back the credits of one queue that has gone quiet since it was last looked at.
void Transmitter::sweep() {
  SendQueue& queue = in_use_.front();
  in_use_.push_back(queue);
  if (std::exchange(queue.seen_at_sweep, queue.ring.producer()) == queue.ring.producer()) {
    queue.is_idle() ? put_to_rest(queue) : signal_tail(queue);
  }
}

void Transmitter::restart(SendQueue& queue) {
  put_to_rest(queue);
  queue.ring.restart();
  queue.completed = queue.signalled = queue.paid_until = queue.trailing_control = 0;
  queue.must_fence = queue.is_stopped = queue.is_broken = false;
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
  queue.newest = queue.ring.producer() - blocks;
  if constexpr (kTraced) {
    self.tracer_->wqe(queue, queue.newest);
  }
  ++self.counters_.doorbells_saved;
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
  self.doorbell_.ring(queue.ring.block(queue.newest));
}

void Transmitter::ring_deferred() {
  if (!agenda_.has(Agenda::kDoorbells)) {
    return;
  }
  agenda_.remove(Agenda::kDoorbells);
  ++pass_;
  while (!unrung_.empty()) {
    --counters_.doorbells_saved;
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
    detour_at_rest_ = is_plain ? nullptr : ring<false>;
    detour_in_pass_ = ring_or_defer<false>;
    ring_newest_ = ring_newest<false>;
  }
  detour_ = depth_ > 0 ? detour_in_pass_ : detour_at_rest_;
}

}  // namespace belfry::transport
