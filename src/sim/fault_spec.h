// What a fault specification says. docs/simulator.md has the grammar.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sim/posix.h"

namespace belfry::sim {

enum class QpType : uint8_t { kRc, kUd, kDci, kDct };

enum class FaultKind {
  kClear,
  kSendError,
  kReceiveError,
  kEvent,
  kPort,
  kLoss,  // partitions too
  kDuplicate,
  kReorder,
  kTimeScale,
  kCommand,
};

inline constexpr int kAnyCommand = -1;

// Picks processes. A part that is absent matches all.
struct ProcessFilter {
  std::optional<uint64_t> host;  // the hash of its name
  std::optional<int> pid;
  std::optional<int> rank;
};

struct FaultSpec {
  std::string text;
  FaultKind kind = FaultKind::kClear;
  int code = 0;  // the syndrome, ibv_event_type, ibv_port_state or command
  std::optional<uint8_t> vendor;
  int error = ENOMEM;
  double probability = 1;
  double scale = 1;
  bool outgoing = true;
  bool incoming = false;

  uint64_t after = 0;
  uint64_t count = 1;
  Duration at{};
  std::optional<Duration> lasts;
  uint64_t seed = 1;
  bool quiet = false;

  std::bitset<256> opcodes;       // none means all
  std::optional<QpType> qp_type;  // kDci stands for both ends of DC
  std::optional<uint32_t> qpn;
  std::optional<unsigned> device;
  std::optional<unsigned> port;
  ProcessFilter self;
  ProcessFilter peer;
};

std::vector<FaultSpec> parse_faults(std::string_view text);

}  // namespace belfry::sim
