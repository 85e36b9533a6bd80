// Lines that programs print from a failed ibv_wc. They differ in all but the names of the fields:
//
//   NET/IB : Got completion from peer 192.0.2.1<4000> with status=12 opcode=0 len=0 vendor err 129 (Send)
//   from a to: b error polling LP CQ with status REMOTE ACCESS ERROR status number 10 ... vendor error 136
//   Failed status 4: wr_id 0 syndrom 0x51
//   send completion with error: local protection error [qpn 0x1a3 wrid 0x1 vendor_err 0x51]
#include "diag/syndrome.h"
#include "explain/names.h"
#include "explain/phrases.h"

namespace belfry::explain {
namespace {

constexpr std::string_view kAfterStatus = "(|)|,|:|opcode|for|vend";
constexpr std::string_view kAfterStatusOrEnd = "(|)|,|:|opcode|for|vend|$";
constexpr std::string_view kAfterVendor = "(|)|]|,|qp|req|local|hca|wr|$";

// "12", "remote access error", "IBV_WC_RETRY_EXC_ERR(12)", "REMOTE ACCESS ERROR status number 10".
bool read_status(Cursor& cursor, Parts& parts, uint32_t more_follows) {
  // The known formats all print more after the status, so there one that ends a line may have lost a digit.
  const bool may_end = more_follows == 0 && parts.peek().record.format == Format::kOther;
  const std::string_view follow = may_end ? kAfterStatusOrEnd : kAfterStatus;
  Number named = take_status_name(cursor);
  Number number;
  if (Cursor next = cursor;
      next.take(" status number ") || next.take("number ") || !named || next.take(" (")) {
    number = next.number(kMaxStatus, follow);
    if (number && !is_letter(next.peek()) && !(next.peek() == '.' && is_digit(next.position()[1]))) {
      cursor = next;
    } else {
      number.reset();
    }
  }
  if (Cursor next = cursor; number && !named && (next.take(" (") || next.take(" "))) {
    named = take_status_name(next) == number ? number : Number();
  }
  const uint32_t status = number.value_or(named.value_or(0));
  if (status == 0) {
    return false;
  }
  if (parts.peek().record.wc_status) {
    parts.start(Role::kDetail, Format::kOther);
  }
  parts.record().wc_status = status;
  // "fatal error" and "general error" are anybody's words.
  parts.part().verbs_status |=
      named && (number ? named == number : diag::syndrome_of_wc_status(status).has_value());
  return true;
}

bool read_failed_status(Cursor& cursor, Parts& parts, uint32_t) {
  read_status(cursor, parts, 1);
  return true;
}

bool read_constant(Cursor& cursor, Parts& parts, uint32_t) {
  Cursor next = cursor;
  const Number status = take_status_name(next);
  return status && next.take(" (") && next.number(kMaxStatus, ")") == status && read_status(cursor, parts, 0);
}

bool read_vendor(Cursor& cursor, Parts& parts, uint32_t base) {
  Cursor hex = cursor;
  const Number as_hex = hex.number(UINT8_MAX, kAfterVendor, 16);
  Cursor wide = cursor;
  // An mlx5 code is one byte, which keeps the next line's digits out of it. Other makers' codes are wider.
  Number vendor = cursor.number(UINT8_MAX, kAfterVendor, parts.peek().hex_vendor ? 16 : base);
  if (as_hex && (!vendor || is_letter(cursor.peek())) && hex.position() - wide.position() == 2 &&
      !is_alnum(hex.peek())) {
    vendor = as_hex;
    cursor = hex;
  } else if (!vendor) {
    vendor = cursor.number(UINT32_MAX, kAfterVendor, base);
  }
  if (vendor) {
    parts.record().vendor = vendor;
  }
  return vendor.has_value();
}

// In the kernel's lines this is the CQE's syndrome. perftest and old UCX mean the vendor code by it.
bool read_syndrome(Cursor& cursor, Parts& parts, uint32_t) {
  const bool is_perftest = !cursor.take("e");
  const bool is_option = cursor.peek() == '=';  // as in a command line with --fault
  cursor.skip_gap();
  const Number value = cursor.sees("0x") ? cursor.number(UINT8_MAX, ",|vend|$") : Number();
  if (!value) {
    return false;
  }
  if (cursor.sees(" vendor synd")) {
    parts.record().syndrome = value;
    parts.record().format = Format::kKernel;
  } else if (is_perftest) {
    parts.record().vendor = value;
    parts.record().format = Format::kPerftest;
  } else if (parts.peek().has_dump) {
    parts.record().syndrome = value;
  } else if (parts.peek().verbs_status || (!parts.peek().record.wc_status && !is_option)) {
    parts.record().vendor = value;
  }
  return true;
}

void skip_hex(Cursor& cursor) {
  while (is_hex(cursor.peek())) {
    cursor.advance();
  }
}

// Some releases of UCX print no space between the id and the next field, which then starts no word.
bool read_request_id(Cursor& cursor, Parts& parts, uint32_t) {
  parts.part().verbs_status = true;
  Cursor next = cursor;
  next.take("0x");
  skip_hex(next);
  if (next.cross_break()) {
    skip_hex(next);
  }
  if (next.take("vendor err ") && read_vendor(next, parts, 10)) {
    cursor = next;
  }
  return true;
}

bool read_qpn(Cursor& cursor, Parts& parts, uint32_t) {
  const Number qpn = cursor.number(mlx5::kQpnMask, "wr|,|)|local|hca|$");
  if (qpn) {
    parts.record().qpn = qpn;
  }
  return qpn.has_value();
}

// The opening words of UCX's verbs transports, perftest, old NCCL and libmlx5.
bool read_with_error(Cursor& cursor, Parts& parts, uint32_t) {
  if (cursor.take("[") && !(cursor.number(UINT32_MAX, "]") && cursor.take("]"))) {
    return false;
  }
  if (!cursor.take(" with error")) {
    return false;
  }
  if (cursor.take(" at client") || cursor.take(" at server")) {
    parts.start(Role::kOpener, Format::kPerftest).certain = true;
    return true;
  }
  const bool has_colon = cursor.sees(":");
  Part& part = parts.start(Role::kOpener, Format::kOther);
  part.verbs_status = true;
  const bool has_place = cursor.sees("on ");
  if (cursor.take(" on qp ")) {
    part.record.qpn = cursor.number(mlx5::kQpnMask, ":");
  } else if (cursor.take(" on ")) {
    part.record.device = cursor.name("/|:");
    if (cursor.take("/0x")) {
      cursor.name(":");
    }
  }
  Cursor next = cursor;
  next.skip_gap();
  const bool is_named = is_letter(next.peek());
  // After a colon, the next line may be a row of a dump.
  const bool is_number = !has_place && (!has_colon || next.breaks() == cursor.breaks());
  if ((is_named || is_number) && read_status(next, parts, 0)) {
    cursor = next;
    part.record.format = is_named ? Format::kUcxVerbs : Format::kOther;
  } else {
    part.has_dump = has_colon;
  }
  return true;
}

bool read_bad_completion(Cursor&, Parts& parts, uint32_t is_krping) {
  Part& part = parts.start(Role::kOpener, is_krping != 0 ? Format::kKernel : Format::kOther);
  part.verbs_status = true;
  part.hex_vendor = is_krping != 0;
  return true;
}

bool read_nccl_lead(Cursor& cursor, Parts& parts, uint32_t) {
  Record& record = parts.start(Role::kLead, Format::kNccl).record;
  cursor.take("p");
  cursor.skip_gap();
  read_device_port(cursor, record, "got|async");
  return true;
}

bool read_nccl_opener(Cursor& cursor, Parts& parts, uint32_t) {
  Part& part = parts.start(Role::kOpener, Format::kNccl);
  part.certain = part.verbs_status = true;
  cursor.advance(cursor.peek() == ' ' ? 1 : 0);
  Cursor next = cursor;
  part.record.peer_address = next.address("<|%|with");
  if (!part.record.peer_address.empty()) {
    cursor = next;
  } else if (std::string host = next.name("<"); next.sees("<")) {
    part.record.peer_host = std::move(host);
    cursor = next;
  }
  return true;
}

// "remoteGid ::ffff:192.0.2.1", and "remoteGids::ffff:192.0.2.1" from the releases that lost the space.
bool read_nccl_gid(Cursor& cursor, Parts& parts, uint32_t) {
  cursor.take("s");
  cursor.advance(cursor.peek() == ' ' ? 1 : 0);
  parts.record().remote_gid = cursor.address("hca|$");
  parts.record().link = diag::Link::kRoce;  // NCCL prints GIDs for no other link
  return true;
}

bool read_nccl_device(Cursor& cursor, Parts& parts, uint32_t) {
  if (cursor.peek() != ' ' && cursor.peek() != '\n') {
    return false;
  }
  cursor.skip_gap();
  // This is the last field. A name that ends in its number is whole, unless the next line has more digits.
  const char* end = cursor.position();
  while (is_name(*end)) {
    ++end;
  }
  const std::string_view head(cursor.position(), end);
  Cursor next = cursor;
  const std::string joined = next.name("$");
  const bool numbered = head.size() > 4 && is_digit(head.back());
  const bool more_digits = joined.find_first_not_of("0123456789", head.size()) == std::string::npos;
  parts.record().device = numbered && !more_digits ? head.substr(0, joined.size()) : joined;
  return true;
}

bool read_openib_hosts(Cursor& cursor, Parts& parts, uint32_t) {
  std::string host = cursor.name("to:");
  if (!cursor.take(" to: ")) {
    return false;
  }
  std::string peer = cursor.name("error polling");
  if (!cursor.sees("error polling")) {
    return false;
  }
  Record& record = parts.start(Role::kLead, Format::kOpenib).record;
  record.host = std::move(host);
  record.peer_host = peer == "unknown" ? "" : std::move(peer);
  return true;
}

bool read_openib_opener(Cursor& cursor, Parts& parts, uint32_t) {
  if (!cursor.take("lp cq") && !cursor.take("hp cq")) {
    return false;
  }
  Part& part = parts.start(Role::kOpener, Format::kOpenib);
  part.verbs_status = true;
  part.certain = cursor.sees("with status");
  return true;
}

}  // namespace

std::vector<Phrase> completion_phrases() {
  return {
      {"completion from peer", read_nccl_opener},
      {"completion failed with wr id", read_bad_completion, 1},
      {"completion", read_with_error},
      {"bad completion", read_bad_completion, 0},
      {"net/ib", read_nccl_lead},
      {"from ", read_openib_hosts},
      {"error polling ", read_openib_opener},
      {"status ", read_status},
      {"failed status ", read_failed_status},
      {"with error ", read_status},
      {"prov err ", read_status},
      {"ibv wc ", read_constant},
      {"vendor error ", read_vendor, 10},
      {"vendor err ", read_vendor, 10},
      {"vendor syndrome ", read_vendor, 10},
      {"vender err ", read_vendor, 16},
      {"vend err ", read_vendor, 16},
      {"syndrom", read_syndrome},
      {"wr id ", read_request_id},
      {"wrid ", read_request_id},
      {"qpn ", read_qpn},
      {"qp num ", read_qpn},
      {"remotegid", read_nccl_gid},
      {"hca", read_nccl_device},
  };
}

}  // namespace belfry::explain
