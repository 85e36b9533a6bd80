#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "mlx5/wqe.h"
#include "verbs/device.h"
#include "verbs/routes.h"

namespace belfry::verbs {

// What the user asks of a port. An empty value leaves the choice to us.
struct PortWishes {
  std::optional<unsigned> gid_index{};
  std::optional<uint16_t> pkey{};
  std::optional<ibv_mtu> mtu{};
  uint8_t service_level = 0;
  std::optional<uint8_t> traffic_class{};
  uint8_t hop_limit = 255;
  bool force_global = false;
  Reach reach = Reach::kRouted;
};

struct Destination {
  uint16_t lid = 0;
  Gid gid{};
};

constexpr unsigned mtu_bytes(ibv_mtu mtu) { return 128U << mtu; }

inline constexpr uint16_t kFullMember = 0x8000;  // of a P_Key

ibv_port_attr query_port(const Device& device, uint8_t number);

// An active port, with every choice made.
struct Port {
  // Throws std::invalid_argument when the port cannot meet a wish.
  Port(const Device& owner, uint8_t port_number, const PortWishes& asked);

  bool is_roce() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  // Whether packets carry a GRH.
  bool is_global() const;
  // No verb tells whether an adapter takes the short one, as the known models do.
  bool needs_long_vector() const { return is_global() || !device.is_known_model(); }
  ibv_ah_attr path_to(const Destination& destination) const;
  // On RoCE this asks the kernel for the next hop's MAC address.
  mlx5::AddressVector address_vector(const Destination& destination) const;

  // Estimates from the link's rate, for UCP's choice of protocols.
  double bandwidth() const;
  double latency() const;

  const Device& device;
  uint8_t number;
  std::string name;  // mlx5_0:1
  PortWishes wishes;
  ibv_port_attr attributes;
  GidChoice source;
  ibv_mtu mtu;
  uint8_t traffic_class;
  uint16_t pkey = 0;
  uint16_t pkey_index = 0;
};

}  // namespace belfry::verbs
