// A lossless queue of packets in shared memory, from one process to one other. Neither ever waits for the
// other.
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "sim/packet.h"

namespace belfry::sim {

// Starts as zeros. A short payload follows its packet in the slot; a long one takes the next bytes of `bulk`.
struct alignas(4096) Lane {
  static constexpr unsigned kLapBits = 2;  // above them, a batch's first packet has the batch's length
  static constexpr uint32_t kSlots = 256;
  static constexpr uint32_t kBulkSize = 512 << 10;

  struct alignas(128) Slot {
    Packet packet;
    std::array<std::byte, 64> payload;
  };

  struct alignas(8) Position {
    uint32_t slot;
    uint32_t bulk;

    uint8_t lap() const { return slot / kSlots % 2 + 1; }

    Position after(uint32_t size) const {
      return {slot + 1, size <= sizeof(Slot::payload) ? bulk : bulk + (size + 63) / 64 * 64};
    }
  };

  Slot& slot(Position at) { return slots[at.slot % kSlots]; }

  std::byte* payload(Position at, uint32_t size) {
    return size <= sizeof(Slot::payload) ? slot(at).payload.data() : &bulk[at.bulk % kBulkSize];
  }

  std::atomic<Position> consumed;
  std::array<Slot, kSlots> slots;
  std::array<std::byte, kBulkSize + kMaxPayload> bulk;  // a payload runs past the end and does not wrap
};

// Copies into a lane. A long payload goes around the cache: taking lines back from the reader's core is
// slower than memory.
inline void copy_to_lane(std::byte* target, const std::byte* source, size_t size) {
#ifdef __SSE2__
  constexpr size_t kLong = 16 << 10;
  constexpr size_t kLine = 64;
  if (size >= kLong) {
    const size_t head = -reinterpret_cast<uintptr_t>(target) % kLine;
    const size_t end = head + (size - head) / kLine * kLine;
    std::memcpy(target, source, head);
#pragma GCC unroll 4
    for (size_t at = head; at < end; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(target + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + at)));
    }
    std::memcpy(target + end, source + end, size - end);
    _mm_sfence();
    return;
  }
#endif
  std::memcpy(target, source, size);
}

class LaneWriter {
 public:
  explicit LaneWriter(Lane* lane = nullptr) : lane_(lane) {}

  explicit operator bool() const { return lane_ != nullptr; }

  // Where the next packet's payload goes, or null while the lane is full.
  std::byte* reserve(uint32_t size) {
    if (!fits(size)) {
      consumed_ = lane_->consumed.load(std::memory_order_acquire);
      if (!fits(size)) {
        return nullptr;
      }
    }
    return lane_->payload(next_, size);
  }

  // Short packets become visible in batches: a reader on the writer's heels would make both fight for each
  // line.
  void publish(const Packet& packet) {
    Packet& shared = lane_->slot(next_).packet;
    std::memcpy(static_cast<void*>(&shared), &packet, offsetof(Packet, lap));
    if (batched_++ == 0) {
      batch_ = next_;
    } else {
      std::atomic_ref(shared.lap).store(next_.lap(), std::memory_order_release);
    }
    next_ = next_.after(packet.size);
    if (batched_ == kBatch || packet.size > kLongestBatched) {
      flush();
    }
    // The reader's core holds these lines from the last lap.
    Lane::Slot& soon = lane_->slot({next_.slot + kBatch, 0});
    claim_line(&soon.packet);
    claim_line(&soon.payload);
  }

  void flush() {
    if (batched_ != 0) {
      std::atomic_ref(lane_->slot(batch_).packet.lap)
          .store(batch_.lap() | std::exchange(batched_, 0) << Lane::kLapBits, std::memory_order_release);
    }
  }

 private:
  static constexpr uint32_t kBatch = 16;
  static constexpr uint32_t kLongestBatched = 256;

  static void claim_line(void* address) {
#ifdef __x86_64__
    asm volatile("prefetchw %0" : : "m"(*static_cast<char*>(address)));  // the builtin needs a newer baseline
#else
    __builtin_prefetch(address, 1);
#endif
  }

  bool fits(uint32_t size) const {
    const Lane::Position end = next_.after(size);
    return end.slot - consumed_.slot <= Lane::kSlots && end.bulk - consumed_.bulk <= Lane::kBulkSize;
  }

  Lane* lane_;
  Lane::Position next_{};
  Lane::Position consumed_{};
  Lane::Position batch_{};
  uint32_t batched_ = 0;
};

class LaneReader {
 public:
  explicit LaneReader(Lane& lane) : lane_(&lane) {}

  const Packet* peek() const {
    Packet& packet = lane_->slot(next_).packet;
    const uint8_t lap = std::atomic_ref(packet.lap).load(std::memory_order_acquire);
    if (lap % (1 << Lane::kLapBits) != next_.lap()) {
      return nullptr;
    }
    // All of a batch's cache misses overlap.
    for (uint32_t ahead = 0; ahead < uint32_t{lap} >> Lane::kLapBits; ++ahead) {
      const Lane::Slot& slot = lane_->slot({next_.slot + ahead, 0});
      __builtin_prefetch(&slot.packet);
      __builtin_prefetch(&slot.payload);
    }
    return &packet;
  }

  const std::byte* payload(const Packet& packet) const { return lane_->payload(next_, packet.size); }

  void consume(const Packet& packet) {
    next_ = next_.after(packet.size);
    lane_->consumed.store(next_, std::memory_order_release);
  }

 private:
  Lane* lane_;
  Lane::Position next_{};
};

}  // namespace belfry::sim
