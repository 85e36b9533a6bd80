// Facts that back a report's likely cause: what is wrong with a buffer, and what a timeout was made of.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace belfry::diag {

// The bits of enum ibv_access_flags. A local read needs none.
inline constexpr unsigned kLocalWrite = 1;
inline constexpr unsigned kRemoteWrite = 2;
inline constexpr unsigned kRemoteRead = 4;
inline constexpr unsigned kRemoteAtomic = 8;

struct BufferUse {
  uint64_t address = 0;
  uint64_t length = 0;
  uint32_t key = 0;
  unsigned access = 0;  // a remote right makes it the peer's buffer
};

enum class KeyState : uint8_t {
  kLive,
  kDeregistered,
  kNeverRegistered,
  kPackedByPeer,  // the region is as the peer described it then; it may be gone by now
};

struct KeyFacts {
  KeyState state = KeyState::kNeverRegistered;
  uint64_t address = 0;
  uint64_t length = 0;
  unsigned access = ~0U;
};

// What is wrong with this use of a key: "lkey 0x33: the buffer ends 40 bytes past its region (...)".
// Nothing for a sound local buffer. A remote one that looks sound is evidence too, against the peer.
std::optional<std::string> buffer_evidence(const BufferUse& use, const KeyFacts& key);

// A QP's attributes, encoded as in ibv_qp_attr, with the names of the settings that they came from.
struct RetrySettings {
  uint8_t timeout = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_timer = 0;
  uint8_t rnr_retry_count = 0;
  std::string_view timeout_setting{};
  std::string_view retry_count_setting{};
  std::string_view rnr_timer_setting{};
  std::string_view rnr_retry_count_setting{};
};

std::string retry_evidence(const RetrySettings& settings);
std::string rnr_evidence(const RetrySettings& settings);

// A timeout that software keeps.
struct PeerTimeout {
  std::chrono::duration<double> limit{};
  std::string_view setting{};
  uint64_t retransmits = 0;
};

std::string timeout_evidence(const PeerTimeout& timeout);

}  // namespace belfry::diag
