// Choosing the GID that a port sends from.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace belfry::verbs {

using Gid = std::array<uint8_t, 16>;

enum class GidType : uint8_t { kInfiniBand, kRoceV1, kRoceV2 };

struct GidEntry {
  Gid gid{};
  unsigned index = 0;
  GidType type = GidType::kInfiniBand;
  unsigned interface = 0;  // on RoCE, the index of its network interface
};

struct GidChoice {
  GidEntry entry;
  std::string reason;
};

bool is_ipv4(const Gid& gid);
bool is_link_local(const Gid& gid);
std::string to_string(const Gid& gid);
const char* to_string(GidType type);

// The entries in use.
std::vector<GidEntry> read_gid_table(ibv_context* context, uint8_t port, int length);

// Takes `wanted` (UCX_IB_GID_INDEX), or else the entry of this network namespace that is most likely to reach
// other hosts. Throws std::invalid_argument when there is no such entry.
GidChoice choose_gid(std::span<const GidEntry> table, std::optional<unsigned> wanted,
                     const std::function<bool(const GidEntry&)>& is_in_our_namespace);

}  // namespace belfry::verbs
