#include "transport/address.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "mlx5/segments.h"
#include "ucx/boundary.h"

namespace belfry::transport {
namespace {

[[noreturn]] void refuse(const char* what, const std::string& reason) {
  throw ucx::StatusError(UCS_ERR_INVALID_ADDR, fmt::format("the peer's {} address {}", what, reason));
}

// FNV-1a, folded. UCX's CRC goes bit by bit, which would be most of the cost of a DC endpoint.
uint16_t checksum(std::span<const uint8_t> bytes) {
  uint32_t hash = 0x811c9dc5;
  for (const uint8_t byte : bytes) {
    hash = (hash ^ byte) * 0x01000193;
  }
  return hash ^ hash >> 16;
}

template <typename Record>
Record read(const void* bytes, const char* what) {
  if (bytes == nullptr) {
    throw ucx::StatusError(UCS_ERR_INVALID_PARAM, fmt::format("the peer's {} address is missing", what));
  }
  const auto protocol = mlx5::load<uint8_t>(bytes);
  if (protocol != kProtocol) {
    refuse(what, fmt::format("is from an incompatible version of Belfry, or not from Belfry (protocol {:#x}, "
                             "ours is {:#x})",
                             protocol, kProtocol));
  }
  const auto record = mlx5::load<Record>(bytes);
  if (sealed(record) != record) {
    refuse(what, "is garbled: its checksum is wrong");
  }
  return record;
}

}  // namespace

template <typename Record>
Record sealed(Record record) {
  record.protocol = kProtocol;
  record.checksum =
      mlx5::Be16(checksum({reinterpret_cast<const uint8_t*>(&record), offsetof(Record, checksum)}));
  return record;
}

template DeviceAddress sealed(DeviceAddress);
template QueueAddress sealed(QueueAddress);

DeviceAddress DeviceAddress::of(const verbs::Port& port) {
  DeviceAddress address{};
  address.link = port.source.entry.type;
  address.mtu = port.mtu;
  address.lid = mlx5::Be16(port.attributes.lid);
  address.pkey = mlx5::Be16(port.pkey);
  address.gid = port.source.entry.gid;
  return sealed(address);
}

DeviceAddress read_device_address(const void* bytes) {
  const auto address = read<DeviceAddress>(bytes, "device");
  if (address.mtu < IBV_MTU_256 || address.mtu > IBV_MTU_4096) {
    refuse("device", "is garbled: it has no valid MTU");
  }
  return address;
}

QueueAddress read_queue_address(const void* bytes, uint8_t expected_kind) {
  const auto address = read<QueueAddress>(bytes, "transport");
  if (address.kind != expected_kind || address.qpn.get() > mlx5::kQpnMask) {
    refuse("transport", "belongs to another transport");
  }
  return address;
}

std::optional<std::string> obstacle(const DeviceAddress& own, const DeviceAddress& remote) {
  const auto gids = [&] {
    return verbs::to_string(own.gid) + " here, " + verbs::to_string(remote.gid) + " there";
  };
  if (own.link != remote.link) {
    return fmt::format("this port uses {} and the peer's {}; on RoCE, UCX_IB_GID_INDEX chooses the version",
                       verbs::to_string(own.link), verbs::to_string(remote.link));
  }
  const uint16_t own_key = own.pkey.get();
  const uint16_t remote_key = remote.pkey.get();
  if (((own_key ^ remote_key) & ~verbs::kFullMember) != 0 ||
      ((own_key | remote_key) & verbs::kFullMember) == 0) {
    return fmt::format("P_Keys {:#x} here and {:#x} there do not admit each other; see UCX_IB_PKEY", own_key,
                       remote_key);
  }
  if (own.link == verbs::GidType::kInfiniBand) {
    if (!std::equal(own.gid.begin(), own.gid.begin() + 8, remote.gid.begin())) {
      return "the ports are on different subnets: " + gids();
    }
  } else if (own.link == verbs::GidType::kRoceV2 && verbs::is_ipv4(own.gid) != verbs::is_ipv4(remote.gid)) {
    return "one port uses IPv4 and the other IPv6: " + gids() + "; see UCX_IB_GID_INDEX";
  }
  return std::nullopt;
}

}  // namespace belfry::transport
