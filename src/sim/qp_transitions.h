#pragma once

#include <infiniband/verbs.h>

#include "sim/fault_spec.h"

namespace belfry::sim {

// Whether the kernel lets a QP go from one state to another with this attribute mask.
bool is_legal_transition(QpType type, ibv_qp_state from, ibv_qp_state to, uint32_t mask);

}  // namespace belfry::sim
