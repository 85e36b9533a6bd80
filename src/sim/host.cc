#include "sim/host.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "mlx5/big_endian.h"
#include "sim/text.h"

namespace belfry::sim {
namespace {

constexpr unsigned kHostNumbers = 6000;  // times kMaxPorts stays within the unicast LIDs

// The settings that become addresses once the host's name is known.
struct PortOptions {
  std::vector<Option> links;
  std::vector<Option> states{{"state", "active"}};
  std::vector<Option> mtus{{"mtu", "4096"}};
  std::vector<Option> gids{{"gids", "link-local"}, {"gids", "ipv4"}};
  uint8_t subnet = 0;
};

Gid make_gid(uint64_t prefix, uint64_t interface) {
  return std::bit_cast<Gid>(std::array{mlx5::Be64(prefix), mlx5::Be64(interface)});
}

Gid parse_address(const Option& option, const std::string& text) {
  Gid gid{};
  if (inet_pton(AF_INET6, text.c_str(), gid.data()) != 1 &&
      inet_pton(AF_INET6, ("::ffff:" + text).c_str(), gid.data()) != 1) {
    option.refuse("none, or a list of link-local, ipv4, ipv6, empty or addresses");
  }
  return gid;
}

std::vector<GidEntry> roce_gids(const std::vector<Option>& options, const Port& port, uint64_t guid) {
  std::vector<GidEntry> table;
  for (const Option& option : options) {
    std::string word = fold(option.value());
    std::vector types{GidType::kV1, GidType::kV2};
    if (word.ends_with("/v1") || word.ends_with("/v2")) {
      types = {word.back() == '1' ? GidType::kV1 : GidType::kV2};
      word.resize(word.size() - 3);
    }
    Gid gid{};
    if (word == "empty" || word == "none") {
      types = {GidType::kEmpty};
    } else if (word == "link_local") {
      gid = make_gid(0xfe80ULL << 48, guid);
    } else if (word == "ipv4") {
      // Every machine has a route to 127.0.0.0/8, and stock UCX asks it for one.
      gid = make_gid(0, 0xffff'7f00'0000ULL | port.subnet << 16 | port.lid);
    } else if (word == "ipv6") {
      gid = make_gid(0xfd00ULL << 48 | port.subnet, guid);
    } else {
      gid = parse_address(option, word);
    }
    for (const GidType type : types) {
      table.push_back({gid, type});
    }
  }
  if (table.size() > kGidTableSize) {
    throw std::invalid_argument("gids makes more than " + std::to_string(kGidTableSize) + " entries");
  }
  return table;
}

Port make_port(const Host& host, const PortOptions& options, unsigned index, std::string_view fabric) {
  const auto pick = [index](const std::vector<Option>& list) -> const Option& {
    return list[std::min<size_t>(index, list.size() - 1)];
  };
  Port port{};
  port.roce = pick(options.links).keyword({{"ib", 0}, {"roce", 1}}) != 0;
  port.subnet = options.subnet;
  port.lid = 1 + hash_text(host.name) % kHostNumbers * kMaxPorts + index;
  port.state = static_cast<ibv_port_state>(
      pick(options.states)
          .keyword({{"active", IBV_PORT_ACTIVE}, {"down", IBV_PORT_DOWN}, {"init", IBV_PORT_INIT}}));
  port.mtu = static_cast<ibv_mtu>(pick(options.mtus)
                                      .keyword({{"256", IBV_MTU_256},
                                                {"512", IBV_MTU_512},
                                                {"1024", IBV_MTU_1024},
                                                {"2048", IBV_MTU_2048},
                                                {"4096", IBV_MTU_4096}}));
  const std::vector<GidEntry> table = roce_gids(options.gids, port, host.guid(index));
  if (port.roce) {
    std::ranges::copy(table, port.gids.begin());
  } else if (fold(options.gids.front().value()) != "none") {
    // A site-local prefix of its own keeps this fabric from looking reachable to another.
    const uint64_t subnet = (hash_text(fabric) + port.subnet) % 0xffff + 1;
    port.gids[0] = {make_gid(0xfec0ULL << 48 | subnet, host.guid(index)), GidType::kV1};
  }
  return port;
}

void set_pkeys(Host& host, const Option& option) {
  const std::vector<Option> keys = option.list();
  if (keys.size() > kPkeyTableSize) {
    option.refuse("at most " + std::to_string(kPkeyTableSize) + " keys");
  }
  std::ranges::transform(keys, host.pkeys.begin(), [](const Option& key) { return key.number(0, 0xffff); });
}

void set_option(Host& host, PortOptions& ports, const Option& option) {
  const std::string& key = option.key();
  if (key == "devices") {
    host.devices = option.number(0, kMaxDevices);
  } else if (key == "ports") {
    host.ports_per_device = option.number(1, kMaxPortsPerDevice);
  } else if (key == "link") {
    ports.links = option.list();
  } else if (key == "state") {
    ports.states = option.list();
  } else if (key == "mtu") {
    ports.mtus = option.list();
  } else if (key == "gids") {
    ports.gids = option.list();
  } else if (key == "subnet") {
    ports.subnet = option.number(0, UINT8_MAX);
  } else if (key == "pkeys") {
    set_pkeys(host, option);
  } else if (key == "part") {
    host.part = option.number(0, UINT16_MAX);
  } else if (key == "atomics") {
    host.atomics = static_cast<Atomics>(option.keyword({{"none", 0}, {"plain", 1}, {"masked", 2}}));
  } else if (key == "blueflame") {
    host.blueflame = option.flag();
  } else if (key == "devx") {
    host.devx = option.keyword({{"off", 0}, {"query", 1}}) != 0;
  } else if (key == "max_qps") {
    host.max_qps = option.number(0, 1U << 20);
  } else if (key == "memlock") {
    host.obeys_rlimit = fold(option.value()) == "rlimit";
    host.memlock = host.obeys_rlimit || fold(option.value()) == "unlimited" ? UINT64_MAX : option.size();
  } else if (key == "node") {
    host.node_error = option.keyword({{"ok", 0}, {"denied", EACCES}, {"missing", ENOENT}});
  } else if (key == "iommu") {
    host.iommu = static_cast<Iommu>(option.keyword({{"off", 0}, {"on", 1}, {"passthrough", 2}}));
  } else if (key == "acs") {
    host.acs = option.flag();
  } else {
    throw std::invalid_argument(
        "a host has no setting " + quote(key) +
        "; it has devices, ports, link, state, mtu, gids, subnet, pkeys, part, atomics, "
        "blueflame, devx, max-qps, memlock, node, iommu and acs");
  }
}

}  // namespace

uint64_t Host::guid(unsigned port_index) const {
  return 0x02be1fULL << 40 | (hash_text(name) & 0xffffffff) << 8 | port_index;
}

Host parse_host(std::string_view text, std::string_view link, std::string_view fabric) {
  Host host;
  PortOptions ports;
  ports.links = Option("link", trim(link).empty() ? "ib" : link).list();
  bool first = true;
  for (const auto part : split(text, ',')) {
    const Option option(part);
    if (std::exchange(first, false) && option.is_bare()) {
      host.name = part;
    } else if (option.key() == "name") {
      host.name = option.value();
    } else {
      set_option(host, ports, option);
    }
  }
  // Making every possible port also checks the values that this host has no use for.
  for (unsigned index = 0; index < kMaxPorts; ++index) {
    host.ports.push_back(make_port(host, ports, index, fabric));
  }
  host.ports.resize(size_t{host.devices} * host.ports_per_device);
  return host;
}

}  // namespace belfry::sim
