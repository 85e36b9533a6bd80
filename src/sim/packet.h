// What adapters say to each other. A sequence number counts whole messages, and a long message is cut into
// packets far larger than an MTU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "mlx5/wqe.h"

namespace belfry::sim {

inline constexpr uint32_t kMaxPayload = 32 << 10;
inline constexpr uint32_t kMaxMessage = 1U << 30;
inline constexpr uint32_t kControlledQkey = 1U << 31;  // in a WQE, asks for the QP's own
inline constexpr unsigned kMaxReadsInFlight = 16;      // atomics count as reads

enum class PacketKind : uint8_t {
  kDatagram,
  kRcRequest,
  kDcRequest,
  // Answers. But for kSilence, each also acknowledges the messages before its own.
  kAck,
  kData,           // part of what was read, or an atomic's old value
  kNotReady,       // RNR NAK; `detail` is the timer
  kOutOfSequence,  // `psn` is the one expected
  kRefusal,        // `detail` is the syndrome
  // Stands where a wire would carry nothing. Only this or the peer's death starts a retry timer, so a process
  // that is merely stopped or busy never times out: its real adapter would have answered.
  kSilence,
};

struct Packet {
  static constexpr uint8_t kSolicited = 1;
  static constexpr uint8_t kGlobal = 2;          // a datagram's payload starts with a GRH
  static constexpr uint8_t kRetriesForever = 4;  // on RNR NAKs

  uint64_t address;
  uint64_t key;  // the Q_Key or DC key
  uint32_t destination_qpn;
  uint32_t source_qpn;
  uint32_t psn;
  uint32_t first_psn;  // names a DC connection
  uint32_t offset;
  uint32_t total;
  mlx5::Be32 immediate;
  uint32_t rkey;
  uint16_t size;     // of the payload
  uint16_t attempt;  // answers repeat it, so that those from before a retry can be told apart
  uint16_t pkey;
  uint16_t source_lid;
  PacketKind kind;
  mlx5::Opcode opcode;
  uint8_t flags;
  uint8_t detail;
  uint8_t port;  // of the destination host
  uint8_t mtu;
  uint8_t service_level;  // on RoCE, the kind of network header
  uint8_t lap;            // belongs to the lane

  bool is_last() const { return offset + size == total; }
};

static_assert(sizeof(Packet) == 64 && offsetof(Packet, lap) == 63);

// The payload of an atomic request, in host order. Plain atomics are masked ones with full masks.
struct AtomicOperands {
  uint64_t swap_or_add;
  uint64_t compare;
  uint64_t swap_mask_or_boundary;
  uint64_t compare_mask;
};

constexpr bool is_send(mlx5::Opcode opcode) {
  using enum mlx5::Opcode;
  return opcode == kSend || opcode == kSendImmediate || opcode == kSendInvalidate;
}
constexpr bool is_write(mlx5::Opcode opcode) {
  return opcode == mlx5::Opcode::kWrite || opcode == mlx5::Opcode::kWriteImmediate;
}
constexpr bool is_masked(mlx5::Opcode opcode) {
  return opcode == mlx5::Opcode::kMaskedCompareSwap || opcode == mlx5::Opcode::kMaskedFetchAdd;
}
constexpr bool is_atomic(mlx5::Opcode opcode) {
  return opcode == mlx5::Opcode::kCompareSwap || opcode == mlx5::Opcode::kFetchAdd || is_masked(opcode);
}
constexpr bool fetches(mlx5::Opcode opcode) { return opcode == mlx5::Opcode::kRead || is_atomic(opcode); }

constexpr bool precedes(uint32_t psn, uint32_t other) { return static_cast<int32_t>(psn - other) < 0; }

}  // namespace belfry::sim
