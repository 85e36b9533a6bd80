// The sending side of the data path.
//
// An operation is an aggregate of a UCT call's arguments, which has
//   kTraffic
//   kFewestSegments        of its usual body
//   kQuickBlocks           how many sizes of WQE, from that one up, get code of their own
//   passes(limits, check)  whether every check(value, most, what) holds; with no `what`, it is unsupported
//   bytes()                the most that its body takes
//   is_usual(limits)       a cheaper passes() for a WQE of those sizes, whose body then takes all of bytes()
//   has_record(interface)  whether the record or buffer that it needs, if any, is free
//   run(lane)              takes lane.slot(), writes its body(), and returns what its send() does
// It is written once, and runs in whichever lane comes first that is open to it: in place with a size that is
// known at compile time, in place with any size, or staged.
#pragma once

#include <utility>

#include "transport/base/entry.h"

namespace belfry::transport {

[[gnu::cold]] ucs_status_t refuse(const Interface& interface, size_t value, size_t most,
                                  const char* what) noexcept;

// What a WQE holds on to until it has completed.
struct Attached {
  Operation* record = nullptr;  // to be finished
  Operation* buffer = nullptr;  // only to be freed

  [[gnu::always_inline]] void join(SendQueue& queue, uint16_t end) const {
    if (record != nullptr) {
      record->end = end;
      queue.operations.push(*record);
    }
    if (buffer != nullptr) {
      queue.spent.add(*buffer);
    }
  }
};

// The result passes through, which makes this a tail call and spares the fast path a stack frame.
template <typename Result>
[[gnu::noinline]] Result ring_by_detour(Interface& interface, SendQueue& queue, size_t blocks,
                                        Result result) noexcept {
  interface.tx.ring_by_detour(queue, queue.cursor - blocks * mlx5::kBlockSize, blocks);
  return result;
}

// kVectorSize is that of the address vector, if the QP takes one. kBlocks is 0 for any number.
template <size_t kVectorSize, size_t kBlocks>
struct DirectLane {
  static constexpr size_t kBodyOffset = mlx5::kSegmentSize + kVectorSize;
  static constexpr size_t kRoom = (kBlocks != 0 ? kBlocks : kMaxWqeBlocks) * mlx5::kBlockSize - kBodyOffset;

  static constexpr size_t blocks_for(size_t body_segments) {
    return kBlocks != 0 ? kBlocks : mlx5::blocks_for(kBodyOffset / mlx5::kSegmentSize + body_segments);
  }

  struct Slot {
    Interface& interface;
    Endpoint& ep;
    SendQueue& queue;
    std::byte* wqe;

    [[gnu::always_inline]] std::byte* body() const { return wqe + kBodyOffset; }

    // control.segments counts the body.
    template <typename Result>
    [[gnu::always_inline]] Result send(mlx5::Control control, Result result, Attached attached = {}) const {
      const size_t blocks = blocks_for(control.segments);
      control.segments += kBodyOffset / mlx5::kSegmentSize;
      const uint32_t end = queue.ring.write_control_in_line(wqe, control, blocks);
      if constexpr (kVectorSize != 0) {
        std::memcpy(wqe + mlx5::kSegmentSize, &ep.peer->vector, kVectorSize);
      }
      if (control.opcode == mlx5::Opcode::kSendImmediate) {
        --ep.quota;
      }
      ++interface.counters.of(control.opcode);
      if ((control.flags & mlx5::kSignalled) != 0) {
        queue.signalled = end;
      }
      attached.join(queue, end);
      queue.cursor = wqe + blocks * mlx5::kBlockSize;
      if (interface.tx.has_detour()) [[unlikely]] {
        return interface.tx.joins_deferred(queue, blocks) ? result
                                                          : ring_by_detour(interface, queue, blocks, result);
      }
      interface.tx.ring_plainly(queue, wqe, end, blocks);
      return result;
    }
  };

  // Everything is reached from the endpoint, so that only that must be kept across a user's callback.
  Endpoint& ep;

  [[gnu::always_inline]] Interface& interface() const { return Interface::of(ep.iface); }
  [[gnu::always_inline]] DirectLane<kVectorSize, 0> of_any_size() const { return {ep}; }
  [[gnu::always_inline]] Slot slot() const { return {interface(), ep, *ep.queue, ep.queue->cursor}; }

  template <typename Op>
  [[gnu::always_inline]] bool is_open_to(const Op& op) const {
    return Transmitter::has_fast_room(*ep.queue, blocks_for(mlx5::segments_for(op.bytes()))) &&
           (Op::kTraffic != Traffic::kMessage || ep.quota != 0) && op.has_record(interface());
  }
};

struct StagedLane {
  static constexpr size_t kRoom = kMaxWqeSize;

  Interface& owner;
  Endpoint& ep;
  StagedWqe& wqe;

  Interface& interface() const { return owner; }
  const StagedLane& of_any_size() const { return *this; }
  const StagedLane& slot() const { return *this; }
  std::byte* body() const { return wqe.bytes.data() + owner.body_offset; }

