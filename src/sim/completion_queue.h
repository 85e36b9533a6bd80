#pragma once

#include <memory>
#include <span>

#include "mlx5/cqe.h"
#include "sim/doorbell_record.h"
#include "sim/events.h"
#include "sim/memory.h"

namespace belfry::sim {

// Kept to 80 bytes: GCC clears anything larger with a slow string instruction.
struct Completion {
  mlx5::Cqe cqe{};                     // without the owner bit
  std::span<const std::byte> payload;  // what is scattered into the CQE
};

class CompletionQueue {
 public:
  struct Shape {
    uint64_t buffer;
    uint64_t record;
    uint32_t entries;
    uint32_t entry_size;
    bool ignores_overrun;
    uint64_t user_handle;
  };

  CompletionQueue(const Host& host, const Shape& shape, std::shared_ptr<EventQueue> channel);

  uint32_t entry_size() const { return entry_size_; }
  uint32_t arm_request() const { return arm_record_.load(); }

  // False if it would overrun the queue.
  bool write(const Completion& completion);

  // After an arm doorbell, which may have been for another queue.
  void read_arm_record();

  void resize(const Host& host, uint64_t buffer, uint32_t entries);

  // Returns how many completion events the program has read.
  uint32_t withdraw_events() { return channel_ ? channel_->withdraw(notifications_) : 0; }

  unsigned users = 0;
  bool broken = false;
  EventSource events;

 private:
  enum class Armed { kNo, kSolicited, kAny };

  uint32_t unread_since(uint32_t consumer) const { return (produced_ - consumer) & mlx5::kConsumerMask; }
  void notify();

  std::unique_ptr<PinnedMemory> buffer_;
  uint32_t entries_;
  uint32_t entry_size_;
  bool ignores_overrun_;
  uint32_t produced_ = 0;
  uint32_t produced_at_solicited_ = 0;
  RecordWord consumer_record_;
  RecordWord arm_record_;
  // A first arm may write zero to the record, and its doorbell may be overwritten by another queue's before
  // we look. So the record starts with a value that no driver writes.
  static constexpr uint32_t kNeverArmed = UINT32_MAX;
  uint32_t last_arm_ = kNeverArmed;
  Armed armed_ = Armed::kNo;
  std::shared_ptr<EventQueue> channel_;
  EventSource notifications_;
  Tally live_{counters.live_cqs};
};

}  // namespace belfry::sim
