// Puts, gets and atomics on RC and DC. base/post.h says what an operation is.
#pragma once

#include "transport/memory/remote_key.h"
#include "transport/reliable/messages.h"

namespace belfry::transport::reliable {

struct Remote {
  uint64_t address;
  uct_rkey_t key;

  // Writes the first segment of the body, and returns where the next goes.
  [[gnu::always_inline]] std::byte* start(const auto& lane, bool writes) const {
    if (writes) {
      lane.ep.has_written = true;
    }
    return mlx5::write_remote(lane.body(), address, wire_key(key));
  }
};

constexpr mlx5::Control remote_access(mlx5::Opcode opcode, size_t further_segments, uint8_t flags = 0) {
  return {.opcode = opcode, .flags = flags, .segments = static_cast<uint8_t>(1 + further_segments)};
}

struct PutShort {
  static constexpr Traffic kTraffic = Traffic::kMemory;

  const void* buffer;
  unsigned length;
  Remote remote;

  bool passes(const Limits& limits, auto check) const {
    return check(length, limits.put_short, "put_short length");
  }
  size_t segments() const { return 1 + mlx5::inline_segments(length); }
  static Pool* pool(Interface& /*interface*/) { return nullptr; }

  template <typename Lane>
  [[gnu::always_inline]] ucs_status_t run(const Lane& lane) const {
    mlx5::copy_short<Lane::kRoom - mlx5::kSegmentSize>(mlx5::start_inline(remote.start(lane, true), length),
                                                       buffer, length);
    lane.send(remote_access(mlx5::Opcode::kWrite, mlx5::inline_segments(length)));
    return UCS_OK;
  }
};

struct PutBcopy {
  static constexpr Traffic kTraffic = Traffic::kMemory;

  uct_pack_callback_t pack;
  void* argument;
  Remote remote;

  static bool passes(const Limits& /*limits*/, auto /*check*/) { return true; }
  static size_t segments() { return 2; }
  static Pool* pool(Interface& interface) { return &interface.buffers; }

  [[gnu::always_inline]] ssize_t run(const auto& lane) const {
    std::byte* next = remote.start(lane, true);
    size_t length = 0;
    Operation* buffer = pack_buffer(lane.interface, pack, argument, length);
    if (buffer == nullptr) [[unlikely]] {
      return UCS_ERR_INVALID_PARAM;
    }
    lane.send(remote_access(mlx5::Opcode::kWrite, write_payload_segment(next, *buffer, length)), buffer);
    return length;
  }
};

template <mlx5::Opcode kOpcode>
struct Zcopy {
  static constexpr Traffic kTraffic = Traffic::kMemory;

  Pieces pieces;
  Remote remote;
  uct_completion_t* completion;

  [[gnu::always_inline]] bool passes(const Limits& limits, auto check) const {
    return check(pieces.count, limits.rma_pieces, "zcopy iov count") &&
           check(pieces.length(), limits.rma_length, "zcopy length");
  }
  size_t segments() const { return 1 + pieces.count; }
  Pool* pool(Interface& interface) const { return records_if(completion, interface); }

  [[gnu::always_inline]] ucs_status_t run(const auto& lane) const {
    const size_t written = pieces.write_segments(remote.start(lane, kOpcode == mlx5::Opcode::kWrite));
    return send_zcopy(lane, remote_access(kOpcode, written), completion);
  }
};

struct GetBcopy {
  static constexpr Traffic kTraffic = Traffic::kMemory;

  uct_unpack_callback_t unpack;
  void* argument;
  size_t length;
  Remote remote;
  uct_completion_t* completion;

  bool passes(const Limits& limits, auto check) const {
    return check(length, limits.am_buffer, "get_bcopy length");
  }
  static size_t segments() { return 2; }
  static Pool* pool(Interface& interface) { return &interface.buffers; }

  [[gnu::always_inline]] ucs_status_t run(const auto& lane) const {
    auto& buffer = lane.interface.buffers.template take<Operation>();
    buffer.kind = Operation::Kind::kUnpack;
    buffer.completion = completion;
    buffer.unpack = unpack;
    buffer.target = argument;
    buffer.length = length;
    const size_t written = write_payload_segment(remote.start(lane, false), buffer, length);
    lane.send(remote_access(mlx5::Opcode::kRead, written, mlx5::kSignalled), &buffer);
    return UCS_INPROGRESS;
  }
};

template <typename T>
struct Atomic {
  static constexpr Traffic kTraffic = Traffic::kMemory;
  static constexpr bool kIs64 = sizeof(T) == sizeof(uint64_t);

