// Puts, gets and atomics on RC and DC. base/post.h says what an operation is.
#pragma once

#include "transport/memory/remote_key.h"
#include "transport/reliable/messages.h"

namespace belfry::transport::reliable {

struct Remote {
  uint64_t address;
  uct_rkey_t key;

  // Writes the first segment of the body.
  [[gnu::always_inline]] void write(const auto& slot, bool changes_memory) const {
    mlx5::write_remote(slot.body(), address, wire_key(key));
    if (changes_memory) {
      slot.ep.has_written = true;
    }
  }
};

[[gnu::always_inline]] inline std::byte* after_remote(const auto& slot) {
  return slot.body() + sizeof(mlx5::RemoteSegment);
}

constexpr mlx5::Control remote_access(mlx5::Opcode opcode, size_t further_segments, uint8_t flags = 0) {
  return {.opcode = opcode, .flags = flags, .segments = 1 + further_segments};
}

struct PutShort {
  static constexpr Traffic kTraffic = Traffic::kMemory;
  static constexpr size_t kFewestSegments = 2;
  static constexpr size_t kQuickBlocks = kMaxWqeBlocks;
  static constexpr size_t kOverhead = sizeof(mlx5::RemoteSegment) + mlx5::kInlineHeaderSize;

  const void* buffer;
  size_t length;
  Remote remote;

  bool passes(const Limits& limits, auto check) const {
    return check(length, limits.put_short, "put_short length");
  }
  size_t inline_bytes() const { return length; }
  size_t bytes() const { return kOverhead + length; }
  static bool is_usual(const Limits& /*limits*/) { return true; }
  static bool has_record(Interface& /*interface*/) { return true; }

  template <typename Lane>
  [[gnu::always_inline]] ucs_status_t run(const Lane& lane) const {
    const auto& slot = lane.slot();
    remote.write(slot, true);
    mlx5::copy_short<Lane::kRoom - kOverhead>(buffer, length, mlx5::start_inline(after_remote(slot), length));
    return slot.send(remote_access(mlx5::Opcode::kWrite, mlx5::inline_segments_if_any(length)), UCS_OK);
  }
};

struct PutBcopy {
  static constexpr Traffic kTraffic = Traffic::kMemory;
  static constexpr size_t kFewestSegments = 2;
  static constexpr size_t kQuickBlocks = 1;

  uct_pack_callback_t pack;
  void* argument;
  Remote remote;

  static bool passes(const Limits& /*limits*/, auto /*check*/) { return true; }
  static size_t bytes() { return 2 * mlx5::kSegmentSize; }
  static bool is_usual(const Limits& /*limits*/) { return true; }
  static bool has_record(Interface& interface) { return interface.buffers.has_free(); }

  [[gnu::always_inline]] ssize_t run(const auto& lane) const {
    Interface& interface = lane.interface();
    remote.write(lane.slot(), true);
    const Packed packed(interface, pack, argument);
    return send_packed(lane, packed, sizeof(mlx5::RemoteSegment), remote_access(mlx5::Opcode::kWrite, 0));
  }
};

template <mlx5::Opcode kOpcode>
struct Zcopy {
  static constexpr Traffic kTraffic = Traffic::kMemory;
  static constexpr size_t kFewestSegments = 2;
  static constexpr size_t kQuickBlocks = 1;

  Pieces pieces;
  Remote remote;
  uct_completion_t* completion;

  [[gnu::always_inline]] bool passes(const Limits& limits, auto check) const {
    return check(pieces.count, limits.rma_pieces, "zcopy iov count") &&
           check(pieces.length(), limits.rma_length, "zcopy length");
  }
  size_t bytes() const { return (1 + pieces.count) * mlx5::kSegmentSize; }
  bool is_usual(const Limits& limits) const { return pieces.is_one_of_at_most(limits.rma_length); }
  bool has_record(Interface& interface) const {
    return completion == nullptr || interface.records.has_free();
  }

  [[gnu::always_inline]] ucs_status_t run(const auto& lane) const {
    Interface& interface = lane.interface();
    const auto& slot = lane.slot();
    const size_t written = pieces.write_segments(after_remote(slot));
    remote.write(slot, kOpcode == mlx5::Opcode::kWrite);
    return send_zcopy(slot, interface, remote_access(kOpcode, written), completion);
  }
};

struct GetBcopy {
  static constexpr Traffic kTraffic = Traffic::kMemory;
  static constexpr size_t kFewestSegments = 2;
  static constexpr size_t kQuickBlocks = 1;

  uct_unpack_callback_t unpack;
  void* argument;
  size_t length;
  Remote remote;
  uct_completion_t* completion;

  bool passes(const Limits& limits, auto check) const {
    return check(length, limits.am_buffer, "get_bcopy length");
  }
  static size_t bytes() { return 2 * mlx5::kSegmentSize; }
  bool is_usual(const Limits& limits) const { return length - 1 < limits.am_buffer; }
  static bool has_record(Interface& interface) { return interface.buffers.has_free(); }

