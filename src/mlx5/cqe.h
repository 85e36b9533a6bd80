// Completion queue entries, as the adapter writes them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "mlx5/big_endian.h"
#include "mlx5/wqe.h"

namespace belfry::mlx5 {

enum class CqeOpcode : uint8_t {
  kRequest = 0,
  kReceiveWriteImmediate = 1,
  kReceive = 2,
  kReceiveImmediate = 3,
  kReceiveInvalidate = 4,
  kRequestError = 13,
  kReceiveError = 14,
  kInvalid = 15,  // never written by the adapter
};

enum class Syndrome : uint8_t {
  kLocalLength = 0x01,
  kLocalQpOperation = 0x02,
  kLocalProtection = 0x04,
  kFlushed = 0x05,
  kWindowBind = 0x06,
  kBadResponse = 0x10,
  kLocalAccess = 0x11,
  kRemoteInvalidRequest = 0x12,
  kRemoteAccess = 0x13,
  kRemoteOperation = 0x14,
  kRetriesExceeded = 0x15,
  kRnrRetriesExceeded = 0x16,
  kRemoteAborted = 0x22,
};

// Bits of Cqe::opcode_owner, below the opcode.
inline constexpr uint8_t kOwnerBit = 0x01;
inline constexpr uint8_t kSolicitedEvent = 0x02;
inline constexpr uint8_t kScatter32 = 0x04;  // the payload replaces the CQE's first 32 bytes
inline constexpr uint8_t kScatter64 = 0x08;  // the payload is the 64 bytes before the CQE

// A CQ's doorbell record is two Be32 words.
inline constexpr size_t kConsumerRecord = 0;
inline constexpr size_t kArmRecord = 1;
inline constexpr uint32_t kConsumerMask = 0xffffff;

// With 128-byte entries this is the second half.
struct Cqe {
  std::array<uint8_t, 17> reserved0;
  uint8_t path_bits;
  std::array<uint8_t, 4> reserved1;
  Be16 source_lid;
  Be32 flags_source_qpn;  // bits 28-29 say that there is a GRH, bits 24-27 are the SL
  std::array<uint8_t, 4> reserved2;
  Be32 user_index;  // the SRQ number under CQE version 0
  Be32 immediate;
  std::array<uint8_t, 4> reserved3;
  Be32 byte_count;
  std::array<uint8_t, 4> reserved4;
  // The next four bytes are the low half of a timestamp, except in an error CQE.
  uint8_t hw_syndrome;
  uint8_t hw_syndrome_type;  // in the upper four bits
  uint8_t vendor_syndrome;
  Syndrome syndrome;
  Be32 wqe_opcode_qpn;
  Be16 wqe_counter;
  uint8_t signature;
  uint8_t opcode_owner;

  constexpr CqeOpcode opcode() const { return static_cast<CqeOpcode>(opcode_owner >> 4); }
  constexpr bool is_error() const {
    return opcode() == CqeOpcode::kRequestError || opcode() == CqeOpcode::kReceiveError;
  }
  constexpr uint32_t qpn() const { return wqe_opcode_qpn.get() & kQpnMask; }
  constexpr Opcode wqe_opcode() const { return static_cast<Opcode>(wqe_opcode_qpn.get() >> 24); }
};

static_assert(sizeof(Cqe) == 64 && offsetof(Cqe, source_lid) == 22 && offsetof(Cqe, byte_count) == 44);
static_assert(offsetof(Cqe, hw_syndrome) == 52 && offsetof(Cqe, wqe_counter) == 60);

}  // namespace belfry::mlx5
