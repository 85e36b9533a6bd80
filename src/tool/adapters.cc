#include "tool/adapters.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "tool/files.h"

namespace belfry::tool {
namespace {

std::string resolved(const std::string& path) {
  std::array<char, PATH_MAX> result{};
  return realpath(path.c_str(), result.data()) ? result.data() : "";
}

// Sub-functions have the driver mlx5_core.sf.
bool has_mlx5_driver(const std::string& function) {
  std::array<char, PATH_MAX> driver{};
  return readlink((function + "/driver").c_str(), driver.data(), driver.size() - 1) > 0 &&
         file_name(driver.data()).starts_with("mlx5_core");
}

std::string device_file(const std::string& root, const std::string& name) {
  const std::string folder = root + "/sys/class/infiniband_verbs/";
  const std::vector<std::string> nodes = folder_entries(folder);
  const auto node =
      std::ranges::find(nodes, name, [&](auto& n) { return first_line(folder + n + "/ibdev"); });
  return node == nodes.end() ? "" : root + "/dev/infiniband/" + *node;
}

bool has_active_port(const std::string& device) {
  const std::string folder = device + "/ports/";
  return std::ranges::any_of(folder_entries(folder),
                             [&](auto& port) { return first_line(folder + port + "/state") == "4: ACTIVE"; });
}

Adapter examine(const std::string& root, const std::string& device) {
  Adapter adapter{std::string(file_name(device)), resolved(device + "/device"), {}, {}};
  const std::string file = device_file(root, adapter.name);
  if (file.empty()) {
    adapter.problem = "the kernel offers it to no program";
    adapter.fix = "run 'modprobe ib_uverbs'";
  } else if (access(file.c_str(), R_OK | W_OK) != 0) {
    const int error = errno;
    adapter.problem = file + ": " + std::strerror(error);
    adapter.fix = error == ENOENT ? "install rdma-core for its udev rules; give a container /dev/infiniband"
                                  : "let this user read and write it, as rdma-core's udev rules do";
  } else if (!has_active_port(device)) {
    adapter.problem = "no port is active";
    adapter.fix = "check the cable, and the subnet manager (InfiniBand) or 'ip link' (RoCE)";
  }
  return adapter;
}

}  // namespace

std::vector<Adapter> find_adapters(const std::string& root) {
  std::vector<Adapter> adapters;
  const std::string devices = root + "/sys/class/infiniband/";
  for (const std::string& name : folder_entries(devices)) {
    if (has_mlx5_driver(devices + name + "/device")) {
      adapters.push_back(examine(root, devices + name));
    }
  }
  if (!adapters.empty()) {
    return adapters;  // other functions may lack an RDMA device by design: bonded, or lent to a container
  }
  const std::string functions = root + "/sys/bus/pci/drivers/mlx5_core/";
  for (const std::string& name : folder_entries(functions)) {
    if (has_mlx5_driver(functions + name)) {
      adapters.push_back(
          {name, resolved(functions + name), "it has no RDMA device", "run 'modprobe mlx5_ib'"});
    }
  }
  return adapters;
}

}  // namespace belfry::tool
