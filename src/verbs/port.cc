#include "verbs/port.h"

#include <fmt/core.h>
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include "mlx5/segments.h"

namespace belfry::verbs {
namespace {

// The wanted partition, or else the first that we are a full member of, or else the first.
void choose_pkey(Port& port) {
  for (uint16_t index = 0; index < port.attributes.pkey_tbl_len; ++index) {
    __be16 raw = 0;
    check(ibv_query_pkey(port.device.context(), port.number, index, &raw), "ibv_query_pkey");
    const uint16_t pkey = mlx5::Be16::from_raw(raw).get();
    const uint16_t partition = pkey & ~kFullMember;
    if (partition == 0 || partition != (port.wishes.pkey.value_or(pkey) & ~kFullMember)) {
      continue;
    }
    if (port.pkey == 0 || (pkey & kFullMember) != 0) {
      port.pkey = pkey;
      port.pkey_index = index;
    }
    if ((pkey & kFullMember) != 0) {
      return;
    }
  }
  if (port.pkey == 0) {
    throw std::invalid_argument(
        port.wishes.pkey
            ? fmt::format("UCX_IB_PKEY={:#x} is not in the port's P_Key table", *port.wishes.pkey)
            : "the port's P_Key table is empty; check the subnet manager's partitions");
  }
}

ibv_port_attr query_active_port(const Device& device, uint8_t number) {
  const ibv_port_attr attributes = query_port(device, number);
  if (attributes.state != IBV_PORT_ACTIVE) {
    throw std::system_error(ENETDOWN, std::generic_category(),
                            fmt::format("the port is {}", ibv_port_state_str(attributes.state)));
  }
  return attributes;
}

// The table lists the GIDs of every network namespace. NVIDIA's kernel modules refuse to send from another's,
// which shows only in resolving a path. Any other failure is left for a real path to report.
bool is_in_our_namespace(const Device& device, uint8_t port, const GidEntry& entry) {
  if (entry.type == GidType::kInfiniBand) {
    return true;
  }
  ibv_ah_attr to_itself{};
  to_itself.port_num = port;
  to_itself.is_global = 1;
  std::memcpy(to_itself.grh.dgid.raw, entry.gid.data(), sizeof(Gid));
  to_itself.grh.sgid_index = entry.index;
  to_itself.grh.hop_limit = 1;
  return AddressHandle(ibv_create_ah(device.pd(), &to_itself)) || errno != ENODEV;
}

// Stock UCX's choice, which a site's switches are set up for: the port's own if NVIDIA's driver has been
// given one, or else DSCP 26 with ECN.
uint8_t usual_traffic_class(const Device& device, uint8_t port, GidType type) {
  if (type != GidType::kRoceV2) {
    return 0;
  }
  std::ifstream file(fmt::format("{}/tc/{}/traffic_class", device.context()->device->ibdev_path, port));
  std::string name;
  unsigned value = 0;
  return std::getline(file, name, '=') >> value && name == "Global tclass" ? value : 26 << 2 | 2;
}

double gigabits_per_lane(uint8_t speed) {
  switch (speed) {
    case 2:
      return 4;
    case 4:
    case 8:
      return 10;
    case 16:
      return 13.64;
    case 32:
      return 25;
    case 64:
      return 50;
    case 128:
      return 100;
    default:
      return 2;
  }
}

unsigned lanes(uint8_t width) {
  switch (width) {
    case 2:
      return 4;
    case 4:
      return 8;
    case 8:
      return 12;
    case 16:
      return 2;
    default:
      return 1;
  }
}

}  // namespace

ibv_port_attr query_port(const Device& device, uint8_t number) {
  ibv_port_attr attributes{};
  check(ibv_query_port(device.context(), number, &attributes), "ibv_query_port");
  return attributes;
}

Port::Port(const Device& owner, uint8_t port_number, const PortWishes& asked)
    : device(owner),
      number(port_number),
      name(fmt::format("{}:{}", owner.name(), port_number)),
      wishes(asked),
      attributes(query_active_port(owner, port_number)),
      source(
          choose_gid(read_gid_table(owner.context(), port_number,
                                    is_roce() || asked.gid_index ? attributes.gid_tbl_len : 1),
                     asked.gid_index,
                     [&](const GidEntry& entry) { return is_in_our_namespace(owner, port_number, entry); })),
      mtu(asked.mtu.value_or(attributes.active_mtu)),
      traffic_class(asked.traffic_class ? *asked.traffic_class
                                        : usual_traffic_class(owner, port_number, source.entry.type)) {
  if (mtu > attributes.active_mtu) {
    throw std::invalid_argument(fmt::format("UCX_IB_PATH_MTU={} is above the port's MTU of {}",
                                            mtu_bytes(mtu), mtu_bytes(attributes.active_mtu)));
  }
  if (is_roce() && wishes.service_level > 7) {
    throw std::invalid_argument(fmt::format("UCX_IB_SL={} is above 7, RoCE's highest", wishes.service_level));
  }
  choose_pkey(*this);
}

bool Port::is_global() const {
  return is_roce() || wishes.force_global || (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
}

ibv_ah_attr Port::path_to(const Destination& destination) const {
  ibv_ah_attr path{};
  path.dlid = destination.lid;
  path.sl = wishes.service_level;
  path.port_num = number;
  if (is_global()) {
    path.is_global = 1;
    std::memcpy(path.grh.dgid.raw, destination.gid.data(), sizeof(Gid));
    path.grh.sgid_index = source.entry.index;
    path.grh.hop_limit = wishes.hop_limit;
    path.grh.traffic_class = traffic_class;
  }
  return path;
}

mlx5::AddressVector Port::address_vector(const Destination& destination) const {
  ibv_ah_attr path = path_to(destination);
  const AddressHandle handle(ibv_create_ah(device.pd(), &path));
  if (!handle) {
    throw_error(errno, fmt::format("ibv_create_ah from GID {} (index {}) to {}", to_string(source.entry.gid),
                                   source.entry.index, to_string(destination.gid)));
  }
  mlx5dv_ah raw{};
  mlx5dv_obj object{};
  object.ah = {handle.get(), &raw};
  check(mlx5dv_init_obj(&object, MLX5DV_OBJ_AH), "mlx5dv_init_obj");
  return mlx5::load<mlx5::AddressVector>(raw.av);
}

double Port::bandwidth() const {
  const double wire = gigabits_per_lane(attributes.active_speed) * lanes(attributes.active_width) * 1e9 / 8;
  const double headers = is_roce() ? 82 : 30;
  return std::min(wire * mtu_bytes(mtu) / (mtu_bytes(mtu) + headers), device.pci_bandwidth());
}

double Port::latency() const {
  // The figures that UCX assumes for these links, so that UCP compares like with like.
  const uint8_t speed = attributes.active_speed;
  const double nanoseconds = speed >= 32 ? 600 : speed >= 8 ? 700 : 5000.0 / std::max<uint8_t>(speed, 1);
  return (nanoseconds + (is_roce() ? 200 : 0)) * 1e-9;
}

}  // namespace belfry::verbs
