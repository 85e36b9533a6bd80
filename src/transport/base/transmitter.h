// What an interface's send queues share: the doorbell register, and the CQ's room for their completions.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "mlx5/doorbell.h"
#include "transport/base/agenda.h"
#include "transport/base/counters.h"
#include "transport/base/send_queue.h"

namespace belfry::transport {

// A WQE that is built outside the ring.
struct alignas(mlx5::kSegmentSize) StagedWqe {
  std::array<std::byte, kMaxWqeSize> bytes;

  // As much of it as fits before the body.
  void set_vector(const mlx5::AddressVector& vector, size_t body_offset) {
    if (body_offset == mlx5::kSegmentSize + sizeof(vector.base)) {
      mlx5::store(&bytes[mlx5::kSegmentSize], vector.base);
    } else if (body_offset > mlx5::kSegmentSize) {
      mlx5::store(&bytes[mlx5::kSegmentSize], vector);
    }
  }
};

class Tracer;

class Transmitter {
 public:
  struct Nop {
    uint8_t flags;
    uint8_t segments;  // of one block at most
  };

  struct Options {
    unsigned credits;     // CQ entries for sends
    unsigned moderation;  // blocks between completions
    bool threads_vary;    // whether posts may come from different threads
    Nop nop;
  };

  Transmitter(const Options& options, Agenda& agenda, Counters& counters);

  // A queue is added by whichever thread creates it, under the interface's registry lock.
  void add(SendQueue& queue);
  void remove(SendQueue& queue);
  SendQueue* find(uint32_t qpn) const {
    const auto& leaf = by_number_[qpn >> kLeafBits];
    return leaf ? (*leaf)[qpn & (kLeafSize - 1)] : nullptr;
  }

  // The fast path: a WQE goes straight into the ring, at queue.cursor.

  [[gnu::always_inline]] static bool has_fast_room(const SendQueue& queue, size_t blocks) {
    return reinterpret_cast<uintptr_t>(queue.cursor) + (blocks - 1) * mlx5::kBlockSize <
           reinterpret_cast<uintptr_t>(queue.limit);
  }

  // Whether ringing takes more than a plain BlueFlame copy.
  [[gnu::always_inline]] bool has_detour() const { return detours_ != 0; }
  // True if the queue has a doorbell coming, which will do for this WQE too.
  [[gnu::always_inline]] bool joins_deferred(SendQueue& queue, size_t blocks) {
    if (!queue.defers_untraced) {
      return false;
    }
    queue.newest_blocks = blocks;
    ++doorbells_saved_;
    return true;
  }
  void ring_by_detour(SendQueue& queue, const std::byte* wqe, size_t blocks) {
    (detours_ >= kInPass ? detour_in_pass_ : detour_at_rest_)(*this, queue, wqe, blocks);
  }

  [[gnu::always_inline]] void ring_plainly(SendQueue& queue, const std::byte* wqe, uint32_t end,
                                           size_t blocks) {
    queue.ring.publish(end);
    doorbell_.ring_with_copy<kMaxWqeSize>(wqe, blocks);
  }

  // The careful path.

  bool has_credit() const { return spare_credits_ + reserve_ >= kHeadroom; }
  bool has_room(const SendQueue& queue) const {
    return has_credit() && queue.outstanding() + unsigned{kHeadroom} <= queue.ring.blocks();
  }
  // Needs has_room(), which suffices for one control message and one other WQE. Leaves the queue closed.
  void post(SendQueue& queue, mlx5::Control control, StagedWqe& wqe, uint64_t& counter);
  // The same for an unsignalled WQE, within the fast path's room, which stays open. False if that has none.
  bool post_if_open(SendQueue& queue, const mlx5::Control& control, StagedWqe& wqe, uint64_t& counter) {
    const unsigned blocks = mlx5::blocks_for(control.segments);
    if (!has_fast_room(queue, blocks)) {
      return false;
    }
    ++counter;
    copy_and_ring(queue, control, wqe, blocks);
    return true;
  }
  // Lets the fast path run for as long as it safely can. Only right after a post.
  void open(SendQueue& queue);
  // Sees to it that a CQE will come for everything posted so far. It needs no room.
  void signal_tail(SendQueue& queue) {
    if (queue.unsignalled() != 0) {
      post_nop(queue);
    }
  }
  // The same for a user's flush, taking note of whether it was for a single WQE.
  void signal_for_flush(SendQueue& queue) {
    if (queue.flushed_until != queue.ring.producer()) {
      queue.flushes_singly = queue.ring.index_after(queue.flushed_until) == queue.ring.producer();
    }
    signal_tail(queue);
    queue.flushed_until = queue.ring.producer();
  }
  // After a completion: lets a fast path that was short of ring use the room that came back.
  void extend(SendQueue& queue) {
    if (queue.is_cramped && queue.limit != nullptr) {
      refund(queue);
      open(queue);
    }
  }
  // Takes note that the queue has completed up to `end`.
  void complete(SendQueue& queue, uint16_t end) {
    spare_credits_ += static_cast<uint16_t>(end - queue.completed);
    queue.completed = end;
  }
  // After the QP has been through RESET.
  void restart(SendQueue& queue);

