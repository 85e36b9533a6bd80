// The part of /sys and /dev that describes the simulated devices, as real files in the fabric's folder.
#pragma once

#include <string>
#include <string_view>

#include "sim/fabric.h"
#include "sim/host.h"

namespace belfry::sim {

inline constexpr std::string_view kDeviceNodePrefix = "/dev/infiniband/uverbs";

// Cheap, and allocates nothing: every path that a program opens passes here.
inline bool is_simulated_path(std::string_view path) {
  return path.starts_with("/sys/class/infiniband") || path.starts_with("/dev/infiniband") ||
         path.starts_with("/sys/bus/pci/devices/00be:");
}

// Returns the folder that stands for "/". Processes with the same `description` share it.
std::string publish_host(const Fabric& fabric, const Host& host, std::string_view description);

}  // namespace belfry::sim
