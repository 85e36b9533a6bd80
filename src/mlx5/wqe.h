// Work queue entries, as the adapter reads them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "mlx5/big_endian.h"

namespace belfry::mlx5 {

inline constexpr size_t kBlockSize = 64;    // send rings are counted in blocks
inline constexpr size_t kSegmentSize = 16;  // a WQE's size is counted in segments
inline constexpr size_t kSegmentsPerBlock = kBlockSize / kSegmentSize;
inline constexpr size_t kMaxSegments = 63;  // the size field has six bits
inline constexpr uint32_t kQpnMask = 0xffffff;
inline constexpr size_t kGrhSize = 40;  // reserved before every received datagram

// A doorbell record is two Be32 counters. An SRQ's has only the first.
inline constexpr size_t kReceiveRecord = 0;
inline constexpr size_t kSendRecord = 1;

constexpr size_t segments_for(size_t bytes) { return (bytes + kSegmentSize - 1) / kSegmentSize; }
constexpr size_t blocks_for(size_t segments) {
  return (segments + kSegmentsPerBlock - 1) / kSegmentsPerBlock;
}

enum class Opcode : uint8_t {
  kNop = 0x00,
  kSendInvalidate = 0x01,
  kWrite = 0x08,
  kWriteImmediate = 0x09,
  kSend = 0x0a,
  kSendImmediate = 0x0b,
  kRead = 0x10,
  kCompareSwap = 0x11,
  kFetchAdd = 0x12,
  kMaskedCompareSwap = 0x14,
  kMaskedFetchAdd = 0x15,
  kUmr = 0x25,
};

// The opcode modifier of a masked atomic gives its operand size.
inline constexpr uint8_t kMasked32 = 0x08;
inline constexpr uint8_t kMasked64 = 0x09;

// Bits of ControlSegment::flags.
inline constexpr uint8_t kSolicited = 1 << 1;
inline constexpr uint8_t kSignalled = 2 << 2;
inline constexpr uint8_t kFenceMask = 7 << 5;
inline constexpr uint8_t kSmallFence = 1 << 5;
inline constexpr uint8_t kStrongOrdering = 3 << 5;
inline constexpr uint8_t kFence = 4 << 5;

struct ControlSegment {
  Be32 opmod_index_opcode;
  Be32 qpn_segments;
  uint8_t signature;
  std::array<uint8_t, 2> stream;
  uint8_t flags;
  Be32 immediate;

  constexpr Opcode opcode() const { return static_cast<Opcode>(opmod_index_opcode.get() & 0xff); }
  constexpr uint8_t opmod() const { return opmod_index_opcode.get() >> 24; }
  constexpr uint16_t index() const { return opmod_index_opcode.get() >> 8; }
  constexpr uint32_t qpn() const { return qpn_segments.get() >> 8; }
  constexpr unsigned segments() const { return qpn_segments.get() & kMaxSegments; }
};

struct DataSegment {
  Be32 length;  // 0 means 2 GiB, so an empty buffer gets no segment
  Be32 lkey;
  Be64 address;
};

// Set in the first word of a data segment whose bytes follow that word, padded to a whole segment.
inline constexpr uint32_t kInlineFlag = 0x80000000;
inline constexpr size_t kInlineHeaderSize = 4;

// Ends a receive WQE's scatter list early.
inline constexpr uint32_t kTerminatorKey = 0x100;

struct RemoteSegment {
  Be64 address;
  Be32 rkey;
  uint32_t reserved;
};

struct AtomicSegment {
  Be64 swap_or_add;
  Be64 compare;
};

// One segment for 32 bits, two for 64.
template <typename T>
struct MaskedCompareSwap {
  BigEndian<T> swap;
  BigEndian<T> compare;
  BigEndian<T> swap_mask;
  BigEndian<T> compare_mask;
};

// Padded to one segment. No carry leaves a bit that is set in `boundary`.
template <typename T>
struct MaskedFetchAdd {
  BigEndian<T> add;
  BigEndian<T> boundary;
};

// Set in ShortAddressVector::destination when a GlobalRoute follows.
inline constexpr uint32_t kExtendedAddress = 0x80000000;

// Follows the control segment on UD and DC queues.
struct ShortAddressVector {
  Be64 key;  // the DC key, or the Q_Key in the upper half
  Be32 destination;
  uint8_t rate_sl;
  uint8_t source_path;
  Be16 lid;  // the UDP source port on RoCE v2
};

// Set in GlobalRoute::grh_gid_flow when the packet carries a GRH.
inline constexpr uint32_t kGrhPresent = 1U << 30;

struct GlobalRoute {
  uint32_t reserved;
  std::array<uint8_t, 6> mac;
  uint8_t traffic_class;
  uint8_t hop_limit;
  Be32 grh_gid_flow;  // the source GID index is bits 20-27, the flow label bits 0-19
  std::array<uint8_t, 16> gid;
};

struct AddressVector {
  ShortAddressVector base;
  GlobalRoute route;
};

// Starts each WQE of a shared receive queue, which the adapter walks as a linked list.
struct SrqLinkSegment {
  uint16_t reserved0;
  Be16 next;
  std::array<uint8_t, 12> reserved1;
};

static_assert(sizeof(ControlSegment) == kSegmentSize && sizeof(DataSegment) == kSegmentSize);
static_assert(sizeof(RemoteSegment) == kSegmentSize && sizeof(AtomicSegment) == kSegmentSize);
static_assert(sizeof(ShortAddressVector) == kSegmentSize && sizeof(AddressVector) == 3 * kSegmentSize);
static_assert(sizeof(SrqLinkSegment) == kSegmentSize);

}  // namespace belfry::mlx5
