// Chooses between an adapter and the simulator, and preloads what the choice needs.
#pragma once

#include <string>
#include <vector>

namespace belfry::tool {

enum class Device { kAuto, kSimulator, kHardware };

// An empty setting is inherited from the environment.
struct DeviceOptions {
  Device device = Device::kAuto;
  std::string fabric;
  std::string step;
  std::string link;
  std::string host;
  std::vector<std::string> faults;
  std::string chaos;
  bool strict = false;
};

// Sets the environment for the programs that this process starts, and returns kSimulator or kHardware.
// It may restart this process, so call it before any output.
Device choose_device(const DeviceOptions& options);

}  // namespace belfry::tool
