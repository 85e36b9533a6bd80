#include "verbs/routes.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "mlx5/segments.h"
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

struct Route {
  bool is_missing = false;
  bool is_main_default = false;
  uint32_t interface = 0;  // none if it has several, or the kernel did not tell
};

// It asks for the table's entry, since IPv4 would otherwise take any address to be on the interface's link.
Route look_up(const Gid& to, const Gid* from, uint32_t interface) {
  struct Message {
    nlmsghdr header;
    rtmsg route;  // or an error number
    std::array<std::byte, 1024> attributes;
  } message{};
  const size_t skipped = is_ipv4(to) ? kIpv4Offset : 0;
  const size_t size = sizeof(Gid) - skipped;
  std::byte* end = message.attributes.data();
  const auto add = [&](uint16_t type, const void* value, size_t length) {
    mlx5::store(end, rtattr{static_cast<uint16_t>(RTA_LENGTH(length)), type});
    std::memcpy(end + sizeof(rtattr), value, length);
    end += RTA_SPACE(length);
  };
  add(RTA_DST, &to[skipped], size);
  if (from != nullptr) {
    add(RTA_SRC, &(*from)[skipped], size);
    add(RTA_OIF, &interface, sizeof(interface));
    message.route.rtm_src_len = 8 * size;
  }
  message.header.nlmsg_len = end - reinterpret_cast<std::byte*>(&message);
  message.header.nlmsg_type = RTM_GETROUTE;
  message.header.nlmsg_flags = NLM_F_REQUEST;
  message.route.rtm_family = is_ipv4(to) ? AF_INET : AF_INET6;
  message.route.rtm_dst_len = 8 * size;
  message.route.rtm_flags = RTM_F_FIB_MATCH;

  const Descriptor kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  const ssize_t length = send(kernel.get(), &message, message.header.nlmsg_len, 0) > 0
                             ? recv(kernel.get(), &message, sizeof(message), MSG_DONTWAIT)
                             : -1;
  if (length <= 0) {
    return {};
  }
  if (message.header.nlmsg_type == NLMSG_ERROR) {
    const int error = -mlx5::load<int>(&message.route);
    return {.is_missing = error == ENETUNREACH || error == EHOSTUNREACH || error == EACCES};
  }
  Route route{.is_main_default = message.route.rtm_dst_len == 0 && message.route.rtm_table == RT_TABLE_MAIN};
  int left = static_cast<int>(length - offsetof(Message, attributes));
  for (rtattr* attribute = RTM_RTA(&message.route); RTA_OK(attribute, left);
       attribute = RTA_NEXT(attribute, left)) {
    if (attribute->rta_type == RTA_OIF) {
      route.interface = mlx5::load<uint32_t>(RTA_DATA(attribute));
    }
  }
  return route;
}

// By the lookup that the kernel makes for a RoCE path, so policy rules count.
bool has_route(const Gid& from, const Gid& to, uint32_t interface) {
  const auto goes_elsewhere = [&](const Route& route) {
    return route.interface != 0 && route.interface != interface;
  };
  const Route ours = look_up(to, &from, interface);
  if (ours.is_missing || goes_elsewhere(ours)) {  // IPv6 takes the interface only as a wish
    return false;
  }
  if (!ours.is_main_default) {
    return true;
  }
  // The default route matches other ports' subnets too.
  const Route best = look_up(to, nullptr, 0);
  return best.is_main_default || !goes_elsewhere(best);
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
      if (*address == source_ &&
          (interface_ == 0 || interface_ != source.interface)) {  // several may have it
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
         answers_.get(remote, [&] { return has_route(source_, remote, interface_); });
}

}  // namespace belfry::verbs
