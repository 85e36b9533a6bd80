// Packets that are more than the next of a flowing stream, and acknowledging.
#include <sched.h>

#include "transport/ud/interface.h"
#include "ucx/boundary.h"

namespace belfry::transport::ud {
namespace {

using header::Kind;

uint16_t distance(const Inbound& from, uint32_t word) { return psn_of(word) - psn_of(from.expected); }

}  // namespace

Inbound* UdInterface::find_inbound(StreamId stream, uint32_t word, std::span<const std::byte> payload) {
  if (Inbound* recent = recent_[stream % kRecentStreams]; recent->stream == stream && recent != &nobody_) {
    return recent->is_closed ? nullptr : recent;
  }
  if (const auto found = inbound_.find(stream); found != inbound_.end()) {
    return found->second.is_closed ? nullptr : &found->second;
  }
  Inbound* opened = nullptr;
  if (header::is(word, Kind::kOpen) && psn_of(word) == 0 && payload.size() == sizeof(PeerAddress)) {
    const auto open = [&] {
      const PeerRef peer = find_peer(mlx5::load<PeerAddress>(payload.data()));
      opened = &inbound_[stream];
      opened->stream = stream;
      opened->peer = peer;
    };
    ucx::guarded("cannot answer a UD peer", open, UCS_LOG_LEVEL_DIAG);
  }
  return opened;
}

void UdInterface::receive_slowly(mlx5::Be16 index, uint32_t word, uint32_t length) {
  mlx5::ReceiveWqe& wqe = rx.wqe(index);
  const auto stream = mlx5::load<StreamId>(wqe.buffer() + mlx5::kGrhSize);
  const bool is_whole = length >= kPrefix;
  if (is_whole && (header::is(word, Kind::kAck) || header::is(word, Kind::kBusy))) {
    rx.repost(wqe, index);
    on_ack(stream, word);
    return;
  }
  length -= kPrefix;
  Inbound* from = is_whole ? find_inbound(stream, word, {wqe.buffer() + kPrefix, length}) : nullptr;
  if (from != nullptr) {
    from->stop_flowing();
  }
  if (from == nullptr) {
    ++counters.dropped;
  } else if (header::is(word, Kind::kPoll)) {
    owe_ack(*from, true);
  } else if (header::is(word, Kind::kClose)) {
    close_inbound(*from);
  } else if (distance(*from, word) == 0 && from->early.empty() && from->accepted.empty() &&
             from->fragments.empty() && (word & header::kFragment) == 0 && !is_async_pass) {
    from->expected += with_psn(1, 0);
    owe_ack(*from, (word & header::kRequest) != 0);
    from->flowing = stream;
    recent_[stream % kRecentStreams] = from;
    if ((word & header::kControl) == 0) {
      deliver(wqe, index, word & header::kIdMask, length);
      return;
    }
  } else if (hold(*from, index, word, length)) {
    return;
  } else {
    ++counters.dropped;
    owe_ack(*from, true);
  }
  rx.repost(wqe, index);
}

// Keeps a packet that cannot be delivered on the spot. False for a duplicate, or when too many are kept.
bool UdInterface::hold(Inbound& from, mlx5::Be16 index, uint32_t word, uint32_t length) {
  const uint16_t ahead = distance(from, word);
  if (!mlx5::has_reached(ahead, 0)) {
    return false;
  }
  if (held_ >= rx.max_posted() && (ahead != 0 || is_async_pass)) {
    from.is_busy = is_async_pass;
    return false;
  }
  ReceiveBuffer* before = nullptr;
  const bool is_last = !from.early.empty() && distance(from, from.early.back().header) < ahead;
  for (ReceiveBuffer* other = is_last ? &from.early.back() : from.early.front();
       other != nullptr && distance(from, other->header) <= ahead;
       other = ItemQueue<ReceiveBuffer>::after(*other)) {
    before = other;
  }
  if (before != nullptr && distance(from, before->header) == ahead) {
    return false;
  }
  ReceiveBuffer& buffer = rx.detach(index);
  buffer.header = word;
  buffer.length = length;
  from.early.insert_after(before, buffer);
  ++held_;

  const bool had_gap = ahead != 0 || &from.early.back() != &buffer;
  while (!from.early.empty() && distance(from, from.early.front()->header) == 0) {
    from.accepted.push(from.early.pop());
    from.expected += with_psn(1, 0);
    deliverable_.push_back(from);
    agenda.add(Agenda::kWork);
  }
  owe_ack(from, had_gap || (word & header::kRequest) != 0);
  return true;
}

void UdInterface::close_inbound(Inbound& from) {
  while (!from.early.empty()) {
    rx.release(from.early.pop());
    --held_;
  }
  from.is_closed = true;
  from.last_acked = Clock::now();
  closed_.push_back(from);
}

void UdInterface::deliver_next(Inbound& from) {
  ReceiveBuffer& buffer = from.accepted.pop();
  --held_;
  if (from.accepted.empty()) {
    from.Hook<Deliverable>::unlink();
  }
  const uint32_t word = buffer.header;
  const ucx::abi::AmHandler& handler = am[word & header::kIdMask];
  std::byte* payload = rx.payload(buffer);
  if ((word & header::kControl) != 0) {
    // It only took a sequence number.
  } else if ((word & header::kFragment) != 0 || !from.fragments.empty()) {
    constexpr size_t kLargestMessage = verbs::mtu_bytes(IBV_MTU_4096);
    from.fragments.insert(from.fragments.end(), payload,
                          payload + std::min<size_t>(buffer.length, kLargestMessage - from.fragments.size()));
    if ((word & header::kFragment) == 0) {
      std::vector<std::byte> message = std::exchange(from.fragments, {});
      handler.cb(handler.arg, message.data(), message.size(), 0);
    }
  } else if (handler.cb(handler.arg, payload, buffer.length, UCT_CB_PARAM_FLAG_DESC) == UCS_INPROGRESS) {
    rx.lend(buffer);
    return;
  }
  if (rx.release(buffer)) {
    rx.publish();
  }
}

unsigned UdInterface::deliver_accepted() {
  unsigned count = 0;
  if (!is_async_pass) {
    for (; !deliverable_.empty(); ++count) {
      deliver_next(deliverable_.front());
    }
    return count;
  }
  const auto may_run = [&](uint32_t word) {
    return (word & header::kControl) != 0 || (am[word & header::kIdMask].flags & UCT_CB_FLAG_ASYNC) != 0;
  };
  deliverable_.for_each([&](Inbound& from) {
    while (!from.accepted.empty() && may_run(from.accepted.front()->header)) {
      deliver_next(from);
    }
  });
  if (!deliverable_.empty()) {
    agenda.add(Agenda::kWork);
  }
  return count;
}

void UdInterface::owe_ack(Inbound& from, bool now) {
  if (now) {
    ack_now_.push_back(from);
    from.answered = header::kRequest;
    agenda.add(Agenda::kWork);
  } else if (!from.Hook<Acknowledging>::is_linked()) {
    ack_soon_.push_back(from);
  }
}

void UdInterface::send_ack(Inbound& from) {
  const uint32_t gap = from.early.empty() ? 0 : distance(from, from.early.front()->header);
  const Kind kind = std::exchange(from.is_busy, false) ? Kind::kBusy : Kind::kAck;
  post_control(*from.peer.get(), from.stream,
               from.expected | std::min(gap, header::kMaxGap) << header::kGapShift | header::of(kind));
  from.last_acked = next_scan_;  // near enough, and it spares reading the clock
}

void UdInterface::send_acks() {
  while (!ack_now_.empty() && has_room()) {
    Inbound& from = ack_now_.pop_front();
    from.stop_flowing();
    from.answered = 0;
    send_ack(from);
  }
}

// Nobody will be here to answer a retransmission, so recent acknowledgements go out again, several times.
void UdInterface::take_leave() noexcept {
  constexpr int kCopies = 4;
  constexpr std::chrono::seconds kRecent{2};
  constexpr std::chrono::milliseconds kLongestWait{50};
  const auto entered = enter();
  if (is_dead() || queue_.is_stopped) {
    return;
  }
  // Takes send completions until `is_done`. What else arrives is too late.
  const auto drain = [&](auto is_done) {
    for (auto deadline = Clock::now() + kLongestWait; !is_done(); sched_yield()) {
      tx.ring_deferred();
      while (cq.ring.has_entry()) {
        if (const mlx5::Cqe& cqe = cq.ring.take(); cqe.opcode() == mlx5::CqeOpcode::kRequest) {
          tx.complete(queue_, queue_.ring.index_after(cqe.wqe_counter.get()));
        } else if (cqe.opcode() != mlx5::CqeOpcode::kRequestError) {
          rx.repost(rx.wqe(cqe.wqe_counter), cqe.wqe_counter);
        }
        cq.ring.publish();
      }
      if (Clock::now() > deadline) {
        return is_done();
      }
    }
    return true;
  };
  for (int copy = 0; copy < kCopies; ++copy) {
    for (auto& [stream, from] : inbound_) {
      const bool is_owed = from.Hook<Acknowledging>::is_linked() || next_scan_ - from.last_acked < kRecent;
      if (is_owed && !from.is_closed) {
        if (!drain([&] { return has_room(); })) {
          return;
        }
        send_ack(from);
      }
    }
  }
  if (!inbound_.empty()) {
    tx.signal_tail(queue_);
    drain([&] { return queue_.is_idle(); });
  }
}

}  // namespace belfry::transport::ud
