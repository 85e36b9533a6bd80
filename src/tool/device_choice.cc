#include "tool/device_choice.h"

#include <algorithm>
#include <array>

#include "sim/control.h"
#include "tool/adapters.h"
#include "tool/environment.h"
#include "tool/failure.h"
#include "tool/files.h"
#include "tool/process.h"
#include "tool/terminal.h"
#include "tool/words.h"

namespace belfry::tool {
namespace {

constexpr std::string_view kLoader = "libbelfry_loader.so";
constexpr std::string_view kSimulator = "libbelfry_sim.so";
constexpr const char* kPreloadSeparators = ": ";

// Takes the library out of LD_PRELOAD, whichever installation it is from, and says whether it was there.
bool remove_preload(std::string_view library) {
  std::vector<std::string> paths = split(variable("LD_PRELOAD"), kPreloadSeparators);
  const size_t removed = std::erase_if(paths, [&](auto& path) { return file_name(path) == library; });
  set_variable("LD_PRELOAD", join(paths, ":"));
  return removed > 0;
}

// Ours go last: sanitizers and allocators insist on being first.
void add_preload(std::string_view library) {
  const std::string path = installed_file(library);
  if (path.find_first_of(kPreloadSeparators) != std::string::npos) {
    throw Failure("cannot preload " + path + ": install Belfry in a folder whose path has no space or colon",
                  kCannotPrepare);
  }
  remove_preload(library);
  set_variable("LD_PRELOAD", join({variable("LD_PRELOAD"), path}, ":"));
}

// Sets the simulator's variables, and returns the first option that was given, if any.
std::string apply_simulator_options(const DeviceOptions& options) {
  struct Setting {
    const char* option;
    const char* variable;
    std::string value;
  };
  const std::array settings{
      Setting{"--fabric", "BELFRY_SIM_FABRIC", options.fabric},
      Setting{"--step", "BELFRY_SIM_STEP", options.step},
      Setting{"--link", "BELFRY_SIM_LINK", options.link},
      Setting{"--host", "BELFRY_SIM_HOST", options.host},
      Setting{"--fault", "BELFRY_SIM_FAULT", join(options.faults, ";")},
      Setting{"--chaos", "BELFRY_SIM_CHAOS", options.chaos},
      Setting{"--strict", "BELFRY_SIM_STRICT", options.strict ? "1" : ""},
  };
  std::string first;
  for (const Setting& setting : settings) {
    if (!setting.value.empty()) {
      set_variable(setting.variable, setting.value);
      first = first.empty() ? setting.option : first;
    }
  }
  return first;
}

// Inherited ones too: a mistake is better refused once here than by every process of a job.
void validate_simulator_settings() try {
  sim::validate_settings({.fabric = variable("BELFRY_SIM_FABRIC"),
                          .step = variable("BELFRY_SIM_STEP"),
                          .link = variable("BELFRY_SIM_LINK"),
                          .host = variable("BELFRY_SIM_HOST"),
                          .fault = variable("BELFRY_SIM_FAULT"),
                          .strict = variable("BELFRY_SIM_STRICT"),
                          .chaos = variable("BELFRY_SIM_CHAOS")});
} catch (const std::invalid_argument& error) {
  throw Failure(error.what(), kBadUsage);
}

}  // namespace

Device choose_device(const DeviceOptions& options) {
  const bool inside_simulator = remove_preload(kSimulator);
  if (inside_simulator && options.device == Device::kHardware) {
    restart();  // this process too sees the simulated sysfs in place of the real one
  }
  const std::string simulator_option = apply_simulator_options(options);
  add_preload(kLoader);

  Device device = options.device;
  if (device == Device::kAuto) {
    device = inside_simulator || find_adapters().empty() ? Device::kSimulator : Device::kHardware;
    if (device == Device::kSimulator && !inside_simulator) {
      note_once_per_host("no mlx5 adapter found: using the simulated one");
    }
  }
  if (device == Device::kSimulator) {
    validate_simulator_settings();
    add_preload(kSimulator);
  } else if (!simulator_option.empty()) {
    throw Failure(simulator_option + " is for the simulator, not for an adapter: add --device sim",
                  kCannotPrepare);
  }
  return device;
}

}  // namespace belfry::tool
