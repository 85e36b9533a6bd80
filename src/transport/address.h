// What peers exchange. Each record starts with the protocol's version and ends with a checksum, so that one
// from another release, or none at all, is refused.
#pragma once

#include <cstring>
#include <optional>
#include <string>

#include "transport/identity.h"
#include "verbs/port.h"

namespace belfry::transport {

// Changes with any of these records, or with any message between peers.
inline constexpr uint8_t kProtocol = 0xb1;

struct DeviceAddress {
  uint8_t protocol;
  verbs::GidType link;
  uint8_t mtu;  // enum ibv_mtu
  uint8_t reserved;
  mlx5::Be16 lid;
  mlx5::Be16 pkey;
  verbs::Gid gid;
  mlx5::Be16 checksum;

  static DeviceAddress of(const verbs::Port& port);

  verbs::Destination destination() const { return {.lid = lid.get(), .gid = gid}; }
  bool operator==(const DeviceAddress&) const = default;
};

// An RC endpoint's address, or a DC or UD interface's.
struct QueueAddress {
  uint8_t protocol;
  uint8_t kind;  // verbs::QpKind
  uint16_t reserved;
  mlx5::Be32 qpn;
  mlx5::Be32 access_key;
  mlx5::Be32 flush_key;
  Identity owner;
  uint16_t padding;
  mlx5::Be16 checksum;

  bool operator==(const QueueAddress&) const = default;
};

struct PeerAddress {
  QueueAddress queue;
  DeviceAddress device;
  uint16_t padding;

  bool operator==(const PeerAddress& other) const { return std::memcmp(this, &other, sizeof(other)) == 0; }
};

// UCP's limits.
static_assert(sizeof(DeviceAddress) <= 31 && sizeof(QueueAddress) <= 63);
static_assert(std::has_unique_object_representations_v<PeerAddress>);

template <typename Record>
Record sealed(Record record);

// Another version's record may be shorter, so no other byte may be read before this holds.
inline bool has_our_protocol(const void* bytes) {
  return bytes != nullptr && *static_cast<const uint8_t*>(bytes) == kProtocol;
}

// Both throw a StatusError that says what is wrong. `bytes` need not be aligned.
DeviceAddress read_device_address(const void* bytes);
QueueAddress read_queue_address(const void* bytes, uint8_t expected_kind);

// Why packets from `own` cannot get to `remote`, if they cannot.
std::optional<std::string> obstacle(const DeviceAddress& own, const DeviceAddress& remote);

}  // namespace belfry::transport
