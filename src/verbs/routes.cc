#include "verbs/routes.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "verbs/descriptor.h"
#include "verbs/handles.h"

namespace belfry::verbs {
namespace {

constexpr size_t kIpv4Offset = 12;

std::optional<Gid> as_gid(const sockaddr* address) {
  if (address != nullptr && address->sa_family == AF_INET6) {
    return std::bit_cast<Gid>(reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
  }
  if (address == nullptr || address->sa_family != AF_INET) {
    return std::nullopt;
  }
  Gid gid{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  std::memcpy(&gid[kIpv4Offset], &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, sizeof(in_addr));
  return gid;
}

template <typename Value>
struct Attribute {
  Attribute(uint16_t type, const Value& content) : header{sizeof(*this), type}, value(content) {}

  rtattr header;
  Value value;
};

// The lookup that the kernel makes for a RoCE path, so policy rules count. It asks for the table's entry,
// since IPv4 would otherwise take any address to be on the interface's link.
template <typename Address>
bool lacks_route(uint8_t family, const Address& from, const Address& to, uint32_t interface) {
  struct Request {
    nlmsghdr header;
    rtmsg route;
    Attribute<Address> from;
    Attribute<Address> to;
    Attribute<uint32_t> interface;
  } request{{}, {}, {RTA_SRC, from}, {RTA_DST, to}, {RTA_OIF, interface}};
  request.header.nlmsg_len = sizeof(request);
  request.header.nlmsg_type = RTM_GETROUTE;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.route.rtm_family = family;
  request.route.rtm_src_len = request.route.rtm_dst_len = 8 * sizeof(Address);
  request.route.rtm_flags = RTM_F_FIB_MATCH;

  struct {
    nlmsghdr header;
    int error;
  } reply{};
  const Descriptor kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  return send(kernel.get(), &request, sizeof(request), 0) > 0 &&
         recv(kernel.get(), &reply, sizeof(reply), MSG_DONTWAIT) > 0 &&
         reply.header.nlmsg_type == NLMSG_ERROR &&
         (reply.error == -ENETUNREACH || reply.error == -EHOSTUNREACH || reply.error == -EACCES);
}

bool lacks_route(const Gid& from, const Gid& to, unsigned interface) {
  const auto ipv4 = [](const Gid& gid) { return std::bit_cast<std::array<uint32_t, 4>>(gid).back(); };
  return is_ipv4(from) ? lacks_route(AF_INET, ipv4(from), ipv4(to), interface)
                       : lacks_route(AF_INET6, from, to, interface);
}

}  // namespace

Routes::Routes(const GidEntry& source, Reach reach) : source_(source.gid), reach_(reach) {
  ifaddrs* first = nullptr;
  if (source.type != GidType::kRoceV2 || reach == Reach::kAll || getifaddrs(&first) != 0) {
    return;
  }
  const Owner<ifaddrs, freeifaddrs> list(first);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (const std::optional<Gid> address = as_gid(entry->ifa_addr)) {
      own_addresses_.push_back(*address);
      if (*address == source_) {
        interface_ = if_nametoindex(entry->ifa_name);
        mask_ = as_gid(entry->ifa_netmask).value_or(Gid{});
      }
    }
  }
}

bool Routes::lead_to(const Gid& remote) const {
  bool is_in_subnet = true;
  for (size_t i = 0; i < remote.size(); ++i) {
    is_in_subnet &= ((remote[i] ^ source_[i]) & mask_[i]) == 0;
  }
  if (interface_ == 0 || is_in_subnet || reach_ == Reach::kSubnet) {
    return interface_ == 0 || is_in_subnet;
  }
  const std::scoped_lock lock(mutex_);
  return std::ranges::contains(own_addresses_, remote) ||
         answers_.get(remote, [&] { return !lacks_route(source_, remote, interface_); });
}

}  // namespace belfry::verbs
