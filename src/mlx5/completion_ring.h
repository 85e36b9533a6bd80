#pragma once

#include <cstddef>
#include <cstdint>

#include "mlx5/barriers.h"
#include "mlx5/cqe.h"
#include "mlx5/doorbell.h"

namespace belfry::mlx5 {

// The consumer's side of a completion queue.
class CompletionRing {
 public:
  struct Layout {
    void* memory;
    uint32_t entries;  // a power of two
    uint32_t entry_size;
    Be32* records;
    void* uar;
    uint32_t cqn;
  };

  CompletionRing() = default;
  explicit CompletionRing(const Layout& layout)
      : stride_(layout.entry_size),
        next_(after(static_cast<Cqe*>(layout.memory), stride_ - sizeof(Cqe))),
        end_(after(next_, layout.entries * stride_)),
        first_(next_),
        layout_(layout) {
    // The adapter's first pass writes owner 0. With 1 there now, the bit alone tells a fresh entry.
    for (Cqe* cqe = first_; cqe != end_; cqe = after(cqe, stride_)) {
      cqe->opcode_owner = static_cast<uint8_t>(CqeOpcode::kInvalid) << 4 | kOwnerBit;
    }
  }

  uint32_t entries() const { return layout_.entries; }

  [[gnu::always_inline]] bool has_entry() const { return ((owner_byte(*next_) ^ pass_) & kOwnerBit) == 0; }

  // The same in one test with the opcode.
  [[gnu::always_inline]] bool has_entry(CqeOpcode opcode) const {
    return ((owner_byte(*next_) ^ pass_) & (0xf0 | kOwnerBit)) == static_cast<uint8_t>(opcode) << 4;
  }

  // Whether more than `count` entries wait.
  bool has_more_than(uint32_t count) const {
    const uint32_t index = consumer_ + count;
    const Cqe& cqe = *after(first_, (index & (layout_.entries - 1)) * stride_);
    return (owner_byte(cqe) & kOwnerBit) == ((index & layout_.entries) != 0 ? 1 : 0);
  }

  // These two only after has_entry(). The entry stays intact until publish().
  const Cqe& peek() const {
    order_owner_before_contents();
    return *next_;
  }
  [[gnu::always_inline]] const Cqe& take() {
    order_owner_before_contents();
    const Cqe& cqe = *next_;
    ++consumer_;
    next_ = after(next_, stride_);
    if (next_ == end_) [[unlikely]] {
      next_ = first_;
      pass_ ^= kOwnerBit;
    }
    return cqe;
  }

  // Takes the successful send CQEs that follow `first` for the same QP, up to the ring's end, and returns the
  // last. A QP completes in order, so only that one matters.
  const Cqe& take_run(const Cqe& first) {
    const Be32 qpn_mask(kQpnMask);
    const Be32 qpn = first.wqe_opcode_qpn & qpn_mask;
    static_assert(CqeOpcode::kRequest == CqeOpcode{0});
    const Cqe* last = &first;
    Cqe* next = next_;
    uint32_t consumer = consumer_;
    for (; after(next, stride_) != end_ && (owner_byte(*next) & (0xf0 | kOwnerBit)) == pass_; ++consumer) {
      order_owner_before_contents();
      if ((next->wqe_opcode_qpn & qpn_mask) != qpn) {
        break;
      }
      last = next;
      next = after(next, stride_);
    }
    next_ = next;
    consumer_ = consumer;
    return *last;
  }

  uint32_t taken() const { return consumer_; }

  [[gnu::always_inline]] void publish() const {
    order_use_before_return();
    write_record(layout_.records + kConsumerRecord, consumer_ & kConsumerMask);
  }

  // Asks for an event at the first entry not yet taken, also if it is there already. libmlx5 would arm with
  // its own consumer index, which never moves. `events_seen` counts this queue's events so far.
  void arm(unsigned events_seen) const {
    constexpr size_t kRegisterOffset = 0x20;
    const uint32_t request = (events_seen & 3) << 28 | (consumer_ & kConsumerMask);
    write_record(layout_.records + kArmRecord, request);
    order_record_before_register();
    *reinterpret_cast<volatile uint64_t*>(static_cast<std::byte*>(layout_.uar) + kRegisterOffset) =
        Be64(uint64_t{request} << 32 | layout_.cqn).raw();
    flush_register_writes();
  }

 private:
  static Cqe* after(Cqe* cqe, size_t bytes) {
    return reinterpret_cast<Cqe*>(reinterpret_cast<std::byte*>(cqe) + bytes);
  }
  static uint8_t owner_byte(const Cqe& cqe) { return static_cast<const volatile uint8_t&>(cqe.opcode_owner); }

  size_t stride_ = sizeof(Cqe);
  Cqe* next_ = nullptr;
  Cqe* end_ = nullptr;
  uint32_t consumer_ = 0;
  uint8_t pass_ = 0;
  Cqe* first_ = nullptr;
  Layout layout_{};
};

}  // namespace belfry::mlx5
