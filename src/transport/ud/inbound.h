// The receiving ends of UD streams.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "transport/base/list.h"
#include "transport/base/receiver.h"
#include "transport/base/slab.h"
#include "transport/memory/item_queue.h"
#include "transport/peer.h"
#include "transport/ud/stream.h"

namespace belfry::transport::ud {

struct Deliverable;
struct Inbound;

// The packets of a stream that could not be delivered on the spot.
struct Backlog : Hook<Backlog>, Hook<Deliverable> {
  using Message = std::array<std::byte, verbs::mtu_bytes(IBV_MTU_4096)>;

  explicit Backlog(Inbound& stream) : from(stream) {}
  bool empty() const { return early.empty() && accepted.empty() && !is_joining; }

  Inbound& from;
  ItemQueue<ReceiveBuffer> early;     // past a gap, in order
  ItemQueue<ReceiveBuffer> accepted;  // acknowledged, but not yet delivered
  std::unique_ptr<Message> joined;    // from fragments
  size_t joined_length = 0;
  bool is_joining = false;
  Clock::time_point last_arrival;
};

// There is one for every sender, so every byte counts.
struct Inbound : Hook<Inbound> {
  // A message's id, or something larger unless it is the next of a flowing stream.
  [[gnu::always_inline]] uint32_t id_of(uint32_t word) const { return (word | forced_bits) - expected; }
  uint16_t next_psn() const { return psn_of(expected); }
  uint16_t distance_to(uint32_t word) const { return psn_of(word) - next_psn(); }
  void advance() { expected += with_psn(1, 0); }

  // A stream flows while its next packet needs nothing but delivering, and it is on a list to be
  // acknowledged. If that is due at once, a request for it changes nothing.
  void flow() { forced_bits = expected & header::kRequest; }
  void stop_flowing() { forced_bits = UINT16_MAX; }
  void set_ack_due(bool is_due) {
    expected = with_psn(next_psn(), is_due ? header::kRequest : 0);
    stop_flowing();
  }

  // In whole seconds, and wrong only after hours.
  void stamp(Clock::time_point now) { stamped_at = seconds_of(now); }
  std::chrono::seconds age(Clock::time_point now) const {
    return std::chrono::seconds((seconds_of(now) - stamped_at) & kStampMask);
  }

  static constexpr unsigned kStampBits = 14;
  static constexpr unsigned kStampMask = (1 << kStampBits) - 1;
  static uint16_t seconds_of(Clock::time_point time) {
    return std::chrono::floor<std::chrono::seconds>(time.time_since_epoch()).count() & kStampMask;
  }

  StreamId stream = 0;
  Inbound* next = nullptr;  // in its table
  uint32_t expected = 0;    // the next header, less its id
  uint16_t forced_bits = UINT16_MAX;
  uint16_t stamped_at : kStampBits = 0;  // its last acknowledgement, or its closing
  bool is_busy : 1 = false;
  bool is_closed : 1 = false;
  PeerRef peer;
  std::unique_ptr<Backlog> backlog;
};

static_assert(sizeof(Inbound) == 56);

// By name. The standard table would take half as much memory again, and a division for each packet.
class InboundTable {
 public:
  InboundTable() = default;
  InboundTable(const InboundTable&) = delete;
  InboundTable& operator=(const InboundTable&) = delete;
  ~InboundTable() {
    for_each([](Inbound& entry) { entry.~Inbound(); });
  }

  bool empty() const { return storage_.count() == 0; }

  [[gnu::always_inline]] Inbound* find(StreamId stream) const {
    Inbound* entry = buckets_[stream & mask_];
    while (entry != nullptr && entry->stream != stream) [[unlikely]] {
      entry = entry->next;
    }
    return entry;
  }

  Inbound& add(StreamId stream) {
    if (storage_.count() > mask_) {
      buckets_ = std::vector<Inbound*>(2 * buckets_.size());
      mask_ = buckets_.size() - 1;
      for_each([&](Inbound& entry) { link(entry); });
    }
    Inbound& entry = *new (storage_.allocate()) Inbound;
    entry.stream = stream;
    link(entry);
    return entry;
  }

  void remove(Inbound& entry) {
    Inbound** place = &buckets_[entry.stream & mask_];
    while (*place != &entry) {
      place = &(*place)->next;
    }
    *place = entry.next;
    entry.~Inbound();
    storage_.release(&entry);
  }

  template <typename Visit>
  void for_each(Visit visit) {
    for (uint32_t slot = 0; slot < storage_.capacity(); ++slot) {
      if (auto* entry = static_cast<Inbound*>(storage_.find(slot))) {
        visit(*entry);
      }
    }
  }

 private:
  void link(Inbound& entry) { entry.next = std::exchange(buckets_[entry.stream & mask_], &entry); }

  size_t mask_ = 2047;
  std::vector<Inbound*> buckets_ = std::vector<Inbound*>(mask_ + 1);
  Slab storage_{sizeof(Inbound)};
};

}  // namespace belfry::transport::ud