  [[gnu::always_inline]] ucs_status_t run(const auto& lane) const {
    const auto& slot = lane.slot();
    auto& buffer = lane.interface().buffers.template take<Operation>();
    buffer.kind = Operation::Kind::kUnpack;
    buffer.completion = completion;
    buffer.unpack = unpack;
    buffer.target = argument;
    buffer.length = length;
    remote.write(slot, false);
    const size_t written = write_payload_segment(after_remote(slot), buffer, length);
    return slot.send(remote_access(mlx5::Opcode::kRead, written, mlx5::kSignalled), UCS_INPROGRESS,
                     {.record = &buffer});
  }
};

template <typename T, bool kFetches>
struct Atomic {
  static constexpr Traffic kTraffic = Traffic::kMemory;
  static constexpr size_t kFewestSegments = 3;
  static constexpr size_t kQuickBlocks = sizeof(T) / sizeof(uint32_t);
  static constexpr bool kIs64 = sizeof(T) == sizeof(uint64_t);

  size_t operation;  // uct_atomic_op_t
  T value;
  T compare;
  Remote remote;
  T* result;
  uct_completion_t* completion;

  // Only 64-bit add and compare-swap have opcodes of their own. Masks make the rest from those two.
  bool is_plain() const { return kIs64 && is_one_of(UCT_ATOMIC_OP_ADD, UCT_ATOMIC_OP_CSWAP); }
  bool adds() const { return is_one_of(UCT_ATOMIC_OP_ADD, UCT_ATOMIC_OP_XOR); }
  bool is_one_of(auto... these) const { return ((operation == these) || ...); }

  [[gnu::always_inline]] bool is_usual(const Limits& limits) const {
    const uint64_t offered = kIs64 ? limits.atomics64 : limits.atomics32;
    return operation < UCT_ATOMIC_OP_LAST && (offered >> operation & 1) != 0;
  }
  bool passes(const Limits& limits, auto check) const { return check(is_usual(limits) ? 0 : 1, 0, nullptr); }
  unsigned segments() const {
    return kIs64 && is_one_of(UCT_ATOMIC_OP_AND, UCT_ATOMIC_OP_OR, UCT_ATOMIC_OP_SWAP) ? 4 : 3;
  }
  size_t bytes() const { return segments() * mlx5::kSegmentSize; }
  bool has_record(Interface& interface) const { return !kFetches || interface.records.has_free(); }

  [[gnu::always_inline]] ucs_status_t run(const auto& lane) const {
    Interface& interface = lane.interface();
    const auto& slot = lane.slot();
    mlx5::Control control{.segments = segments()};
    remote.write(slot, true);
    std::byte* reply = write_operands(after_remote(slot), control);
    if (!kFetches) {
      write_payload_segment(reply, interface.scratch, sizeof(T));
      return slot.send(control, UCS_OK);
    }
    auto& record = interface.records.take<Operation>();
    record.kind = kIs64 ? Operation::Kind::kFetch64 : Operation::Kind::kFetch32;
    record.completion = completion;
    record.target = result;
    write_payload_segment(reply, record, sizeof(T));
    control.flags = mlx5::kSignalled;
    return slot.send(control, UCS_INPROGRESS, {.record = &record});
  }

  [[gnu::always_inline]] std::byte* write_operands(std::byte* at, mlx5::Control& control) const {
    constexpr T kAll = ~T{0};
    // The size follows from the operation, but each size has its own code, where testing it costs nothing.
    const bool is_long = control.segments == 4;
    if (!is_long && is_plain()) {
      control.opcode = adds() ? mlx5::Opcode::kFetchAdd : mlx5::Opcode::kCompareSwap;
      return mlx5::write_operands(at, value, compare);
    }
    control.opmod = kIs64 ? mlx5::kMasked64 : mlx5::kMasked32;
    if (kIs64 ? !is_long : adds()) {
      // Adding with no carry from any bit is XOR.
      control.opcode = mlx5::Opcode::kMaskedFetchAdd;
      return mlx5::write_operands(at, value, operation == UCT_ATOMIC_OP_XOR ? kAll : 0);
    }
    control.opcode = mlx5::Opcode::kMaskedCompareSwap;
    const T changed = operation == UCT_ATOMIC_OP_AND ? ~value : operation == UCT_ATOMIC_OP_OR ? value : kAll;
    return mlx5::write_operands(at, value, compare, changed,
                                !kIs64 && operation == UCT_ATOMIC_OP_CSWAP ? kAll : 0);
  }
};

template <typename T>
struct AtomicPost : Atomic<T, false> {
  AtomicPost(size_t opcode, uint64_t operand, uint64_t address, uct_rkey_t key)
      : Atomic<T, false>{opcode, static_cast<T>(operand), 0, {address, key}, nullptr, nullptr} {}
};

template <typename T>
struct AtomicFetch : Atomic<T, true> {
  AtomicFetch(size_t opcode, uint64_t operand, T* old, uint64_t address, uct_rkey_t key,
              uct_completion_t* done)
      : Atomic<T, true>{opcode, static_cast<T>(operand), 0, {address, key}, old, done} {}
};

template <typename T>
struct CompareSwap : Atomic<T, true> {
  CompareSwap(uint64_t expected, uint64_t swap, uint64_t address, uct_rkey_t key, T* old,
              uct_completion_t* done)
      : Atomic<T, true>{
            UCT_ATOMIC_OP_CSWAP, static_cast<T>(swap), static_cast<T>(expected), {address, key}, old, done} {}
};

}  // namespace belfry::transport::reliable
