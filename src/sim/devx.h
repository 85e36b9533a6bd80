// Just enough of the DEVX interface, which passes firmware commands through, for stock UCX to learn of masked
// atomics and short address vectors. It creates no objects; having it, UCX also changes QP states through it.
#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include "sim/adapter.h"

namespace belfry::sim {

void execute_devx(Adapter& adapter, Context& context, ib_uverbs_ioctl_hdr& request);

}  // namespace belfry::sim
