#include "fuzz/targets.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "diag/cqe_text.h"
#include "diag/report.h"
#include "diag/wqe_text.h"
#include "explain/diagnosis.h"
#include "explain/scan.h"
#include "explain/typed.h"
#include "sim/fault_spec.h"
#include "sim/host.h"
#include "transport/control/server.h"

namespace belfry::fuzz {
namespace {

using namespace std::string_literals;

// Whether the parser took the input. A refusal must give its reason.
template <typename Parse>
bool accepts(Parse parse) {
  try {
    parse();
    return true;
  } catch (const std::invalid_argument& error) {
    require(*error.what() != '\0', "a refusal has no reason");
    return false;
  }
}

std::string from_hex(std::string_view hex) {
  const auto bytes = explain::parse_hex(hex);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A CQE, and then the ring that it points into.
bool queues(std::string_view input) {
  mlx5::Cqe cqe{};
  if (input.size() < sizeof(cqe)) {
    return false;
  }
  std::memcpy(&cqe, input.data(), sizeof(cqe));
  const std::span<const char> memory = input.substr(sizeof(cqe));
  const diag::SendRing ring{.bytes = std::as_bytes(memory),
                            .qp_type = static_cast<diag::QpType>(cqe.signature & 3),
                            .link = static_cast<diag::Link>(cqe.signature >> 2 & 1)};
  const diag::SendWqe wqe = decode_send_wqe(ring, cqe.wqe_counter.get());
  diag::Report report{
      .cause = diag::Cause::of(cqe), .cqe = cqe, .wqe = wqe_text(wqe), .peer = diag::Process{input}};
  for (const diag::Piece& piece : wqe.pieces) {
    std::array<std::byte, 256> payload{};
    require(copy_inline(ring, piece, payload) <= piece.length, "more was copied than a piece holds");
    const diag::KeyFacts key{diag::KeyState::kLive, wqe.remote.value_or(diag::RemoteBuffer{}).address,
                             piece.lkey};
    report.evidence.push_back(
        buffer_evidence({piece.address, piece.length, 0, cqe.path_bits}, key).value_or(""));
  }
  constexpr size_t kUcxLogBuffer = 1024;
  const auto lines = report_lines(report, true);
  require(lines.size() <= diag::kMaxReportLines, "a report has too many lines");
  for (const std::string& line : lines) {
    require_one_line(line, kUcxLogBuffer + 100);
  }
  require_one_line(report_json(report, 0));
  require_one_line(diag::cqe_text(cqe), kUcxLogBuffer);
  require_one_line(wqe_text(diag::decode_receive_wqe(ring.bytes, true)), kUcxLogBuffer);
  return wqe.flaw == diag::Flaw::kNone;
}

bool log_text(std::string_view input) {
  const auto records = test::scan(input);
  const auto in_pieces = test::scan(input, 7);
  require(records.size() == in_pieces.size(), "the size of the reads changes the result");
  explain::Diagnosis diagnosis;
  for (const explain::Record& record : records) {
    const std::string json = test::json_of(record);
    require_one_line(json.substr(0, json.size() - 1));
    diagnosis.add(record);
  }
  for (const explain::Paragraph& paragraph : describe(diagnosis)) {
    require_one_line(paragraph.heading);
    std::ranges::for_each(paragraph.lines, [](const auto& line) { require_one_line(line); });
  }
  accepts([&] { explain::parse_cqe(input); });
  accepts([&] { explain::parse_status(input); });
  return !records.empty();
}

bool simulator_settings(std::string_view input) {
  const bool is_host = accepts([&] { sim::parse_host(input, "roce", "fuzz"); });
  return accepts([&] {
           for (const sim::FaultSpec& fault : sim::parse_faults(input)) {
             require(fault.probability >= 0 && fault.probability <= 1 && fault.scale >= 0,
                     "a factor is out of range");
             require(fault.at.count() >= 0 && fault.lasts.value_or(sim::Duration()).count() >= 0,
                     "a time is negative");
           }
         }) ||
         is_host;
}

control::ProcessStatus status_with(const std::string& text) {
  return {7, text, 3, "warn", {{"rc_belfry", "mlx5_0:1", 1, {{"send", 5}}, {{text, 9, "ok", 1, 0, "SEND"}}}}};
}

// The bytes as a request, as a name inside a status, and as a reply.
bool control_channel(std::string_view input) {
  const control::Handlers handlers{
      .status = [input](bool /*with_peers*/) { return status_with(std::string(input)); },
      .set_log_level = [](std::string_view) { return std::nullopt; }};
  const bool understood = answer(handlers, input).error.empty();
  require(control::parse_status(answer(handlers, control::kStatusRequest).status).has_value(),
          "a status is unreadable");
  const auto status = control::parse_status(input);
  require(!status || control::parse_status(status_json(*status)) == status, "a status changes on its way");
  return understood || status;
}

std::vector<std::string> queue_seeds() {
  const auto seed = [](std::string_view qp_type, const std::string& wqe) {
    return std::string(48, '\0') +
           from_hex("00000000 00008813 080001a3 0000" + std::string(qp_type) + "d2 " + wqe);
  };
  const std::string data = " 00000008 00000033 00000000 00002000";
  return {seed("00", "00000008 0001a303 00000008 00000000" + data + data),
          seed("00", "09000014 0001a305 00000028 00000000" + data + data + data + data),
          seed("05", "0000000a 0001a306 00000008 00000000 00000000 00000000 800001a4 00000007" + data + data +
                         " 80000010 00000000 00000000 00000000" + data)};
}

// NOLINTBEGIN(bugprone-suspicious-missing-comma): each seed is several lines
std::vector<std::string> log_seeds() {
  return {
      "[n:1:0] Remote access error on mlx5_0:1/IB (synd 0x13 vend 0x88 hw_synd 0/0)\n"
      "[n:1:0] RC QP 0x1 wqe[1]: SEND s-- [rqpn 0x2 dlid=4 port=1 src_path_bits=0 dgid=::1 sgid_index=0]\n"
      "  peer: b pid 2 rank 3\n  connection: never worked\n  evidence: x\n  raw CQE: 00000000\n",
      "Peer timeout: 9 more failures, 12 in all; by peer: 7 with b pid 4, 2 with 2 other peers\n",
      R"({"time":1,"error":"Peer timeout","syndrome":5,"evidence":["x"],"link":"IB","host":"h","at_fault":""})",
      "0: mlx5: n: got completion with error:\n0: 00000000 00000000 00000000 00000000\n"
      "0: 00000000 00008813 08000001 000000d2\nWQE DUMP\n",
      "> Jan 1 0:0:0 n kernel: infiniband m: dump_cqe:1: WC error: 6, Message\n"
      "> 00000030: 00 00 00 00 08 00 78 06 25 00 11 =\n> b9 00 0e dd d2\r\n",
      "Error cqe on cqn 0x1, ci 0x2, qn 0x3, opcode 0xd, syndrome 0x2, vendor syndrome 0x68\n",
      "n:1:2 [0] NET/IB : Got completion from peer ::1<1> with status=IBV_WC_RETRY_EXC_ERR(12) vendor err "
      "129 "
      "remoteGids::ffff:[192.0.2.1](x) hca mlx5_0\n",
      "from a to: b error polling LP CQ with status REMOTE ACCESS ERROR status number 10 vendor error 136\n",
      "\033[31msend completion[1] with error on qp 0x1: bad response error [wrid 0x1vendor_err 0x51]\n"s +
          '\0',
      "IB Async event on mlx5_0: port error on port 1\nError on QP 0x1 wqe[1]: x (synd 0x4 vend 0x1) opcode "
      "SEND",
  };
}
// NOLINTEND(bugprone-suspicious-missing-comma)

}  // namespace

void require(bool holds, const std::string& promise) {
  if (!holds) {
    throw std::domain_error(promise);
  }
}

void require_one_line(std::string_view text, size_t max_length) {
  require(text.size() <= max_length, "a line is too long: " + std::string(text));
  require(std::ranges::none_of(text, [](uint8_t c) { return c < ' ' || c == 0x7f; }),
          "a control character got out: " + std::string(text));
}

std::vector<Target> targets() {
  return {
      {"queues", queues, queue_seeds()},
      {"log", log_text, log_seeds()},
      {"faults",
       simulator_settings,
       {"syndrome=0x13,after=100,opcode=write,vendor=0x88",
        "loss=10%,qp=ud; partition=in,peer=b,at=2s,for=500ms",
        "timescale=0.01; event=qp_fatal,qpn=7,device=mlx5_0:1; command=reg_mr,errno=ENOMEM,count=all",
        "b,mtu=1024"}},
      {"control", control_channel, {"status", "summary", "log debug", status_json(status_with("app"))}},
      peer_target(),
  };
}

}  // namespace belfry::fuzz