  template <typename Result>
  Result send(mlx5::Control control, Result result, Attached attached = {}) const {
    owner.send(ep, control, wqe);
    attached.join(*ep.queue, ep.queue->ring.producer());
    return result;
  }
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
  if (status == UCS_OK) {
    status = interface.admit(ep, Op::kTraffic);
  }
  StagedWqe wqe;
  return status == UCS_OK ? op.run(StagedLane{interface, ep, wqe}) : Result{status};
}

template <size_t kVectorSize, typename Op, typename Result, typename... Args>
[[gnu::noinline]] Result post_any_size(uct_ep_h handle, Args... args) noexcept {
  const Op op{args...};
  const DirectLane<kVectorSize, 0> lane{Endpoint::of(handle)};
  const auto is_within = [](size_t value, size_t most, const char* /*what*/) { return value <= most; };
  if (!op.passes(lane.interface().limits, is_within) || !lane.is_open_to(op)) [[unlikely]] {
    return post_staged<Op, Result>(handle, args...);
  }
  return op.run(lane);
}

template <size_t kVectorSize, size_t kBlocks, typename Op, typename Result, typename... Args>
[[gnu::noinline]] Result post_after_reopening(uct_ep_h handle, Args... args) noexcept {
  const Op op{args...};
  const DirectLane<kVectorSize, kBlocks> lane{Endpoint::of(handle)};
  if (!lane.interface().reopen(lane.ep) || !lane.is_open_to(op)) {
    return post_staged<Op, Result>(handle, args...);
  }
  return op.run(lane);
}

template <typename Op>
concept HasInlineBytes = requires(const Op& op) { op.inline_bytes(); };

template <typename Op>
[[gnu::always_inline]] inline bool fits(const Op& op, size_t room) {
  if constexpr (HasInlineBytes<Op>) {
    return room >= Op::kOverhead &&
           op.inline_bytes() <= room - Op::kOverhead;  // one comparison, of an argument
  } else {
    return op.bytes() <= room;
  }
}

template <size_t kVectorSize, typename Op>
inline constexpr size_t kFewestBlocks =
    mlx5::blocks_for(1 + mlx5::segments_for(kVectorSize) + Op::kFewestSegments);

template <size_t kVectorSize, size_t kBlocks, typename Op, typename Result, typename... Args>
[[gnu::always_inline]] inline Result post_quickly(uct_ep_h handle, Args... args) noexcept {
  const Op op{args...};
  const DirectLane<kVectorSize, kBlocks> lane{Endpoint::of(handle)};
  if (!op.is_usual(lane.interface().limits)) [[unlikely]] {
    return post_any_size<kVectorSize, Op, Result>(handle, args...);
  }
  if (!lane.is_open_to(op)) [[unlikely]] {
    if constexpr (kVectorSize != 0) {
      return post_after_reopening<kVectorSize, kBlocks, Op, Result>(handle, args...);
    }
    return post_staged<Op, Result>(handle, args...);
  }
  return op.run(lane);
}

// A function for each size, so that the registers which the larger need are not saved for the smaller.
template <size_t kVectorSize, size_t kBlocks, typename Op, typename Result, typename... Args>
[[gnu::noinline]] Result post_sized(uct_ep_h handle, Args... args) noexcept {
  const Op op{args...};
  if (fits(op, DirectLane<kVectorSize, kBlocks - 1>::kRoom) ||
      !fits(op, DirectLane<kVectorSize, kBlocks>::kRoom)) {
    std::unreachable();
  }
  return post_quickly<kVectorSize, kBlocks, Op, Result>(handle, args...);
}

template <size_t kVectorSize, size_t kBlocks, typename Op, typename Result, typename... Args>
[[gnu::always_inline]] inline Result post_from_size(uct_ep_h handle, Args... args) noexcept {
  constexpr size_t kFewest = kFewestBlocks<kVectorSize, Op>;
  if constexpr (kBlocks > kMaxWqeBlocks || kBlocks >= kFewest + Op::kQuickBlocks) {
    return post_any_size<kVectorSize, Op, Result>(handle, args...);
  } else if (!fits(Op{args...}, DirectLane<kVectorSize, kBlocks>::kRoom)) {
    return post_from_size<kVectorSize, kBlocks + 1, Op, Result>(handle, args...);
  } else if constexpr (kBlocks == kFewest) {
    return post_quickly<kVectorSize, kBlocks, Op, Result>(handle, args...);
  } else {
    return post_sized<kVectorSize, kBlocks, Op, Result>(handle, args...);
  }
}

// Ids and lengths are widened once, or each function that they reach would keep both forms in registers.
template <typename Op, typename T>
[[gnu::always_inline]] inline auto widened(T argument) {
  if constexpr (std::is_same_v<T, uint8_t> || (std::is_same_v<T, unsigned> && HasInlineBytes<Op>)) {
    size_t wide = argument;
    asm("" : "+r"(wide));
    [[assume(wide <= std::numeric_limits<T>::max())]];
    return wide;
  } else {
    return argument;
  }
}

template <size_t kVectorSize, typename Op, typename Result, typename... Args>
[[gnu::noinline]] Result post(uct_ep_h handle, Args... args) noexcept {
  return post_from_size<kVectorSize, kFewestBlocks<kVectorSize, Op>, Op, Result>(handle,
                                                                                 widened<Op>(args)...);
}

template <size_t kVectorSize, typename Op, typename Result, typename... Args>
void install(const Interface& interface, Result (*&place)(uct_ep_h, Args...)) {
  install_call<post<kVectorSize, Op, Result, Args...>>(interface, place);
}

}  // namespace belfry::transport
