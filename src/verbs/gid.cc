#include "verbs/gid.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "verbs/error.h"

namespace belfry::verbs {
namespace {

struct Grade {
  int rank;  // the lowest wins
  const char* reason;
};

Grade grade(const GidEntry& entry) {
  if (entry.type == GidType::kInfiniBand) {
    return {0, "the port's own InfiniBand GID"};
  }
  if (entry.type == GidType::kRoceV1) {
    return {is_ipv4(entry.gid) ? 3 : 4, "RoCE v1, which no router forwards; the port has no v2 entry"};
  }
  if (is_link_local(entry.gid)) {
    return {2, "RoCE v2 but link-local; the interface has no routable address"};
  }
  return is_ipv4(entry.gid) ? Grade{0, "RoCE v2 with a routable IPv4 address"}
                            : Grade{1, "RoCE v2 with a routable IPv6 address"};
}

GidType type_of(const ibv_gid_entry& entry) {
  switch (entry.gid_type) {
    case IBV_GID_TYPE_ROCE_V1:
      return GidType::kRoceV1;
    case IBV_GID_TYPE_ROCE_V2:
      return GidType::kRoceV2;
    default:
      return GidType::kInfiniBand;
  }
}

}  // namespace

bool is_ipv4(const Gid& gid) {
  constexpr std::array<uint8_t, 12> kMappedPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), gid.begin());
}

bool is_link_local(const Gid& gid) {
  return is_ipv4(gid) ? gid[12] == 169 && gid[13] == 254 : gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

std::string to_string(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

const char* to_string(GidType type) {
  constexpr std::array kNames{"InfiniBand", "RoCE v1", "RoCE v2"};
  return static_cast<size_t>(type) < kNames.size() ? kNames[static_cast<size_t>(type)] : "an unknown link";
}

std::vector<GidEntry> read_gid_table(ibv_context* context, uint8_t port, int length) {
  std::vector<GidEntry> table;
  for (int index = 0; index < length; ++index) {
    ibv_gid_entry found{};
    const int result = ibv_query_gid_ex(context, port, index, &found, 0);
    // Before Linux 5.10, libibverbs gives ENODEV for an entry whose interface is in another namespace.
    if (result == ENODATA || result == ENODEV) {
      continue;
    }
    check(result, "ibv_query_gid_ex");
    if (found.gid.global.interface_id != 0) {
      table.push_back(
          {.index = static_cast<unsigned>(index), .type = type_of(found), .interface = found.ndev_ifindex});
      std::memcpy(table.back().gid.data(), found.gid.raw, sizeof(Gid));
    }
  }
  return table;
}

GidChoice choose_gid(std::span<const GidEntry> table, std::optional<unsigned> wanted,
                     const std::function<bool(const GidEntry&)>& is_in_our_namespace) {
  if (table.empty()) {
    throw std::invalid_argument("the port has no GID; on RoCE, bring its network interface up");
  }
  if (!wanted) {
    std::vector<GidEntry> ranked(table.begin(), table.end());
    std::ranges::sort(ranked, {},
                      [](const GidEntry& entry) { return std::pair(grade(entry).rank, entry.index); });
    const auto best = std::ranges::find_if(ranked, is_in_our_namespace);
    if (best == ranked.end()) {
      throw std::invalid_argument(
          "each of the port's GIDs belongs to another network namespace; give the container an interface on "
          "this port, or the host's network");
    }
    return {*best, grade(*best).reason};
  }
  std::string in_use;
  for (const GidEntry& entry : table) {
    if (entry.index == *wanted) {
      return {entry, "set by UCX_IB_GID_INDEX"};
    }
    in_use += " " + std::to_string(entry.index);
  }
  throw std::invalid_argument("UCX_IB_GID_INDEX=" + std::to_string(*wanted) +
                              " names no GID; the entries in use are" + in_use);
}

}  // namespace belfry::verbs
