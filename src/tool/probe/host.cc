#include "tool/probe/host.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>

#include "tool/adapters.h"
#include "tool/files.h"
#include "tool/job_settings.h"
#include "tool/words.h"
#include "verbs/port.h"

namespace belfry::tool {
namespace {

using Findings = std::vector<Finding>;

constexpr size_t kMebibyte = size_t{1} << 20;
constexpr size_t kEnoughLocked = 256 * kMebibyte;  // below this, ordinary jobs fail

// A setting of the transports' that is a number or "auto".
std::optional<unsigned> number_setting(const std::string& name, int base) {
  const std::string text = join(split(users_choice(name), " \t"), " ");
  if (text.empty() || strcasecmp(text.c_str(), "auto") == 0) {
    return std::nullopt;
  }
  char* end = nullptr;
  const unsigned long number = std::strtoul(text.c_str(), &end, base);
  if (*end != '\0' || number > UINT16_MAX) {
    throw std::invalid_argument(fmt::format("{}={} is neither a 16-bit number nor auto", name, text));
  }
  return number;
}

Finding describe_port(const verbs::Port& port) {
  Finding finding{
      Verdict::kOk, "port", port.name,
      fmt::format("active, {}, MTU {}", port.is_roce() ? "RoCE" : "InfiniBand", verbs::mtu_bytes(port.mtu))};
  if (!port.is_roce()) {
    finding.text += fmt::format(", LID {}, P_Key {:#06x}", port.attributes.lid, port.pkey);
  }
  if ((port.pkey & verbs::kFullMember) == 0) {
    finding.verdict = Verdict::kWarning;
    finding.text += ", a limited member that reaches only full ones";
    finding.fix = "have the subnet manager make this port a full member, or set UCX_IB_PKEY";
  } else if (port.mtu < IBV_MTU_4096) {
    finding.verdict = Verdict::kHint;
    finding.fix = port.is_roce() ? "4096 is faster; it needs an MTU of 4200 on the interfaces and switches"
                                 : "4096 is faster; the subnet manager sets it";
  }
  return finding;
}

Finding describe_gid(const verbs::Port& port) {
  const verbs::GidEntry& entry = port.source.entry;
  Finding finding{
      Verdict::kOk, "gid", port.name,
      fmt::format("index {}, {}: {}", entry.index, verbs::to_string(entry.gid), port.source.reason)};
  if (port.is_roce() && (entry.type == verbs::GidType::kRoceV1 || verbs::is_link_local(entry.gid))) {
    finding.verdict = Verdict::kWarning;
    finding.fix =
        fmt::format("it reaches no host beyond a router; {}",
                    port.wishes.gid_index ? "unset UCX_IB_GID_INDEX, or name a routable RoCE v2 entry"
                                          : "give the interface an IP address, with RoCE v2 enabled");
  }
  return finding;
}

Finding describe_inactive_port(const std::string& name, const ibv_port_attr& attributes) {
  const char* fix = "check the cable and the switch port";
  if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET) {
    fix = "check the cable, and bring its interface up with 'ip link set'";
  } else if (attributes.state != IBV_PORT_DOWN) {
    fix = "the link is up but no subnet manager has configured it; start one, such as opensm";
  }
  return {Verdict::kWarning, "port", name,
          fmt::format("not active ({})", ibv_port_state_str(attributes.state)), fix};
}

void examine_port(const verbs::Device& device, uint8_t number, HostReport& report) {
  const std::string name = fmt::format("{}:{}", device.name(), number);
  const ibv_port_attr attributes = verbs::query_port(device, number);
  if (attributes.state != IBV_PORT_ACTIVE) {
    report.findings.push_back(describe_inactive_port(name, attributes));
    return;
  }
  try {
    const verbs::Port port(
        device, number,
        {.gid_index = number_setting("UCX_IB_GID_INDEX", 10), .pkey = number_setting("UCX_IB_PKEY", 16)});
    report.findings.push_back(describe_port(port));
    report.findings.push_back(describe_gid(port));
    report.usable_ports.push_back(name);
  } catch (const std::exception& error) {
    report.findings.push_back({Verdict::kFailure, "port", name, error.what()});
  }
}

// Privileges and containers decide whether the limit binds, and only a registration tells.
bool can_register(const verbs::Device& device, size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    return false;
  }
  const bool registered =
      verbs::MemoryRegion(ibv_reg_mr(device.pd(), memory, bytes, IBV_ACCESS_LOCAL_WRITE)) != nullptr;
  munmap(memory, bytes);
  return registered;
}

