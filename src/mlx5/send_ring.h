#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "mlx5/barriers.h"
#include "mlx5/doorbell.h"
#include "mlx5/segments.h"
#include "mlx5/wqe.h"

namespace belfry::mlx5 {

// Whether block counter `a` is at or past `b`. They wrap at 16 bits, and are never half of that apart.
constexpr bool has_reached(uint16_t a, uint16_t b) { return static_cast<int16_t>(a - b) >= 0; }

// What differs between control segments of one queue.
struct Control {
  Opcode opcode = Opcode::kNop;
  uint8_t opmod = 0;
  uint8_t flags = 0;
  uint8_t segments = 1;  // with the control segment
  Be32 immediate{0};
};

// The producer's side of a send queue.
class SendRing {
 public:
  SendRing() = default;
  SendRing(std::span<std::byte> memory, Be32* record, uint32_t qpn)
      : record_(record),
        qpn_word_(qpn << 8),
        mask_(static_cast<uint16_t>(memory.size() / kBlockSize - 1)),
        start_(memory.data()) {}

  uint32_t qpn() const { return qpn_word_.get() >> 8; }
  unsigned blocks() const { return mask_ + 1U; }
  uint16_t producer() const { return producer_; }
  std::span<const std::byte> memory() const { return {start_, blocks() * kBlockSize}; }
  std::byte* block(uint16_t index) const { return start_ + (index & mask_) * kBlockSize; }
  unsigned blocks_before_end() const { return blocks() - (producer_ & mask_); }
  ControlSegment control_at(uint16_t index) const { return load<ControlSegment>(block(index)); }
  uint16_t index_after(uint16_t index) const { return index + blocks_for(control_at(index).segments()); }

  // Starts the WQE that the producer is at, wherever it is being built.
  [[gnu::always_inline]] void write_control(std::byte* wqe, const Control& control) const {
    const uint32_t opmod_opcode = uint32_t{control.opmod} << 24 | static_cast<uint8_t>(control.opcode);
    const Be32 qpn_segments = qpn_word_ | Be32::from_raw(uint32_t{control.segments} << 24);
    store(wqe + offsetof(ControlSegment, opmod_index_opcode), Be32(uint32_t{producer_} << 8 | opmod_opcode));
    store(wqe + offsetof(ControlSegment, qpn_segments), qpn_segments);
    store(wqe + offsetof(ControlSegment, signature), Be32(control.flags));
    store(wqe + offsetof(ControlSegment, immediate), control.immediate);
  }

  // Copies in a WQE that was built elsewhere, across the ring's end if need be.
  void copy_in(const std::byte* wqe, unsigned count) {
    for (unsigned i = 0; i < count; ++i) {
      std::memcpy(block(producer_ + i), wqe + i * kBlockSize, kBlockSize);
    }
  }

  [[gnu::always_inline]] uint16_t advance(unsigned count) { return producer_ += count; }

  [[gnu::always_inline]] void publish(uint16_t producer) const {
    Be32* record = record_;
    order_wqes_before_record();
    write_record(record, producer);
  }

  // A QP that went through RESET starts from block 0 again.
  void restart() {
    producer_ = 0;
    publish(0);
  }

 private:
  Be32* record_ = nullptr;
  Be32 qpn_word_{0};
  uint16_t producer_ = 0;
  uint16_t mask_ = 0;
  std::byte* start_ = nullptr;
};

}  // namespace belfry::mlx5
