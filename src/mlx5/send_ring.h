#pragma once

#include <algorithm>
#include <bit>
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
  size_t segments = 1;     // with the control segment
  uint64_t immediate = 0;  // 32 bits, held wide as it is stored with the flags
};

// The producer's side of a send queue.
class SendRing {
 public:
  SendRing() = default;
  SendRing(std::span<std::byte> memory, Be32* record, uint32_t qpn)
      : record_(record),
        position_(uint64_t{qpn} << 40),
        mask_(static_cast<uint16_t>(memory.size() / kBlockSize - 1)),
        start_(memory.data()) {}

  uint32_t qpn() const { return position_ >> 40; }
  unsigned blocks() const { return mask_ + 1U; }
  uint16_t producer() const { return position_ >> 8; }
  std::span<const std::byte> memory() const { return {start_, blocks() * kBlockSize}; }
  std::byte* block(uint16_t index) const { return start_ + (index & mask_) * kBlockSize; }
  unsigned blocks_before_end() const { return blocks() - (producer() & mask_); }
  ControlSegment control_at(uint16_t index) const { return load<ControlSegment>(block(index)); }
  uint16_t index_after(uint16_t index) const { return index + blocks_for(control_at(index).segments()); }

  // While this is on, every WQE asks for a completion.
  bool signals_each() const { return standing_flags_ != 0; }
  void signal_each(bool on) { standing_flags_ = on ? uint64_t{kSignalled} << 32 : 0; }

  // Starts the WQE that the producer is at, wherever it is being built.
  [[gnu::always_inline]] void write_control(std::byte* wqe, const Control& control) const {
    write_control(wqe, control, position_);
  }

  // The same, and moves the producer on and returns it. Only short of the ring's end, which is the one place
  // where the counter can wrap.
  [[gnu::always_inline]] uint32_t write_control_in_line(std::byte* wqe, const Control& control,
                                                        unsigned count) {
    uint64_t position = position_;
    write_control(wqe, control, position);
    position += count << 8;
    asm("" : "+r"(position));  // or the compiler adds twice, once for each width
    position_ = position;
    return static_cast<uint32_t>(position) >> 8;
  }

  // Copies in a WQE that was built elsewhere, across the ring's end if need be.
  void copy_in(const std::byte* wqe, unsigned count) const {
    for (unsigned i = 0; i < count; ++i) {
      std::memcpy(block(producer() + i), wqe + i * kBlockSize, kBlockSize);
    }
  }

  void advance(unsigned count) { move_to(producer() + count); }

  [[gnu::always_inline]] void publish(uint32_t producer) const {
    Be32* record = record_;
    order_wqes_before_record();
    write_record(record, producer);
  }

  // A QP that went through RESET starts from block 0 again. libmlx5 has cleared its record.
  void restart() { move_to(0); }

 private:
  [[gnu::always_inline]] void write_control(std::byte* wqe, const Control& control, uint64_t position) const {
    const uint32_t opmod_opcode = uint32_t{control.opmod} << 24 | static_cast<uint8_t>(control.opcode);
    store(wqe + offsetof(ControlSegment, signature),
          Be64(uint64_t{control.flags} << 32 | control.immediate | standing_flags_));
    store(wqe, Be64(std::rotl(position + opmod_opcode, 32) + control.segments));
  }

  void move_to(uint16_t producer) { position_ = uint64_t{qpn()} << 40 | uint32_t{producer} << 8; }

  Be32* record_ = nullptr;
  uint64_t position_ = 0;  // a control segment's first two words, second first, less the opcode and the size
  uint64_t standing_flags_ = 0;
  uint16_t mask_ = 0;
  std::byte* start_ = nullptr;
};

}  // namespace belfry::mlx5
