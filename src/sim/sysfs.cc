#include "sim/sysfs.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/pci_regs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <sys/stat.h>

#include <cstring>

#include "mlx5/big_endian.h"
#include "sim/text.h"

namespace belfry::sim {
namespace {

// libibverbs checks that a device node has the number that sysfs gives, and ours are links to /dev/null.
constexpr std::string_view kNullDevice = "1:3";

class Folder {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {
    for (size_t slash = 0; slash != std::string::npos;) {
      slash = path_.find('/', slash + 1);
      mkdir(path_.substr(0, slash).c_str(), S_IRWXU);
    }
  }

  const std::string& path() const { return path_; }
  Folder operator/(std::string_view name) const { return Folder(child(name)); }

  void write_bytes(std::string_view name, std::string_view bytes) const {
    const std::string path = child(name);
    const File file(
        checked(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR), path));
    checked(::write(file.get(), bytes.data(), bytes.size()), path);
  }

  void write(std::string_view name, std::string_view line) const {
    write_bytes(name, fmt::format("{}\n", line));
  }

  void link(std::string_view name, const std::string& target) const {
    const std::string path = child(name);
    checked(symlink(target.c_str(), path.c_str()) == 0 || errno == EEXIST ? 0 : -1, path);
  }

 private:
  std::string child(std::string_view name) const { return fmt::format("{}/{}", path_, name); }

  std::string path_;
};

// As in "fe80:0000:...".
template <size_t kSize>
std::string in_groups(const std::array<uint8_t, kSize>& bytes) {
  std::string text;
  for (size_t index = 0; index < kSize; index += 2) {
    text += fmt::format("{}{:02x}{:02x}", index == 0 ? "" : ":", bytes[index], bytes[index + 1]);
  }
  return text;
}

void publish_port(const Folder& folder, const Host& host, const Port& port) {
  folder.write("link_layer", port.roce ? "Ethernet" : "InfiniBand");
  folder.write("state", port.state == IBV_PORT_ACTIVE ? "4: ACTIVE"
                        : port.state == IBV_PORT_INIT ? "2: INIT"
                                                      : "1: DOWN");
  folder.write("rate", "100 Gb/sec (4X EDR)");
  const Folder gids = folder / "gids";
  const Folder types = folder / "gid_attrs/types";
  const Folder pkeys = folder / "pkeys";
  for (unsigned index = 0; index < kGidTableSize; ++index) {
    const GidEntry& entry = port.gids[index];
    const std::string name = std::to_string(index);
    gids.write(name, in_groups(entry.gid));
    // For an empty entry the kernel fails the read, which libibverbs takes for v1.
    types.write(name, entry.type == GidType::kV2 ? "RoCE v2" : "IB/RoCE v1");
    if (port.roce && entry.type != GidType::kEmpty) {
      (folder / "gid_attrs/ndevs").write(name, "lo");
    }
  }
  for (unsigned index = 0; index < (port.roce ? 1 : kPkeyTableSize); ++index) {
    pkeys.write(std::to_string(index), fmt::format("{:#06x}", port.roce ? UINT16_MAX : host.pkeys[index]));
  }
}

std::string bridge_configuration(bool acs) {
  std::array<uint16_t, PCI_CFG_SPACE_EXP_SIZE / 2> words{};
  constexpr uint16_t kRedirects = PCI_ACS_SV | PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_UF;
  words[PCI_CLASS_DEVICE / 2] = 0x0604;  // a PCI bridge
  words[PCI_HEADER_TYPE / 2] = PCI_HEADER_TYPE_BRIDGE;
  words[PCI_CFG_SPACE_SIZE / 2] = PCI_EXT_CAP_ID_ACS;
  words[PCI_CFG_SPACE_SIZE / 2 + 1] = 1;  // its version, and no next capability
  words[(PCI_CFG_SPACE_SIZE + PCI_ACS_CAP) / 2] = kRedirects;
  words[(PCI_CFG_SPACE_SIZE + PCI_ACS_CTRL) / 2] = acs ? kRedirects : 0;
  return {reinterpret_cast<const char*>(words.data()), sizeof(words)};
}

Folder publish_pci_function(const Folder& sys, const Host& host, unsigned device) {
  const std::string address = fmt::format("00be:{:02x}:00.0", device + 1);
  const Folder bridge = sys / fmt::format("devices/pci00be:00/00be:00:{:02x}.0", device + 1);
  bridge.write_bytes("config", bridge_configuration(host.acs));
  Folder function = bridge / address;
  function.write("vendor", fmt::format("{:#06x}", kVendorId));
  function.write("device", fmt::format("{:#06x}", host.part));
  // The kernel would name its driver over netlink, whatever the part; here libmlx5 goes by this line.
  function.write("modalias", "pci:v000015B3d0000101Bsv000015B3sd00000001bc02sc07i00");
  function.write("numa_node", "-1");
  function.write("current_link_width", "16");
  function.write("current_link_speed", "16.0 GT/s PCIe");
  function.link("driver", (sys / "bus/pci/drivers/mlx5_core").path());
  if (host.iommu != Iommu::kOff) {
    const Folder group = sys / fmt::format("kernel/iommu_groups/{}", device);
    group.write("type", host.iommu == Iommu::kOn ? "DMA" : "identity");
    function.link("iommu_group", group.path());
  }
  (sys / "bus/pci/devices").link(address, function.path());
  return function;
}

void publish_device(const Folder& root, const Host& host, unsigned device) {
  const Folder sys = root / "sys";
  const Folder function = publish_pci_function(sys, host, device);
  const std::string name = fmt::format("mlx5_{}", device);
  const Folder adapter = function / "infiniband" / name;
  const auto guid = std::bit_cast<std::array<uint8_t, 8>>(mlx5::Be64(host.guid(host.port_index(device, 1))));
  adapter.write("node_type", "1: CA");
  adapter.write("node_guid", in_groups(guid));
  adapter.write("sys_image_guid", in_groups(guid));
  adapter.write("board_id", "BELFRY_SIM");
  adapter.write("hca_type", fmt::format("MT{}", host.part));
  adapter.link("device", function.path());
  for (unsigned number = 1; number <= host.ports_per_device; ++number) {
    publish_port(adapter / fmt::format("ports/{}", number), host,
                 host.ports[host.port_index(device, number)]);
  }
  (sys / "class/infiniband").link(name, adapter.path());

  const std::string node = fmt::format("uverbs{}", device);
  const Folder verbs = sys / "class/infiniband_verbs" / node;
  verbs.write("ibdev", name);
  verbs.write("dev", kNullDevice);
  verbs.write("abi_version", std::to_string(MLX5_IB_UVERBS_ABI_VERSION));
  verbs.link("device", function.path());
  if (host.node_error != ENOENT) {
    (root / "dev/infiniband").link(node, "/dev/null");
  }
}

}  // namespace

std::string publish_host(const Fabric& fabric, const Host& host, std::string_view description) {
  const Fabric::Gate gate = fabric.close_gate();
  const Folder root(fmt::format("{}/hosts/{:x}", fabric.folder(), hash_text(description)));
  if (access((root.path() + "/complete").c_str(), F_OK) != 0) {
    (root / "sys/class/infiniband_verbs").write("abi_version", std::to_string(IB_USER_VERBS_ABI_VERSION));
    for (unsigned device = 0; device < host.devices; ++device) {
      publish_device(root, host, device);
    }
    root.write("complete", "");
  }
  return root.path();
}

}  // namespace belfry::sim
