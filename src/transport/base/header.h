// A message's header is its immediate data, so the payload arrives bare and aligned.
#pragma once

#include <uct/api/uct.h>

#include <cstdint>

namespace belfry::transport::header {

inline constexpr uint32_t kIdMask = UCT_AM_ID_MAX - 1;
inline constexpr uint32_t kRequest = 1 << 8;    // for credits, or on UD for an acknowledgement
inline constexpr uint32_t kControl = 1 << 9;    // not a user's message: a Kind stands in place of the id
inline constexpr uint32_t kFragment = 1 << 10;  // UD: the next packet continues the message
inline constexpr unsigned kGapShift = 11;       // UD: in an acknowledgement, how many packets are missing
inline constexpr uint32_t kMaxGap = 31;
inline constexpr unsigned kPsnShift = 16;  // UD

enum class Kind : uint8_t {
  kNothing,  // only the flags; on UD it takes a sequence number, which makes it a probe
  kGrant,
  kOpen,  // the rest are UD's. This is a stream's packet 0, and holds the sender's address
  kClose,
  kPoll,  // asks for an acknowledgement
  kAck,
  kBusy,  // an acknowledgement from a peer that is alive but has no room
};

constexpr uint32_t of(Kind kind) { return kControl | static_cast<uint32_t>(kind); }
constexpr bool is(uint32_t word, Kind kind) { return (word & (kControl | kIdMask)) == of(kind); }

}  // namespace belfry::transport::header
