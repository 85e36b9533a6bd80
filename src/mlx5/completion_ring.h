#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "mlx5/barriers.h"
#include "mlx5/cqe.h"
#include "mlx5/doorbell.h"

namespace belfry::mlx5 {

// What one byte tells of a place in the queue: whether an entry has come, and its opcode.
struct Glance {
  [[gnu::always_inline]] bool is_entry() const { return (bits & kOwnerBit) == 0; }
  [[gnu::always_inline]] bool is(CqeOpcode opcode) const {
    return (bits & (0xf0 | kOwnerBit)) == std::to_underlying(opcode) << 4;
  }

  uint8_t bits;
};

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

  [[gnu::always_inline]] Glance glance() const { return {static_cast<uint8_t>(owner_byte(*next_) ^ pass_)}; }
  [[gnu::always_inline]] bool has_entry() const { return glance().is_entry(); }

  // At the place that is `count` further on.
  Glance glance_ahead(uint32_t count) const {
    const uint32_t index = consumer_ + count;
    const Cqe& cqe = *after(first_, (index & (layout_.entries - 1)) * stride_);
    return {static_cast<uint8_t>(owner_byte(cqe) ^ ((index & layout_.entries) != 0 ? kOwnerBit : 0))};
  }

  // Every entry that has come by now lies before this.
  uint32_t horizon() const { return consumer_ + layout_.entries; }
  bool has_passed(uint32_t horizon) const {
    return !has_entry() || static_cast<int32_t>(consumer_ - horizon) >= 0;
  }

  // The rest only when an entry has come. It stays intact until publish().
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

  // Passes over the entries that are followed by another with the same QP and opcode, short of the ring's
  // end, and returns how many. A QP's sends complete in order, so only the last of those matters.
  [[gnu::always_inline]] uint32_t skip_run() {
    constexpr uint64_t kQpnOpcodeOwner = uint64_t{0xf0 | kOwnerBit} << 56 | Be32(kQpnMask).raw();
    order_owner_before_contents();
    const uint64_t first = last_word(*next_);
    const auto continues = [&](const Cqe* cqe) __attribute__((always_inline)) {
      return cqe != end_ && ((last_word(*cqe) ^ first) & kQpnOpcodeOwner) == 0;
    };
    Cqe* next = after(next_, stride_);
    if (!continues(next)) [[likely]] {
      return 0;
    }
    uint32_t count = 0;
    do {
      next = after(next, stride_);
      ++count;
    } while (continues(next));
    next_ = after(next_, count * stride_);
    consumer_ += count;
    return count;
  }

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
  static uint8_t owner_byte(const Cqe& cqe) {
    if constexpr (kOrdersByAtomics) {
      return __atomic_load_n(&cqe.opcode_owner, __ATOMIC_ACQUIRE);
    }
    return static_cast<const volatile uint8_t&>(cqe.opcode_owner);
  }
  // One load, so the QP number that comes with an owner bit belongs to it.
  static uint64_t last_word(const Cqe& cqe) {
    using Word [[gnu::may_alias]] = uint64_t;
    static_assert(offsetof(Cqe, wqe_opcode_qpn) == sizeof(Cqe) - sizeof(Word));
    const Word word = *reinterpret_cast<const volatile Word*>(&cqe.wqe_opcode_qpn);
    if constexpr (kOrdersByAtomics) {
      owner_byte(cqe);
    }
    return word;
  }

  size_t stride_ = sizeof(Cqe);
  Cqe* next_ = nullptr;
  Cqe* end_ = nullptr;
  uint32_t consumer_ = 0;
  uint8_t pass_ = 0;
  Cqe* first_ = nullptr;
  Layout layout_{};
};

}  // namespace belfry::mlx5
