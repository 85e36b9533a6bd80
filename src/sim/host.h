// A simulated host: its devices, ports and addresses.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace belfry::sim {

inline constexpr unsigned kMaxDevices = 4;
inline constexpr unsigned kMaxPortsPerDevice = 2;
inline constexpr unsigned kMaxPorts = kMaxDevices * kMaxPortsPerDevice;
inline constexpr unsigned kGidTableSize = 16;
inline constexpr unsigned kPkeyTableSize = 16;
inline constexpr uint32_t kVendorId = 0x15b3;

using Gid = std::array<uint8_t, 16>;

constexpr bool is_link_local(const Gid& gid) { return gid[0] == 0xfe && gid[1] == 0x80; }
constexpr bool is_ipv4(const Gid& gid) {
  return Gid{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, gid[12], gid[13], gid[14], gid[15]} == gid;
}

enum class GidType : uint8_t { kEmpty, kV1, kV2 };  // InfiniBand's count as kV1

struct GidEntry {
  Gid gid;
  GidType type;

  bool operator==(const GidEntry&) const = default;
};

// Plain data: other processes read it to route their packets.
struct Port {
  bool roce;
  uint8_t subnet;
  uint16_t lid;
  ibv_port_state state;
  ibv_mtu mtu;
  std::array<GidEntry, kGidTableSize> gids;
};

constexpr uint32_t mtu_bytes(unsigned mtu) { return 128U << mtu; }

enum class Atomics { kNone, kPlain, kMasked };
enum class Iommu { kOff, kOn, kPassthrough };

struct Host {
  std::string name = "local";
  unsigned devices = 1;
  unsigned ports_per_device = 1;
  std::vector<Port> ports;  // of all devices, in order
  std::array<uint16_t, kPkeyTableSize> pkeys{0xffff};
  uint32_t part = 4123;
  Atomics atomics = Atomics::kMasked;
  bool blueflame = true;
  bool devx = false;
  uint32_t max_qps = 1U << 17;
  bool obeys_rlimit = false;
  uint64_t memlock = UINT64_MAX;
  int node_error = 0;
  Iommu iommu = Iommu::kOff;
  bool acs = false;

  bool has_port(unsigned number) const { return number >= 1 && number <= ports_per_device; }
  unsigned port_index(unsigned device, unsigned number) const {
    return device * ports_per_device + number - 1;
  }
  uint64_t guid(unsigned port_index) const;
};

// Addresses follow from the names of the fabric and the host, so no process has to hand them out.
Host parse_host(std::string_view text, std::string_view link, std::string_view fabric);

}  // namespace belfry::sim
