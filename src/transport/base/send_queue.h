#pragma once

#include <optional>

#include "mlx5/cqe.h"
#include "transport/base/list.h"
#include "transport/base/operation.h"
#include "verbs/queue_pair.h"

namespace belfry::transport {

struct Endpoint;
struct InUse;
struct Unrung;
struct Retired;

inline constexpr unsigned kMaxWqeBlocks = 4;  // what a BlueFlame register takes
inline constexpr size_t kMaxWqeSize = kMaxWqeBlocks * mlx5::kBlockSize;

// A QP's send side. Its counters are in blocks, and completed <= signalled <= ring.producer().
struct SendQueue : Hook<InUse>, Hook<Unrung>, Hook<Retired> {
  SendQueue() = default;
  SendQueue(verbs::QpKind kind, const verbs::QpSetup& setup) : qp(std::in_place, kind, setup) {
    ring = qp->send_ring();
  }

  uint16_t outstanding() const { return ring.producer() - completed; }
  uint16_t unsignalled() const {
    return ring.signals_each() ? 0 : static_cast<uint16_t>(ring.producer() - signalled);
  }
  bool has_cqe_coming() const { return outstanding() > unsignalled(); }
  bool is_idle() const { return outstanding() == 0; }
  // Whether the WQE that ends at `end` is still in flight.
  bool awaits(uint16_t end) const { return static_cast<uint16_t>(end - completed - 1) < outstanding(); }
  uint16_t end_of_user_work() const { return ring.producer() - std::min(trailing_control, outstanding()); }
  // The WQEs from `index` on, but for NOPs. It ends whatever the ring holds, since another thread may ask.
  unsigned operations_from(uint16_t index) const {
    const uint16_t end = ring.producer();
    unsigned count = 0;
    for (unsigned steps = ring.blocks(); steps > 0 && !mlx5::has_reached(index, end); --steps) {
      count += ring.control_at(index).opcode() != mlx5::Opcode::kNop ? 1 : 0;
      index = ring.index_after(index);
    }
    return count;
  }
  bool has_records() const { return !operations.empty() || !spent.empty(); }
  void seal_spent() {
    if (!spent.empty()) {
      Operation& record = spent.take_all();
      record.end = ring.producer();
      operations.push(record);
    }
  }
  void surrender_operations(OperationList& to) {
    seal_spent();
    to.append(operations);
  }
  void close() { limit = nullptr; }

  Endpoint* owner = nullptr;  // none on UD

  // The fast path may write a WQE at `cursor` if it ends by `limit`. That one test stands for the ring's end,
  // its free space, CQ credits, moderation, a fence, pending requests and failure.
  alignas(64) std::byte* cursor = nullptr;
  std::byte* limit = nullptr;
  mlx5::SendRing ring;
  OperationList operations;
  SpentBuffers spent;
  uint16_t completed = 0;
  uint16_t signalled = 0;
  uint16_t paid_until = 0;        // CQ credits are held up to here, at or past the producer
  uint16_t trailing_control = 0;  // blocks at the end that are ours and not the user's
  uint16_t seen_at_sweep = 0;
  uint16_t flushed_until = 0;
  uint16_t share = 0;         // of the interface's credits
  uint16_t shared_from = 0;   // the producer when that was worked out
  uint32_t shared_at = 0;     // and the interface's count of WQEs
  uint64_t fenced_reads = 0;  // the interface's reads and atomics at the last fence
  uint32_t rung_in_pass = 0;
  uint8_t newest_blocks = 0;     // of the last WQE whose doorbell was put off
  bool defers_untraced = false;  // further WQEs need only be counted
  bool holds_nop_credit = false;
  uint8_t next_flags = 0;       // for the next WQE, which must take the careful path
  bool flushes_singly = false;  // the last flush was for one WQE
  bool is_cramped = false;      // only the ring's free space keeps `limit` from being further on
  bool is_stopped = false;      // the QP sends no more, and is or will be in the error state
  bool is_broken = false;       // and that has been dealt with, so its CQEs only free the ring
  bool last_wqe_reached = false;
  bool has_failed_receive = false;  // which may be what flushes its sends
  std::optional<uint8_t> event;     // the async event that stopped it
  std::optional<verbs::QueuePair> qp;
};

}  // namespace belfry::transport
