// The sending side of the data path.
//
// An operation is an aggregate of a UCT call's arguments, which has
//   kTraffic
//   passes(limits, check)  whether every check(value, most, what) holds; with no `what`, it is unsupported
//   segments()             the most that its body takes
//   pool(interface)        where it takes a record from, or null
//   run(lane)              writes the body at lane.body(), and calls lane.send()
// It is written once, and runs in one of three lanes: one block in place, several in place, or staged.
#pragma once

#include "transport/base/interface.h"

namespace belfry::transport {

[[gnu::cold]] ucs_status_t refuse(const Interface& interface, size_t value, size_t most,
                                  const char* what) noexcept;

// kVectorSize is that of the address vector, if the QP takes one. kBlocks is 1, or 0 for any number.
template <size_t kVectorSize, size_t kBlocks>
class DirectLane {
 public:
  static constexpr size_t kBodyOffset = mlx5::kSegmentSize + kVectorSize;
  static constexpr size_t kRoom =
      kBlocks == 1 ? mlx5::kBlockSize - std::min(kBodyOffset, mlx5::kBlockSize) : kMaxWqeSize;

  DirectLane(Interface& owner, Endpoint& endpoint) : interface(owner), ep(endpoint) {}

  static constexpr size_t blocks_for(size_t body_segments) {
    return kBlocks != 0 ? kBlocks : mlx5::blocks_for(kBodyOffset / mlx5::kSegmentSize + body_segments);
  }

  template <typename Op>
  [[gnu::always_inline]] bool is_open_to(const Op& op) const {
    const Pool* pool = op.pool(interface);
    return interface.tx.has_fast_room(queue_, blocks_for(op.segments())) &&
           (Op::kTraffic != Traffic::kMessage || ep.quota != 0) && (pool == nullptr || pool->has_free());
  }

  [[gnu::always_inline]] std::byte* body() const { return wqe_ + kBodyOffset; }

  // control.segments counts the body. `record` is finished when the WQE has completed.
  [[gnu::always_inline]] void send(mlx5::Control control, Operation* record = nullptr) const {
    const size_t blocks = blocks_for(control.segments);
    const uint16_t end = queue_.ring.producer() + blocks;
    control.segments += kBodyOffset / mlx5::kSegmentSize;
    queue_.ring.write_control(wqe_, control);
    if constexpr (kVectorSize != 0) {
      std::memcpy(wqe_ + mlx5::kSegmentSize, &ep.peer->vector, kVectorSize);
    }
    if (control.opcode == mlx5::Opcode::kSendImmediate) {
      --ep.quota;
    }
    if ((control.flags & mlx5::kSignalled) != 0) {
      queue_.signalled = end;
    }
    if (record != nullptr) {
      record->end = end;
      queue_.operations.push(*record);
    }
    ++interface.counters.of(control.opcode);
    interface.tx.commit(queue_, wqe_, blocks);
  }

  Interface& interface;
  Endpoint& ep;

 private:
  SendQueue& queue_ = *ep.queue;
  std::byte* wqe_ = queue_.cursor;
};

class StagedLane {
 public:
  static constexpr size_t kRoom = kMaxWqeSize;

  StagedLane(Interface& owner, Endpoint& endpoint, StagedWqe& wqe)
      : interface(owner), ep(endpoint), wqe_(wqe) {}

  std::byte* body() const { return wqe_.bytes.data() + interface.body_offset; }

  void send(mlx5::Control control, Operation* record = nullptr) const {
    interface.send(ep, control, wqe_);
    if (record != nullptr) {
      record->end = ep.queue->ring.producer();
      ep.queue->operations.push(*record);
    }
  }

  Interface& interface;
  Endpoint& ep;

 private:
  StagedWqe& wqe_;
};

template <typename Op, typename Result, typename... Args>
[[gnu::noinline]] Result post_staged(uct_ep_h handle, Args... args) noexcept {
  Interface& interface = Interface::of(handle->iface);
  Endpoint& ep = Endpoint::of(handle);
  const Op op{args...};
  ucs_status_t status = UCS_OK;
  op.passes(interface.limits, [&](size_t value, size_t most, const char* what) {
    status = value <= most ? UCS_OK : refuse(interface, value, most, what);
    return status == UCS_OK;
  });
  if (status != UCS_OK || (status = interface.admit(ep, Op::kTraffic)) != UCS_OK) {
    return status;
  }
  StagedWqe wqe;
  return op.run(StagedLane(interface, ep, wqe));
}

template <size_t kVectorSize, size_t kBlocks, typename Op, typename Result, typename... Args>
[[gnu::noinline]] Result post(uct_ep_h handle, Args... args) noexcept {
  using Lane = DirectLane<kVectorSize, kBlocks>;
  const Op op{args...};
  if constexpr (kBlocks == 1) {
    if (op.segments() > Lane::kRoom / mlx5::kSegmentSize) {
      return post<kVectorSize, 0, Op, Result>(handle, args...);
    }
  }
  const Lane lane(Interface::of(handle->iface), Endpoint::of(handle));
  const auto is_within = [](size_t value, size_t most, const char* /*what*/) { return value <= most; };
  if (!op.passes(lane.interface.limits, is_within) || !lane.is_open_to(op)) [[unlikely]] {
    return post_staged<Op, Result>(handle, args...);
  }
  return op.run(lane);
}

template <auto kPost, typename Result, typename... Args>
Result post_under_lock(uct_ep_h handle, Args... args) noexcept {
  const std::lock_guard guard(Interface::of(handle->iface).lock);
  return kPost(handle, args...);
}

// Puts an operation into its place in the table.
template <size_t kVectorSize, typename Op, typename Result, typename... Args>
void install(const Interface& interface, Result (*&place)(uct_ep_h, Args...)) {
  constexpr size_t kBlocks = DirectLane<kVectorSize, 1>::kRoom != 0 ? 1 : 0;
  constexpr auto kPost = post<kVectorSize, kBlocks, Op, Result, Args...>;
  place = interface.needs_lock ? post_under_lock<kPost, Result, Args...> : kPost;
}

}  // namespace belfry::transport
