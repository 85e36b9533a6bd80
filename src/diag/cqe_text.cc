#include "diag/cqe_text.h"

#include <fmt/core.h>

#include <array>
#include <bit>

#include "diag/syndrome.h"
#include "diag/wqe_text.h"

namespace belfry::diag {
namespace {

using mlx5::CqeOpcode;

std::string position_text(const mlx5::Cqe& cqe) {
  return fmt::format("QP {:#x} wqe[{}]", cqe.qpn(), cqe.wqe_counter.get());
}

std::string receive_text(std::string_view kind, const mlx5::Cqe& cqe) {
  std::string text = fmt::format("CQE {} {} len {}", kind, position_text(cqe), cqe.byte_count.get());
  // Scattered payload lies over the sender's address.
  if ((cqe.opcode_owner & mlx5::kScatter32) == 0) {
    text += fmt::format(" [sqpn {:#x} slid {}]", cqe.flags_source_qpn.get() & mlx5::kQpnMask,
                        cqe.source_lid.get());
  }
  if (cqe.opcode() != CqeOpcode::kReceive) {
    text += fmt::format(" [imm {:#x}]", cqe.immediate.get());
  }
  if ((cqe.opcode_owner & (mlx5::kScatter32 | mlx5::kScatter64)) != 0) {
    text += " [data in CQE]";
  }
  return text;
}

std::string error_text(std::string_view kind, const mlx5::Cqe& cqe) {
  return fmt::format("CQE {} {} failed: {}, syndrome {:#x}/{:#x}", kind, position_text(cqe),
                     syndrome_info(cqe.syndrome).message, static_cast<unsigned>(cqe.syndrome),
                     cqe.vendor_syndrome);
}

}  // namespace

std::string cqe_text(const mlx5::Cqe& cqe) {
  switch (cqe.opcode()) {
    case CqeOpcode::kRequest:
      return fmt::format("CQE {} {} done", opcode_text(cqe.wqe_opcode()), position_text(cqe));
    case CqeOpcode::kReceive:
      return receive_text("RECV", cqe);
    case CqeOpcode::kReceiveImmediate:
      return receive_text("RECV_IMM", cqe);
    case CqeOpcode::kReceiveInvalidate:
      return receive_text("RECV_INV", cqe);
    case CqeOpcode::kReceiveWriteImmediate:
      return receive_text("RECV_WRITE_IMM", cqe);
    case CqeOpcode::kRequestError:
      return error_text(opcode_text(cqe.wqe_opcode()), cqe);
    case CqeOpcode::kReceiveError:
      return error_text("RECV", cqe);
    case CqeOpcode::kInvalid:
      return "CQE not written by the adapter";
  }
  return fmt::format("CQE of unknown kind {:#x}", static_cast<unsigned>(cqe.opcode()));
}

std::string syndrome_text(const mlx5::Cqe& cqe) {
  return fmt::format("synd {:#x} vend {:#x} hw_synd {}/{}", static_cast<unsigned>(cqe.syndrome),
                     cqe.vendor_syndrome, cqe.hw_syndrome_type >> 4, cqe.hw_syndrome);
}

std::string cqe_hex(const mlx5::Cqe& cqe) {
  std::string text;
  for (const mlx5::Be32 word : std::bit_cast<std::array<mlx5::Be32, 16>>(cqe)) {
    text += fmt::format("{}{:08x}", text.empty() ? "" : " ", word.get());
  }
  return text;
}

}  // namespace belfry::diag
