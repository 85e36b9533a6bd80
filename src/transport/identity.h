// Who a process is, in the few bytes that an address has for it.
#pragma once

#include <array>
#include <cstdint>

#include "diag/types.h"
#include "mlx5/big_endian.h"

namespace belfry::transport {

struct Identity {
  static constexpr uint32_t kNoRank = UINT32_MAX;

  mlx5::Be32 pid;
  mlx5::Be32 rank;
  std::array<char, 24> host;  // not terminated when it is full

  static Identity of_this_process();

  // It points into this object.
  diag::Process process() const;

  bool operator==(const Identity&) const = default;
};

// Whether an MPI launcher started this process.
bool is_mpi_rank();

}  // namespace belfry::transport
