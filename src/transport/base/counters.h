#pragma once

#include <cstdint>

#include "mlx5/wqe.h"

namespace belfry::transport {

// One interface's totals. The first five count WQEs.
struct Counters {
  uint64_t send = 0;
  uint64_t write = 0;
  uint64_t read = 0;
  uint64_t atomic = 0;
  uint64_t nop = 0;
  uint64_t control = 0;  // WQEs of the transport's own: credits, acknowledgements, probes
  uint64_t retransmits = 0;
  uint64_t send_cqes = 0;
  uint64_t send_errors = 0;
  uint64_t send_flushes = 0;
  uint64_t receive_errors = 0;
  uint64_t receive_flushes = 0;  // and the aborts that are routine
  uint64_t dropped = 0;          // datagrams that were duplicates, or for nobody
  uint64_t failed_endpoints = 0;
  uint64_t recoveries = 0;

  constexpr uint64_t& of(mlx5::Opcode opcode) {
    switch (opcode) {
      case mlx5::Opcode::kNop:
        return nop;
      case mlx5::Opcode::kSendImmediate:
        return send;
      case mlx5::Opcode::kWrite:
        return write;
      case mlx5::Opcode::kRead:
        return read;
      default:
        return atomic;
    }
  }

  uint64_t wqes() const { return send + write + read + atomic + nop + control + retransmits; }
};

}  // namespace belfry::transport
