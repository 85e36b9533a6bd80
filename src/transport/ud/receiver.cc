// Packets that are more than the next of a flowing stream.
#include "transport/ud/interface.h"
#include "ucx/boundary.h"

namespace belfry::transport::ud {
namespace {

using header::Kind;

constexpr std::chrono::seconds kClosedStreamLife{10};
// A sender that lives retransmits within a second.
constexpr std::chrono::seconds kGapLife{3};

}  // namespace

[[gnu::noinline]] Inbound* UdInterface::open_inbound(StreamId stream, uint32_t word,
                                                     std::span<const std::byte> payload) {
  Inbound* opened = nullptr;
  if (header::is(word, Kind::kOpen) && psn_of(word) == 0 && payload.size() == sizeof(PeerAddress)) {
    const auto open = [&] {
      const PeerRef peer = find_peer(mlx5::load<PeerAddress>(payload.data()), Direction::kReply);
      opened = &inbound_.add(stream);
      opened->peer = peer;
    };
    ucx::guarded("cannot answer a UD peer", open, UCS_LOG_LEVEL_DIAG);
  }
  return opened;
}

void UdInterface::receive_slowly(mlx5::Be16 index, uint32_t word, uint32_t length, Inbound* from) noexcept {
  mlx5::ReceiveWqe& wqe = rx.wqe(index);
  const auto stream = mlx5::load<StreamId>(wqe.buffer() + mlx5::kGrhSize);
  const bool is_whole = length >= kPrefix;
  if (is_whole && (header::is(word, Kind::kAck) || header::is(word, Kind::kBusy))) {
    rx.repost(wqe, index);
    on_ack(stream, word);
    return;
  }
  const std::span payload(wqe.buffer() + kPrefix, is_whole ? length - kPrefix : 0);
  if (is_whole && from == nullptr) {
    from = open_inbound(stream, word, payload);
  }
  if (!is_whole || from == nullptr || from->is_closed) {
    ++counters.dropped;
  } else if (header::is(word, Kind::kPoll)) {
    owe_ack(*from, true);
  } else if (header::is(word, Kind::kClose)) {
    close_inbound(*from);
  } else if (from->distance_to(word) == 0 && (!from->backlog || from->backlog->empty()) &&
             (word & header::kFragment) == 0 && !is_async_pass) {
    from->advance();
    owe_ack(*from, (word & header::kRequest) != 0);
    from->flow();
    if ((word & header::kControl) == 0) {
      deliver(index, word & header::kIdMask, payload);
      return;
    }
  } else if (hold(*from, index, word, payload.size())) {
    return;
  } else {
    ++counters.dropped;
    owe_ack(*from, true);
  }
  rx.repost(wqe, index);
}

// Null if there is no memory. The packet then comes again.
Backlog* UdInterface::backlog_for(Inbound& from, uint32_t word) {
  const auto prepare = [&] {
    if (!from.backlog) {
      from.backlog = std::make_unique<Backlog>(from);
      backlogs_.push_back(*from.backlog);
    }
    if ((word & header::kFragment) != 0 && !from.backlog->joined) {
      from.backlog->joined = std::make_unique<Backlog::Message>();
    }
  };
  return ucx::guarded(name(), prepare, UCS_LOG_LEVEL_DEBUG) == UCS_OK ? from.backlog.get() : nullptr;
}

// Keeps a packet that cannot be delivered on the spot. False for a duplicate, or when too many are kept.
[[gnu::noinline]] bool UdInterface::hold(Inbound& from, mlx5::Be16 index, uint32_t word, uint32_t length) {
  const uint16_t ahead = from.distance_to(word);
  if (!mlx5::has_reached(ahead, 0)) {
    return false;
  }
  // The packet that closes a gap must always find a buffer.
  if ((ahead != 0 || is_async_pass) && (held_ >= rx.max_posted() || !rx.can_spare())) {
    from.is_busy = is_async_pass;
    return false;
  }
  Backlog* backlog = backlog_for(from, word);
  if (backlog == nullptr) {
    return false;
  }
  backlog->last_arrival = next_scan_;
  ItemQueue<ReceiveBuffer>& early = backlog->early;
  ReceiveBuffer* before = nullptr;
  const bool is_last = !early.empty() && from.distance_to(early.back().header) < ahead;
  for (ReceiveBuffer* other = is_last ? &early.back() : early.front();
       other != nullptr && from.distance_to(other->header) <= ahead;
       other = ItemQueue<ReceiveBuffer>::after(*other)) {
    before = other;
  }
  if (before != nullptr && from.distance_to(before->header) == ahead) {
    return false;
  }
  ReceiveBuffer& buffer = rx.detach(index);
  buffer.header = word;
  buffer.length = length;
  early.insert_after(before, buffer);
  ++held_;
  from.stop_flowing();

  const bool had_gap = ahead != 0 || &early.back() != &buffer;
  while (!early.empty() && from.distance_to(early.front()->header) == 0) {
    backlog->accepted.push(early.pop());
    from.advance();
    deliverable_.push_back(*backlog);
    agenda.add(Agenda::kWork);
  }
  owe_ack(from, had_gap || (word & header::kRequest) != 0);
  return true;
}

// They have not been acknowledged, so a sender that is still there sends them again.
void UdInterface::drop_early(Backlog& backlog) {
  for (; !backlog.early.empty(); --held_) {
    rx.release(backlog.early.pop());
  }
  publish_receives();
}

[[gnu::noinline]] void UdInterface::close_inbound(Inbound& from) {
  if (from.backlog) {
    drop_early(*from.backlog);
  }
  from.stop_flowing();
  from.is_closed = true;
  from.stamp(Clock::now());
  closed_.push_back(from);
}

// Not within a nested progress call, whose caller may be looking at them.
void UdInterface::forget_old(Clock::time_point now) {
  backlogs_.for_each([&](Backlog& backlog) {
    if (now - backlog.last_arrival > kGapLife) {
      drop_early(backlog);
    }
    if (backlog.empty()) {
      backlog.from.backlog.reset();
    }
  });
  while (!closed_.empty() && closed_.front().age(now) > kClosedStreamLife &&
         (!closed_.front().backlog || closed_.front().backlog->accepted.empty())) {
    inbound_.remove(closed_.front());
  }
}

[[gnu::noinline]] void UdInterface::join(Backlog& backlog, ReceiveBuffer& fragment) {
  Backlog::Message& joined = *backlog.joined;
  const size_t length = std::min<size_t>(fragment.length, joined.size() - backlog.joined_length);
  std::copy_n(rx.payload(fragment), length, joined.begin() + backlog.joined_length);
  backlog.joined_length += length;
  backlog.is_joining = (fragment.header & header::kFragment) != 0;
  if (!backlog.is_joining) {
    Backlog::Message message = joined;  // a handler that makes progress may start on the next
    const ucx::abi::AmHandler& handler = am[fragment.header & header::kIdMask];
    handler.cb(handler.arg, message.data(), std::exchange(backlog.joined_length, 0), 0);
  }
}

void UdInterface::deliver_next(Backlog& backlog) {
  ReceiveBuffer& buffer = backlog.accepted.pop();
  --held_;
  if (backlog.accepted.empty()) {
    backlog.Hook<Deliverable>::unlink();
  }
  const uint32_t word = buffer.header;
  const ucx::abi::AmHandler& handler = am[word & header::kIdMask];
  if ((word & header::kControl) != 0) {
    // It only took a sequence number.
  } else if ((word & header::kFragment) != 0 || backlog.is_joining) {
    join(backlog, buffer);
  } else if (handler.cb(handler.arg, rx.payload(buffer), buffer.length, UCT_CB_PARAM_FLAG_DESC) ==
             UCS_INPROGRESS) {
    rx.lend(buffer);
    return;
  }
  if (rx.release(buffer)) {
    publish_receives();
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
  deliverable_.for_each([&](Backlog& backlog) {
    while (!backlog.accepted.empty() && may_run(backlog.accepted.front()->header)) {
      deliver_next(backlog);
    }
  });
  if (!deliverable_.empty()) {
    agenda.add(Agenda::kWork);
  }
  return count;
}

}  // namespace belfry::transport::ud
