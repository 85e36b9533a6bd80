#include "diag/wqe_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "diag/text.h"

namespace belfry::diag {
namespace {

using mlx5::Opcode;

constexpr size_t kMaxPiecesShown = 14;  // all that a 256-byte WQE holds

std::string flags_text(uint8_t flags) {
  const unsigned fence = flags & mlx5::kFenceMask;
  std::string letters = {' ', (flags & mlx5::kSignalled) != 0 ? 's' : '-', fence != 0 ? 'f' : '-',
                         (flags & mlx5::kSolicited) != 0 ? 'e' : '-'};
  switch (fence) {
    case 0:
    case mlx5::kFence:
      return letters;
    case mlx5::kSmallFence:
      return letters + " [small fence]";
    case mlx5::kStrongOrdering:
      return letters + " [strong ordering]";
    default:
      return letters + fmt::format(" [fence mode {}]", fence / mlx5::kSmallFence);
  }
}

std::string immediate_text(const mlx5::ControlSegment& control) {
  switch (control.opcode()) {
    case Opcode::kSendImmediate:
    case Opcode::kWriteImmediate:
      return fmt::format(" [imm {:#x}]", control.immediate.get());
    case Opcode::kSendInvalidate:
      return fmt::format(" [invalidate rkey {:#x}]", control.immediate.get());
    default:
      return "";
  }
}

std::string destination_text(const Destination& destination, Link link) {
  std::string text = fmt::format(" [rqpn {:#x}", destination.qpn);
  if (link == Link::kInfiniBand) {
    text += fmt::format(" rlid {}", destination.lid);
  }
  if (const auto& route = destination.route) {
    if (link == Link::kRoce) {
      text += fmt::format(" rmac {:02x}", fmt::join(route->mac, ":"));
    }
    text += fmt::format(" sgix {} dgid {} tc {}", (route->grh_gid_flow.get() >> 20) & 0xff,
                        gid_text(route->gid), route->traffic_class);
  }
  return text + "]";
}

std::string operands_text(Opcode opcode, const AtomicOperands& atomic) {
  const auto value = static_cast<int64_t>(atomic.swap_or_add);
  const auto compare = static_cast<int64_t>(atomic.compare);
  switch (opcode) {
    case Opcode::kFetchAdd:
      return fmt::format(" [add {}]", value);
    case Opcode::kCompareSwap:
      return fmt::format(" [cmp {} swap {}]", compare, value);
    case Opcode::kMaskedFetchAdd:
      return fmt::format(" [{}bit add {}/{:#x}]", atomic.bits, value, atomic.swap_mask);
    default:
      return fmt::format(" [{} bit cmp {}/{:#x} swap {}/{:#x}]", atomic.bits, compare, atomic.compare_mask,
                         value, atomic.swap_mask);
  }
}

std::string gather_text(const Piece& piece) {
  return piece.is_inline
             ? fmt::format(" [inl len {}]", piece.length)
             : fmt::format(" [va {:#x} len {} lkey {:#x}]", piece.address, piece.length, piece.lkey);
}

std::string scatter_text(const Piece& piece) {
  return fmt::format(" [byte_count {} lkey {:#x} addr {:#x}]", piece.length, piece.lkey, piece.address);
}

std::string list_text(std::span<const Piece> pieces, std::string (*piece_text)(const Piece&)) {
  const size_t shown = std::min(pieces.size(), kMaxPiecesShown);
  std::string text;
  for (const Piece& piece : pieces.first(shown)) {
    text += piece_text(piece);
  }
  if (shown < pieces.size()) {
    uint64_t bytes = 0;
    for (const Piece& piece : pieces.subspan(shown)) {
      bytes += piece.length;
    }
    text += fmt::format(" [and {} more, of {}]", pieces.size() - shown, counted(bytes, "byte"));
  }
  return text;
}

std::string flaw_text(const SendWqe& wqe) {
  const std::string size = counted(wqe.control.segments(), "segment");
  switch (wqe.flaw) {
    case Flaw::kOpaqueOpcode:
      return fmt::format(" [{}, not decoded]", size);
    case Flaw::kBadOperandSize:
      return fmt::format(" [unknown operand size, opmod {:#x}]", wqe.control.opmod());
    case Flaw::kSizeTooSmall:
      return fmt::format(" [malformed: too short at {}]", size);
    case Flaw::kInlineOverrun:
      return fmt::format(" [malformed: the inline data overruns the WQE's {}]", size);
    case Flaw::kCutShort:
      return fmt::format(" [cut short: the WQE claims {}]", size);
    default:
      return "";
  }
}

}  // namespace

std::string opcode_text(Opcode opcode) {
  for (const OpcodeName& entry : kOpcodeNames) {
    if (entry.opcode == std::to_underlying(opcode)) {
      return std::string(entry.name);
    }
  }
  return fmt::format("UNKNOWN({:#x})", std::to_underlying(opcode));
}

std::string wqe_text(const SendWqe& wqe) {
  if (wqe.flaw == Flaw::kNoControlSegment) {
    return "[cut short: no control segment]";
  }
  std::string text = opcode_text(wqe.control.opcode()) + flags_text(wqe.control.flags);
  if (wqe.destination) {
    text += destination_text(*wqe.destination, wqe.link);
  }
  if (wqe.remote) {
    text += fmt::format(" [rva {:#x} rkey {:#x}]", wqe.remote->address, wqe.remote->rkey);
  }
  if (wqe.atomic) {
    text += operands_text(wqe.control.opcode(), *wqe.atomic);
  }
  return text + immediate_text(wqe.control) + list_text(wqe.pieces, gather_text) + flaw_text(wqe);
}

std::string wqe_text(const ReceiveWqe& wqe) {
  return (wqe.next ? fmt::format("RECV next_wqe {}", *wqe.next) : "RECV") +
         list_text(wqe.pieces, scatter_text);
}

std::vector<std::string> wqe_lines(const SendRing& ring, std::span<const uint16_t> indices) {
  std::vector<std::string> lines;
  for (const uint16_t index : indices) {
    lines.push_back(fmt::format("wqe[{}]: {}", index, wqe_text(decode_send_wqe(ring, index))));
  }
  return lines;
}

}  // namespace belfry::diag