  // Visits the queues that have work in flight, and takes back the credits of the others.
  template <typename Visit>
  void for_each_busy(Visit visit) {
    in_use_.for_each([&](SendQueue& queue) { queue.is_idle() ? put_to_rest(queue) : visit(queue); });
  }

  // Within a pass, which is one progress call, only a queue's first WQE rings at once.

  using Detour = void (*)(Transmitter&, SendQueue&, const std::byte* wqe, size_t blocks);

  [[gnu::always_inline]] void begin_pass() {
    detours_ += kInPass;
    ++pass_;
  }
  // Only after ring_deferred(), if the agenda asks for that.
  [[gnu::always_inline]] void end_pass() { detours_ -= kInPass; }
  void ring_deferred() {
    if (agenda_.has(Agenda::kDoorbells)) {
      ring_all_deferred();
    }
  }

  uint64_t doorbells_saved() const { return doorbells_saved_; }

  // Null turns tracing off.
  void set_tracer(const Tracer* tracer);

 private:
  // A control message with a NOP before it, the largest WQE, and the NOP that signal_tail may add.
  static constexpr int kHeadroom = 2 * kMaxWqeBlocks + 2;
  static constexpr unsigned kInPass = 2;
  static constexpr unsigned kLeafBits = 12;
  static constexpr size_t kLeafSize = 1 << kLeafBits;
  using Leaf = std::array<SendQueue*, kLeafSize>;

  template <bool kTraced>
  static void ring(Transmitter& self, SendQueue& queue, const std::byte* wqe, size_t blocks);
  template <bool kTraced>
  static void ring_or_defer(Transmitter& self, SendQueue& queue, const std::byte* wqe, size_t blocks);
  template <bool kTraced>
  static void ring_newest(Transmitter& self, SendQueue& queue);

  [[gnu::always_inline]] void copy_and_ring(SendQueue& queue, const mlx5::Control& control, StagedWqe& wqe,
                                            unsigned blocks) {
    std::byte* const bytes = wqe.bytes.data();
    queue.ring.write_control(bytes, control);
    const auto ring_in = [&](unsigned count) __attribute__((always_inline)) {
      queue.ring.copy_in(bytes, count);
      queue.ring.advance(count);
      queue.cursor = queue.ring.block(queue.ring.producer());
      if (!has_detour()) {
        ring_plainly(queue, bytes, queue.ring.producer(), count);
      } else if (!joins_deferred(queue, count)) {
        ring_by_detour(queue, bytes, count);
      }
    };
    blocks == 1 ? ring_in(1) : ring_in(blocks);  // the usual size gets code without loops
  }
  void emit(SendQueue& queue, const mlx5::Control& control, StagedWqe& wqe);
  void post_nop(SendQueue& queue) noexcept;
  void ring_all_deferred();
  void refund(SendQueue& queue);
  int allowance(const SendQueue& queue) const;
  void update_share(SendQueue& queue) const;
  void put_to_rest(SendQueue& queue);
  void sweep(SendQueue& busy);

  mlx5::Doorbell doorbell_;
  unsigned detours_ = 0;  // kInPass for each pass under way, and 1 if a plain copy never does
  // Any WQE can be flushed with a CQE of its own, so each block takes a credit, and the fast path's are paid
  // in advance. A quiet queue holds on to those and to its unsignalled blocks', so the reserve is spent on
  // signalled WQEs only.
  int spare_credits_;
  int reserve_;
  unsigned shared_credits_;  // fewer than are spare, since some are out until their CQEs come
  uint32_t pass_ = 1;
  uint64_t doorbells_saved_ = 0;
  Detour detour_in_pass_ = nullptr;
  Detour detour_at_rest_ = nullptr;
  void (*ring_newest_)(Transmitter&, SendQueue&) = nullptr;
  Options options_;
  mlx5::Doorbell register_;  // as it was before the first ring
  Agenda& agenda_;
  Counters& counters_;
  const Tracer* tracer_ = nullptr;
  List<SendQueue, InUse> in_use_;  // those that may hold credits
  List<SendQueue, Unrung> unrung_;
  std::array<std::unique_ptr<Leaf>, (mlx5::kQpnMask >> kLeafBits) + 1> by_number_;
};

}  // namespace belfry::transport
