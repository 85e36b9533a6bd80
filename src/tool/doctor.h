// belfry doctor: says whether this host is ready, and how to fix what is not.
#pragma once

#include "tool/device_choice.h"

namespace belfry::tool {

struct DoctorOptions {
  DeviceOptions device;
  bool json = false;
};

int doctor(const DoctorOptions& options);

}  // namespace belfry::tool
