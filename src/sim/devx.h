// Just enough of the DEVX interface, which passes firmware commands through, for stock UCX to learn of masked
// atomics and short address vectors. It creates no objects; having it, UCX also changes QP states through it.
#pragma once

#include "sim/adapter.h"
#include "sim/ioctl.h"

namespace belfry::sim {

void execute_devx(Adapter& adapter, Context& context, const Ioctl& call);

}  // namespace belfry::sim