  unsigned operation;  // uct_atomic_op_t
  T value;
  T compare;
  Remote remote;
  T* result;  // null when nobody wants it
  uct_completion_t* completion;

  // Only 64-bit add and compare-swap have opcodes of their own. Masks make the rest from those two.
  bool is_plain() const {
    return kIs64 && (operation == UCT_ATOMIC_OP_ADD || operation == UCT_ATOMIC_OP_CSWAP);
  }
  bool adds() const { return operation == UCT_ATOMIC_OP_ADD || operation == UCT_ATOMIC_OP_XOR; }

  [[gnu::always_inline]] bool passes(const Limits& limits, auto check) const {
    const uint64_t offered = kIs64 ? limits.atomics64 : limits.atomics32;
    return check(operation < UCT_ATOMIC_OP_LAST && (offered >> operation & 1) != 0 ? 0 : 1, 0, nullptr);
  }
  size_t segments() const { return kIs64 && !is_plain() && !adds() ? 4 : 3; }
  Pool* pool(Interface& interface) const { return records_if(result, interface); }

  [[gnu::always_inline]] ucs_status_t run(const auto& lane) const {
    mlx5::Control control{.segments = static_cast<uint8_t>(segments())};
    std::byte* reply = write_operands(remote.start(lane, true), control);
    if (result == nullptr) {
      mlx5::write_data(reply, lane.interface.scratch.payload(), sizeof(T), lane.interface.scratch.lkey);
      lane.send(control);
      return UCS_OK;
    }
    auto& record = lane.interface.records.template take<Operation>();
    record.kind = kIs64 ? Operation::Kind::kFetch64 : Operation::Kind::kFetch32;
    record.completion = completion;
    record.target = result;
    write_payload_segment(reply, record, sizeof(T));
    control.flags = mlx5::kSignalled;
    lane.send(control, &record);
    return UCS_INPROGRESS;
  }

  [[gnu::always_inline]] std::byte* write_operands(std::byte* at, mlx5::Control& control) const {
    using Big = mlx5::BigEndian<T>;
    constexpr T kAll = ~T{0};
    if (is_plain()) {
      control.opcode = adds() ? mlx5::Opcode::kFetchAdd : mlx5::Opcode::kCompareSwap;
      return mlx5::write_operands(at, mlx5::AtomicSegment{mlx5::Be64(value), mlx5::Be64(compare)});
    }
    control.opmod = kIs64 ? mlx5::kMasked64 : mlx5::kMasked32;
    if (adds()) {
      // Adding with no carry from any bit is XOR.
      control.opcode = mlx5::Opcode::kMaskedFetchAdd;
      return mlx5::write_operands(
          at, mlx5::MaskedFetchAdd<T>{Big(value), Big(operation == UCT_ATOMIC_OP_XOR ? kAll : 0)});
    }
    control.opcode = mlx5::Opcode::kMaskedCompareSwap;
    const T changed = operation == UCT_ATOMIC_OP_AND ? ~value : operation == UCT_ATOMIC_OP_OR ? value : kAll;
    return mlx5::write_operands(at,
                                mlx5::MaskedCompareSwap<T>{Big(value), Big(compare), Big(changed),
                                                           Big(operation == UCT_ATOMIC_OP_CSWAP ? kAll : 0)});
  }
};

template <typename T>
struct AtomicPost : Atomic<T> {
  AtomicPost(unsigned opcode, T operand, uint64_t address, uct_rkey_t key)
      : Atomic<T>{opcode, operand, 0, {address, key}, nullptr, nullptr} {}
};

template <typename T>
struct AtomicFetch : Atomic<T> {
  AtomicFetch(unsigned opcode, T operand, T* old, uint64_t address, uct_rkey_t key, uct_completion_t* done)
      : Atomic<T>{opcode, operand, 0, {address, key}, old, done} {}
};

template <typename T>
struct CompareSwap : Atomic<T> {
  CompareSwap(T expected, T swap, uint64_t address, uct_rkey_t key, T* old, uct_completion_t* done)
      : Atomic<T>{UCT_ATOMIC_OP_CSWAP, swap, expected, {address, key}, old, done} {}
};

}  // namespace belfry::transport::reliable
