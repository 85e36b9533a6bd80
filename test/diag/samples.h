// Reports for the tests of src/diag and src/explain.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "diag/report.h"

namespace belfry::test {

inline mlx5::Cqe error_cqe(unsigned syndrome, uint8_t vendor, bool receive = false) {
  mlx5::Cqe cqe{};
  cqe.syndrome = static_cast<mlx5::Syndrome>(syndrome);
  cqe.vendor_syndrome = vendor;
  cqe.wqe_opcode_qpn = mlx5::Be32((receive ? 0 : 0x08000000) | 0x1a3);
  cqe.wqe_counter = mlx5::Be16(17);
  cqe.opcode_owner = receive ? 0xe0 : 0xd2;
  return cqe;
}

inline diag::Report sample_report(const mlx5::Cqe& cqe) {
  return {.cause = diag::Cause::of(cqe),
          .cqe = cqe,
          .transport = "rc_belfry",
          .device = "mlx5_0",
          .qpn = cqe.qpn(),
          .wqe = "RDMA_WRITE s-- [rva 0x1000 rkey 0x22] [va 0x2000 len 4096 lkey 0x33]",
          .earlier = {"wqe[13]: NOP ---", "wqe[14]: NOP ---", "wqe[15]: NOP ---",
                      "wqe[16]: SEND --- [inl len 8]"},
          .path = diag::Path{.remote_qpn = 0x1a4, .dlid = 4, .mtu = 4096},
          .peer = diag::Process{"node7", 4242, 3},
          .self = {"node2", 99, 0},
          .ever_worked = true,
          .flushed = 5,
          .retry = diag::RetrySettings{18, 7, 14, 6, "UCX_RC_TIMEOUT", "UCX_RC_RETRY_COUNT",
                                       "UCX_RC_RNR_TIMEOUT", "UCX_RC_RNR_RETRY_COUNT"}};
}

inline std::string joined(const std::vector<std::string>& lines, const std::string& prefix = "") {
  std::string text;
  for (const std::string& line : lines) {
    text.append(prefix).append(line).append("\n");
  }
  return text;
}

inline testing::AssertionResult holds(const std::string& text, const std::string& part) {
  return testing::AssertionResult(text.contains(part)) << "looked for \"" << part << "\" in:\n" << text;
}

}  // namespace belfry::test
