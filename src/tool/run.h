// belfry run: makes Belfry visible to a command and its children.
#pragma once

#include <string>
#include <vector>

#include "tool/device_choice.h"

namespace belfry::tool {

struct RunOptions {
  DeviceOptions device;
  std::vector<std::string> command;
};

// Becomes the command, or throws.
[[noreturn]] int run(const RunOptions& options);

}  // namespace belfry::tool