Finding examine_memlock(const verbs::Device& device) {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY) {
    return {Verdict::kOk, "memlock", "", "locked memory is unlimited"};
  }
  const std::string text =
      fmt::format("locked memory is limited to {} KiB (ulimit -l)", limit.rlim_cur / 1024);
  const char* fix = limit.rlim_max == RLIM_INFINITY
                        ? "run 'ulimit -l unlimited'"
                        : "put '* - memlock unlimited' in /etc/security/limits.conf, or "
                          "LimitMEMLOCK=infinity in the service that starts jobs";
  if (limit.rlim_cur >= kEnoughLocked) {
    return {Verdict::kHint, "memlock", "", text + ", and so is what a process can register", fix};
  }
  if (can_register(device, limit.rlim_cur + kMebibyte)) {
    return {Verdict::kOk, "memlock", "", text + ", but that does not bind here"};
  }
  return {Verdict::kFailure, "memlock", "", text + ", too little to register a job's buffers", fix};
}

// Whether a bridge sends its devices' peer-to-peer requests up to the root complex. Only root reads this far
// into a configuration space.
bool redirects_requests(const std::string& config) {
  constexpr size_t kFirstExtended = 0x100;
  constexpr unsigned kAcsId = 0x000d;
  constexpr size_t kAcsControl = 6;
  constexpr unsigned kRequestRedirect = 1 << 2;
  const auto word = [&](size_t at) {
    return static_cast<uint8_t>(config[at]) | static_cast<uint8_t>(config[at + 1]) << 8;
  };
  size_t at = kFirstExtended;
  for (size_t visits = config.size(); visits > 0 && at >= kFirstExtended && at + 8 <= config.size();
       --visits) {
    if (word(at) == kAcsId) {
      return (word(at + kAcsControl) & kRequestRedirect) != 0;
    }
    at = word(at + 2) >> 4;
  }
  return false;
}

void examine_pcie_path(const Adapter& adapter, Findings& findings) {
  if (first_line(adapter.path + "/iommu_group/type").starts_with("DMA")) {
    findings.push_back({Verdict::kHint, "iommu", adapter.name,
                        "the IOMMU translates its DMA, which slows registration and can break GPU-direct",
                        "boot with iommu=pt, unless you need the isolation"});
  }
  for (std::string bridge = adapter.path; bridge.contains('/');) {
    bridge.resize(bridge.rfind('/'));
    if (redirects_requests(file_start(bridge + "/config"))) {
      findings.push_back(
          {Verdict::kHint, "acs", adapter.name,
           fmt::format("bridge {} redirects peer-to-peer traffic, which slows GPU-direct", file_name(bridge)),
           "turn ACS off in the firmware, unless virtual machines need it"});
      return;
    }
  }
}

Finding describe_device(const verbs::Device& device) {
  return {Verdict::kOk, "device", device.name(),
          fmt::format("part {}, firmware {}, at {}", device.attributes().vendor_part_id,
                      device.attributes().fw_ver, device.pci_address())};
}

}  // namespace

// An unusable device or port is a warning: hosts have uncabled ports, and containers see adapters that are
// not theirs. The failure is to have no usable one.
HostReport examine_host() {
  HostReport report;
  Findings& findings = report.findings;
  const std::vector<Adapter> adapters = find_adapters();
  std::optional<Finding> memlock;
  for (const Adapter& adapter : adapters) {
    try {
      const verbs::Device device(adapter.name);
      findings.push_back(describe_device(device));
      for (uint8_t port = 1; port <= device.attributes().phys_port_cnt; ++port) {
        examine_port(device, port, report);
      }
      examine_pcie_path(adapter, findings);
      if (!memlock) {
        memlock = examine_memlock(device);
      }
    } catch (const std::system_error& error) {
      const bool known = !adapter.problem.empty();
      findings.push_back(
          {Verdict::kWarning, "device", adapter.name, known ? adapter.problem : error.what(),
           known ? adapter.fix : "install libibverbs's mlx5 provider (ibverbs-providers), and see dmesg"});
    }
  }
  if (memlock) {
    findings.push_back(*memlock);
  }
  if (adapters.empty()) {
    findings.push_back({Verdict::kFailure, "device", "", "no mlx5 adapter found",
                        "if 'lspci -d 15b3:' lists one, run 'modprobe mlx5_ib'; --device sim needs none"});
  } else if (report.usable_ports.empty()) {
    findings.push_back({Verdict::kFailure, "port", "", "no port is usable, for the reasons above"});
  }
  return report;
}

}  // namespace belfry::tool
