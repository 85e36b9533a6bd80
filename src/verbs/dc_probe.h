#pragma once

#include "verbs/device.h"

namespace belfry::verbs {

// Whether DC is worth offering on this port. Firmware may have it turned off, and older bonded adapters take
// no DC target. UCP gives up on a whole worker if one offered interface does not open.
bool takes_dc(const Device& device, uint8_t port_number);

}  // namespace belfry::verbs
