// CQEs as text.
#pragma once

#include <string>

#include "mlx5/cqe.h"

namespace belfry::diag {

// Any CQE on one line, for tracing: "CQE RECV QP 0x1a3 wqe[4] len 16 [sqpn 0x1a4 slid 4]".
std::string cqe_text(const mlx5::Cqe& cqe);

// "synd 0x13 vend 0x88 hw_synd 0/0", of an error CQE.
std::string syndrome_text(const mlx5::Cqe& cqe);

// The sixteen words that libmlx5 and the kernel print, on one line so that other ranks cannot come between
// them. For error CQEs only: others may hold payload.
std::string cqe_hex(const mlx5::Cqe& cqe);

}  // namespace belfry::diag
