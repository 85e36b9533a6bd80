#include "sim/completion_queue.h"

namespace belfry::sim {
namespace {

using mlx5::Cqe;

constexpr uint32_t kArmSolicited = 1U << 24;
constexpr unsigned kArmSequenceShift = 28;
constexpr uint8_t kResizeOpcode = 5;

}  // namespace

CompletionQueue::CompletionQueue(const Host& host, const Shape& shape, std::shared_ptr<EventQueue> channel)
    : events{shape.user_handle},
      buffer_(std::make_unique<PinnedMemory>(host, shape.buffer, uint64_t{shape.entries} * shape.entry_size,
                                             true)),
      entries_(shape.entries),
      entry_size_(shape.entry_size),
      ignores_overrun_(shape.ignores_overrun),
      consumer_record_(shape.record, mlx5::kConsumerRecord),
      arm_record_(shape.record, mlx5::kArmRecord),
      channel_(std::move(channel)),
      notifications_{shape.user_handle} {
  if (channel_) {
    arm_record_.store(kNeverArmed);
  }
}

bool CompletionQueue::write(const Completion& completion) {
  if (!ignores_overrun_ && unread_since(consumer_record_.load()) >= entries_) {
    return false;
  }
  std::byte* entry = buffer_->data() + size_t{produced_ & (entries_ - 1)} * entry_size_;
  auto* cqe = reinterpret_cast<Cqe*>(entry + entry_size_ - sizeof(Cqe));
  std::memcpy(static_cast<void*>(cqe), &completion.cqe, offsetof(Cqe, opcode_owner));
  if (!completion.cqe.is_error()) {
    // A timestamp lies where the syndromes would. Any will do that does not pass for "no error".
    const mlx5::Be32 timestamp(~produced_);
    std::memcpy(reinterpret_cast<std::byte*>(cqe) + offsetof(Cqe, hw_syndrome), &timestamp,
                sizeof(timestamp));
  }
  if (!completion.payload.empty()) {
    std::memcpy((completion.cqe.opcode_owner & mlx5::kScatter32) != 0 ? static_cast<void*>(cqe) : entry,
                completion.payload.data(), completion.payload.size());
  }
  const uint8_t owner = (produced_ & entries_) != 0 ? mlx5::kOwnerBit : 0;
  std::atomic_ref(cqe->opcode_owner).store(completion.cqe.opcode_owner | owner, std::memory_order_release);
  ++produced_;

  const bool solicited =
      (completion.cqe.opcode_owner & mlx5::kSolicitedEvent) != 0 || completion.cqe.is_error();
  if (solicited) {
    produced_at_solicited_ = produced_;
  }
  if (armed_ == Armed::kAny || (armed_ == Armed::kSolicited && solicited)) {
    notify();
  }
  return true;
}

void CompletionQueue::notify() {
  armed_ = Armed::kNo;
  channel_->post(notifications_);
}

void CompletionQueue::read_arm_record() {
  const uint32_t arm = arm_record_.load();
  // An arm whose sequence number does not count the last event is a repeat of the one that caused it.
  if (std::exchange(last_arm_, arm) == arm || arm >> kArmSequenceShift != notifications_.posted % 4) {
    return;
  }
  armed_ = (arm & kArmSolicited) == 0 || armed_ == Armed::kAny ? Armed::kAny : Armed::kSolicited;
  // What came after the consumer index in the arm fires at once.
  const uint32_t unread = unread_since(arm);
  if (armed_ == Armed::kAny ? unread > 0 : unread > produced_ - produced_at_solicited_) {
    notify();
  }
}

// The last entry in the old buffer tells the library to move the ones before it.
void CompletionQueue::resize(const Host& host, uint64_t buffer, uint32_t entries) {
  require(unread_since(consumer_record_.load()) < std::min(entries, entries_));
  auto memory = std::make_unique<PinnedMemory>(host, buffer, uint64_t{entries} * entry_size_, true);
  const Armed armed = std::exchange(armed_, Armed::kNo);
  Completion marker;
  marker.cqe.opcode_owner = kResizeOpcode << 4;
  write(marker);
  armed_ = armed;
  buffer_ = std::move(memory);
  entries_ = entries;
}

}  // namespace belfry::sim
