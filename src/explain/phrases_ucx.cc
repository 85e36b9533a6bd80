// UCX's mlx5 lines, old and new, whose shape Belfry's reports share:
//
//   Remote access error on mlx5_0:1/IB (synd 0x13 vend 0x88 hw_synd 0/0)
//   RC QP 0x1a3 wqe[17]: RDMA_WRITE s-- [rva 0x1000 rkey 0x22] [rqpn 0x1a4 dlid=4 sl=0 port=1]
//   Error on mlx5_0:1 QP 0x1a3 wqe[17]: Remote access (synd 0x13 vend 0x88) opcode RDMA_WRITE
#include "diag/syndrome.h"
#include "explain/names.h"
#include "explain/phrases.h"

namespace belfry::explain {
namespace {

constexpr uint32_t kSharedQueue = UINT32_MAX;
constexpr std::string_view kAfterAddress = "]|rlid|dlid|rmac|sl|sgix|tc|flow|sgid";

bool read_headline(Cursor& cursor, Parts& parts, uint32_t syndrome) {
  cursor.take(" error");
  if (!cursor.take(" on ")) {
    return read_summary(cursor, parts, {.syndrome = syndrome});
  }
  if (!open_at_interface(cursor, parts, Format::kUcx)) {
    return false;
  }
  parts.part().named_syndrome = syndrome;
  return true;
}

bool read_other_headline(Cursor& cursor, Parts& parts, uint32_t) {
  return open_at_interface(cursor, parts, Format::kOther);
}

bool read_syndromes(Cursor& cursor, Parts& parts, uint32_t) {
  if (!cursor.sees("0x")) {
    return false;
  }
  const Number syndrome = cursor.number(UINT8_MAX, "vend");
  const bool has_vendor = cursor.take(" vend ");
  if (!syndrome || !(has_vendor || parts.peek().certain)) {
    return false;
  }
  if (parts.peek().record.syndrome) {
    parts.start(Role::kDetail, Format::kUcx);
  }
  Record& record = parts.record();
  record.format = Format::kUcx;
  record.syndrome = syndrome;
  if (has_vendor && cursor.sees("0x")) {
    record.vendor = cursor.number(UINT8_MAX, "hw|)");
  }
  if (cursor.take(" hw synd ")) {
    record.hw_syndrome_type = cursor.number(15, "/");
    if (cursor.take("/")) {
      record.hw_syndrome = cursor.number(UINT8_MAX, ")");
    }
  }
  return true;
}

void read_opcode(Cursor& cursor, Record& record) {
  cursor.take("opcode ");
  if (cursor.take_word("recv")) {
    record.receive = true;
    return;
  }
  record.opcode = cursor.take("unknown(") ? cursor.number(UINT8_MAX, ")") : take_opcode_name(cursor);
  if (record.opcode) {
    record.receive = false;
  }
}

bool read_old_opcode(Cursor& cursor, Parts& parts, uint32_t) {
  Record found;
  read_opcode(cursor, found);
  if (!found.receive) {
    return false;
  }
  parts.record().opcode = found.opcode;
  parts.record().receive = found.receive;
  return true;
}

bool read_qp_line(Cursor& cursor, Parts& parts, uint32_t type) {
  const Number qpn = cursor.sees("0x") ? cursor.number(mlx5::kQpnMask, "wqe|:") : Number();
  if (!qpn || !cursor.sees("wqe|:|$")) {
    return false;
  }
  Part& part = parts.start(Role::kFollowUp, Format::kUcx);
  part.record.qpn = qpn;
  if (cursor.take(" wqe[")) {
    part.record.wqe_index = cursor.number(UINT16_MAX, "]");
    // Belfry traces every WQE in this form, so at that level it takes a first line to make it an error.
    part.certain = cursor.take("] ") && !cursor.prefix().ends_with("DEBUG ");
    read_opcode(cursor, part.record);
  }
  if (type == kSharedQueue) {
    part.record.receive = true;
  } else {
    part.record.qp_type = static_cast<diag::QpType>(type);
  }
  return true;
}

bool read_old_opener(Cursor& cursor, Parts& parts, uint32_t) {
  Record place;
  if (!cursor.sees("qp 0x") && !read_device_port(cursor, place, "qp|/")) {
    return false;
  }
  place.qpn = cursor.take(" qp ") ? cursor.number(mlx5::kQpnMask, "wqe") : Number();
  if (!place.qpn || !cursor.take(" wqe[")) {
    return false;
  }
  place.wqe_index = cursor.number(UINT16_MAX, "]");
  Part& part = parts.start(Role::kOpener, Format::kUcx);
  part.certain = true;
  fill_gaps(part.record, std::move(place));
  return true;
}

template <Number Record::* kField>
bool read_path_number(Cursor& cursor, Parts& parts, uint32_t max) {
  const Number value = cursor.number(max, kAfterAddress);
  if (value) {
    parts.record().*kField = value;
  }
  return value.has_value();
}

bool read_port(Cursor& cursor, Parts& parts, uint32_t) {
  const Number port = cursor.number(UINT8_MAX, "src");
  if (!port || !cursor.take(" src path")) {
    return false;
  }
  parts.record().port = port;
  return true;
}

bool read_gid(Cursor& cursor, Parts& parts, uint32_t) {
  cursor.take("=");  // a gap would swallow the colons of "::ffff:"
  cursor.advance(cursor.peek() == ' ' ? 1 : 0);
  parts.record().remote_gid = cursor.address(kAfterAddress);
  return true;
}

}  // namespace

bool read_device_port(Cursor& cursor, Record& record, std::string_view follow) {
  Cursor next = cursor;
  std::string device = next.name(":");
  const Number port = !device.empty() && next.take(":") ? next.number(UINT8_MAX, follow) : Number();
  if (!port) {
    return false;
  }
  record.device = std::move(device);
  record.port = port;
  cursor = next;
  return true;
}

bool open_at_interface(Cursor& cursor, Parts& parts, Format format) {
  std::string device = cursor.name(":");
  const Number port = cursor.take(":") ? cursor.number(UINT8_MAX, "/|(") : Number();
  std::optional<diag::Link> link;
  if (cursor.take("/ib")) {
    link = diag::Link::kInfiniBand;
  } else if (cursor.take("/roce")) {
    link = diag::Link::kRoce;
  }
  // After words that are no known headline, only a syndrome shows that this is an error.
  if (!port || !((link && format != Format::kOther) || cursor.sees("(synd"))) {
    return false;
  }
  Part& part = parts.start(Role::kOpener, format == Format::kOther ? Format::kUcx : format);
  part.certain = part.needs_qp_line = true;
  part.record.device = std::move(device);
  part.record.port = port;
  part.record.link = link;
  return true;
}

std::vector<Phrase> ucx_phrases() {
  const auto type = [](diag::QpType qp_type) { return static_cast<uint32_t>(qp_type); };
  std::vector<Phrase> phrases{
      {"on ", read_other_headline},
      {"synd ", read_syndromes},
      {"rc qp ", read_qp_line, type(diag::QpType::kRc)},
      {"ud qp ", read_qp_line, type(diag::QpType::kUd)},
      {"dci qp ", read_qp_line, type(diag::QpType::kDci)},
      {"dct qp ", read_qp_line, type(diag::QpType::kDct)},
      {"srq qp ", read_qp_line, kSharedQueue},
      {"error on ", read_old_opener},
      {"opcode ", read_old_opcode},
      {"rqpn ", read_path_number<&Record::remote_qpn>, mlx5::kQpnMask},
      {"rlid ", read_path_number<&Record::remote_lid>, UINT16_MAX},
      {"dlid ", read_path_number<&Record::remote_lid>, UINT16_MAX},
      {"port=", read_port},
      {"dgid", read_gid},
  };
  for (const diag::SyndromeInfo& info : diag::kSyndromes) {
    // Older releases leave out the last word.
    std::string_view message = info.message;
    message.remove_suffix(message.ends_with(" error") ? std::string_view(" error").size() : 0);
    phrases.push_back({pattern_of(message), read_headline, static_cast<uint32_t>(info.syndrome)});
  }
  return phrases;
}

}  // namespace belfry::explain
