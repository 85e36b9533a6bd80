// The likely cause of an error, and what to check. The transport's reports and `belfry explain` share it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "diag/cause.h"

namespace belfry::diag {

// Where to look first, seen from the process that got the error.
enum class Blame : uint8_t {
  kLocal,
  kPeer,
  kRequestOrPeer,
  kPeerOrNetwork,
  kEarlierError,
  kNobody,
  kUnknown
};

std::string_view name(Blame blame);

struct Situation {
  Cause cause;
  std::optional<bool> ever_worked{};
  std::optional<Link> link{};
  std::string_view gid_setting = "UCX_IB_GID_INDEX";  // how this program's user chooses a GID
};

struct Advice {
  Blame blame = Blame::kUnknown;
  std::string cause;
  std::string check;  // empty when there is nothing to do
};

Advice advise(const Situation& situation);

// "0x88: the peer refused the access, or had exited (observed)", or "0x42: unknown".
std::string vendor_text(Syndrome syndrome, unsigned vendor);

}  // namespace belfry::diag
