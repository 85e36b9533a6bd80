#include "sim/routing.h"

#include <netinet/ip.h>

#include <algorithm>
#include <functional>

namespace belfry::sim {
namespace {

// As a CQE names them. Bit 3 stands for the UDP header of RoCE v2.
enum RoceHeader : uint8_t { kRoceGrh = 0x0, kRoceIpv6 = 0x9, kRoceIpv4 = 0xa };

constexpr uint8_t kTransportHeader = 0x1b;  // a GRH's next header
constexpr uint32_t kDatagramOverhead = 24;  // BTH, DETH and ICRC
constexpr uint32_t kUdpHeaderSize = 8;
constexpr uint8_t kRouteHopLimit = 64;  // for a connected QP the kernel replaces the program's with this

bool has_gid(const Port& port, const GidEntry& entry) {
  return entry.type != GidType::kEmpty && std::ranges::contains(port.gids, entry);
}

bool reaches(const Port& from, const Address& to, const Port& port) {
  if (from.roce != port.roce) {
    return false;
  }
  const GidEntry& source = from.gids[to.source_gid % kGidTableSize];
  const bool gid_matches = to.global && to.source_gid < kGidTableSize && has_gid(port, {to.gid, source.type});
  if (!from.roce) {
    return to.lid == port.lid && from.subnet == port.subnet && (!to.global || gid_matches);
  }
  const bool routable =
      source.type == GidType::kV2 && !is_link_local(source.gid) && !is_link_local(to.gid) && to.hop_limit > 1;
  return gid_matches && to.mac == mac_of(to.gid) && is_ipv4(source.gid) == is_ipv4(to.gid) &&
         (from.subnet == port.subnet || routable);
}

iphdr make_ipv4_header(const Gid& source, const Address& to, uint32_t length) {
  iphdr header{};
  header.version = 4;
  header.ihl = sizeof(header) / 4;
  header.tos = to.traffic_class;
  header.tot_len = htons(length + sizeof(header));
  header.frag_off = htons(IP_DF);
  header.ttl = to.hop_limit;
  header.protocol = IPPROTO_UDP;
  std::memcpy(&header.saddr, &source[12], sizeof(header.saddr));
  std::memcpy(&header.daddr, &to.gid[12], sizeof(header.daddr));
  const auto words = std::bit_cast<std::array<uint16_t, sizeof(header) / 2>>(header);
  uint32_t sum = std::ranges::fold_left(words, 0U, std::plus());
  sum = (sum & 0xffff) + (sum >> 16);
  header.check = ~(sum + (sum >> 16));
  return header;
}

}  // namespace

Mac mac_of(const Gid& gid) { return {0x02, 0xbe, gid[12], gid[13], gid[14], gid[15]}; }

Address address_of(const ib_uverbs_qp_dest& destination, uint32_t qpn) {
  const auto gid = std::to_array(destination.dgid);
  return {.qpn = qpn & mlx5::kQpnMask,
          .lid = destination.dlid,
          .service_level = static_cast<uint8_t>(destination.sl & 0xf),
          .global = destination.is_global != 0,
          .source_gid = destination.sgid_index,
          .hop_limit = kRouteHopLimit,
          .gid = gid,
          .mac = mac_of(gid)};
}

Address address_of(const mlx5::ShortAddressVector& vector, const mlx5::GlobalRoute* route, const Port& from) {
  Address address{.qpn = vector.destination.get() & mlx5::kQpnMask,
                  .lid = vector.lid.get(),
                  .service_level = static_cast<uint8_t>(vector.rate_sl & 0xf)};
  if (route != nullptr) {
    const uint32_t word = route->grh_gid_flow.get();
    address.global = from.roce || (word & mlx5::kGrhPresent) != 0;
    address.source_gid = word >> 20;
    address.traffic_class = route->traffic_class;
    address.hop_limit = route->hop_limit;
    address.flow_label = word & 0xfffff;
    address.gid = route->gid;
    address.mac = route->mac;
  }
  return address;
}

Route find_route(Network& network, const Port& from, const Address& to) {
  Peer* peer = network.owner_of(to.qpn);
  for (uint8_t index = 0; peer != nullptr && index < peer->inbox->port_count; ++index) {
    if (const Port& port = peer->inbox->ports[index]; reaches(from, to, port)) {
      return {peer, index, static_cast<uint8_t>(std::min(from.mtu, port.mtu))};
    }
  }
  return {};
}

uint8_t received_service_level(const Port& from, const Address& to) {
  if (!from.roce) {
    return to.service_level;
  }
  if (from.gids[to.source_gid % kGidTableSize].type != GidType::kV2) {
    return kRoceGrh;
  }
  return is_ipv4(to.gid) ? kRoceIpv4 : kRoceIpv6;
}

Grh make_grh(const Port& from, const Address& to, uint32_t length) {
  const Gid& source = from.gids[to.source_gid].gid;
  const uint8_t kind = from.roce ? received_service_level(from, to) : uint8_t{kRoceGrh};
  length = (length + 3) / 4 * 4 + kDatagramOverhead + (kind == kRoceGrh ? 0 : kUdpHeaderSize);
  if (kind == kRoceIpv4) {
    const iphdr header = make_ipv4_header(source, to, length);
    Grh grh{};
    std::memcpy(&grh[grh.size() - sizeof(header)], &header, sizeof(header));
    return grh;
  }
  return std::bit_cast<Grh>(
      ibv_grh{.version_tclass_flow = htonl(6U << 28 | to.traffic_class << 20 | to.flow_label),
              .paylen = htons(length),
              .next_hdr = kind == kRoceGrh ? kTransportHeader : uint8_t{IPPROTO_UDP},
              .hop_limit = to.hop_limit,
              .sgid = std::bit_cast<ibv_gid>(source),
              .dgid = std::bit_cast<ibv_gid>(to.gid)});
}

}  // namespace belfry::sim
