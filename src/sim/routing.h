// Whether the fabric carries a packet from a port to an address, and how it looks when it arrives.
#pragma once

#include <array>
#include <optional>

#include "mlx5/wqe.h"
#include "sim/network.h"

namespace belfry::sim {

using Mac = std::array<uint8_t, 6>;
using Grh = std::array<uint8_t, mlx5::kGrhSize>;

struct Address {
  uint32_t qpn = 0;
  uint16_t lid = 0;
  uint8_t service_level = 0;
  bool global = false;
  uint8_t source_gid = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
  uint32_t flow_label = 0;
  Gid gid{};
  Mac mac{};
};

struct Route {
  Peer* peer = nullptr;  // null when nothing arrives
  uint8_t port = 0;
  uint8_t mtu = 0;  // the smaller of the two ports'
};

// What neighbour discovery would find.
Mac mac_of(const Gid& gid);

Address address_of(const ib_uverbs_qp_dest& destination, uint32_t qpn);
Address address_of(const mlx5::ShortAddressVector& vector, const mlx5::GlobalRoute* route, const Port& from);

Route find_route(Network& network, const Port& from, const Address& to);

constexpr bool pkeys_match(uint16_t one, uint16_t other) {
  constexpr uint16_t kFullMember = 0x8000;
  return ((one ^ other) & ~kFullMember) == 0 && (one & ~kFullMember) != 0 &&
         ((one | other) & kFullMember) != 0;
}

// What a receive CQE has in its SL field: on RoCE, the kind of network header.
uint8_t received_service_level(const Port& from, const Address& to);

// The bytes before a received datagram.
Grh make_grh(const Port& from, const Address& to, uint32_t length);

}  // namespace belfry::sim
