// The lines with which libmlx5 and the kernel announce a CQE, or a WQE that looks like one.
#include "explain/names.h"
#include "explain/phrases.h"

namespace belfry::explain {
namespace {

Part& open_dump(Parts& parts, Format format) {
  Part& part = parts.start(Role::kOpener, format);
  part.certain = part.verbs_status = part.has_dump = true;
  return part;
}

// "mlx5: HOST: got completion with error:"
bool read_libmlx5(Cursor& cursor, Parts& parts, uint32_t) {
  std::string host = cursor.sees("got completion") ? "" : cursor.name(":");
  if (!cursor.take(" got completion with error")) {
    return false;
  }
  Part& part = open_dump(parts, Format::kLibmlx5);
  part.needs_dump = true;
  part.record.host = std::move(host);
  return true;
}

// "mlx5_0:dump_cqe:276:" and "infiniband mlx5_0: dump_cqe:276:"
bool read_device(Cursor& cursor, Parts& parts, uint32_t in_pattern) {
  const std::string name = cursor.name(":");
  if (!cursor.sees(": dump cqe|: mlx5 poll one|: mlx5 handle error cqe")) {
    return false;
  }
  parts.start(Role::kLead, Format::kKernel).record.device = (in_pattern != 0 ? "mlx5_" : "") + name;
  return true;
}

bool read_dump_error(Cursor&, Parts& parts, uint32_t) {
  open_dump(parts, Format::kKernel).needs_dump = true;
  return true;
}

// "WC error: 6, Message: memory bind operation error"
bool read_wc_error(Cursor& cursor, Parts& parts, uint32_t) {
  const Number status = cursor.number(kMaxStatus, ",");
  if (!status || !cursor.sees(",")) {
    return false;
  }
  Part& part = open_dump(parts, Format::kKernel);
  part.needs_dump = true;
  part.record.wc_status = status;
  return true;
}

bool read_side(Cursor&, Parts& parts, uint32_t receive) {
  Part& part = parts.start(Role::kOpener, Format::kKernel);
  part.certain = true;
  part.record.receive = receive != 0;
  return true;
}

// "Error cqe on cqn 0x817, ci 0x8, qn 0x1dbb, opcode 0xd, syndrome 0x1, vendor syndrome 0x68"
bool read_ethernet(Cursor& cursor, Parts& parts, uint32_t) {
  Record& record = open_dump(parts, Format::kKernel).record;
  cursor.number(UINT32_MAX, ",");
  if (cursor.take(" ci ")) {
    cursor.number(UINT32_MAX, ",");
  }
  if (cursor.take(" qn ") || cursor.take(" sqn ")) {
    record.qpn = cursor.number(mlx5::kQpnMask, ",");
  }
  if (const Number opcode = cursor.take(" opcode ") ? cursor.number(15, ",") : Number()) {
    record.receive = static_cast<mlx5::CqeOpcode>(*opcode) == mlx5::CqeOpcode::kReceiveError;
  }
  return true;
}

bool read_wqe_dump(Cursor&, Parts& parts, uint32_t) {
  parts.start(Role::kWqeDump, Format::kKernel);
  return true;
}

}  // namespace

std::vector<Phrase> dump_phrases() {
  return {
      {"mlx5: ", read_libmlx5},
      {"mlx5_", read_device, 1},
      {"infiniband ", read_device, 0},
      {"dump error cqe", read_dump_error},
      {"wc error ", read_wc_error},
      {"requestor error cqe", read_side, 0},
      {"responder error cqe", read_side, 1},
      {"error cqe on cqn ", read_ethernet},
      {"wqe dump", read_wqe_dump},
  };
}

}  // namespace belfry::explain
