#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "diag/advice.h"
#include "diag/cqe_text.h"
#include "diag/report.h"
#include "diag/text.h"
#include "diag/wqe_text.h"

namespace belfry::diag {
namespace {

constexpr size_t kMaxEvidenceLines = 2;

std::string event_text(unsigned type) {
  const EventInfo& event = event_info(type);
  return fmt::format("{}, {}", event.name, event.text);
}

std::string first_line(const Report& report) {
  std::string line = fmt::format("{} on {}:{}/{}", headline(report.cause), printable(report.device),
                                 report.port, name(report.link));
  if (report.cqe) {
    line += fmt::format(" ({})", syndrome_text(*report.cqe));
  } else if (report.cause.event) {
    line += fmt::format(" ({})", event_text(*report.cause.event));
  }
  return line;
}

std::string path_text(const Path& path, uint8_t port) {
  std::string text = fmt::format("[rqpn {:#x} dlid={} sl={} port={} src_path_bits={}", path.remote_qpn,
                                 path.dlid, path.sl, port, path.src_path_bits);
  if (const auto& global = path.global) {
    text += fmt::format(" dgid={} flow_label={:#x} sgid_index={} traffic_class={}", gid_text(global->dgid),
                        global->flow_label, global->sgid_index, global->traffic_class);
  }
  return text + "]";
}

std::string second_line(const Report& report) {
  const bool receive = report.cause.origin == Origin::kReceiveCqe;
  const std::string_view queue = receive && report.qp_type != QpType::kUd ? "SRQ" : name(report.qp_type);
  std::string line = report.cqe ? fmt::format("{} QP {:#x} wqe[{}]:", queue, report.cqe->qpn(),
                                              report.cqe->wqe_counter.get())
                                : fmt::format("{} QP {:#x}:", queue, report.qpn);
  if (!report.wqe.empty()) {
    line += " " + report.wqe;
  } else if (report.cqe) {
    line += " opcode " + (receive ? "RECV" : opcode_text(report.cqe->wqe_opcode()));
  }
  // A datagram's or a DC request's WQE holds the path itself.
  if (report.path && !report.wqe.contains("[rqpn ")) {
    line += " " + path_text(*report.path, report.port);
  }
  return line;
}

std::string connection_text(const Report& report) {
  std::vector<std::string> facts;
  if (report.ever_worked) {
    facts.emplace_back(*report.ever_worked ? "worked before" : "never worked");
  }
  if (!report.transport.empty()) {
    facts.push_back(fmt::format("over {}", report.transport));
  }
  if (report.path && report.path->mtu != 0) {
    facts.push_back(fmt::format("MTU {}", report.path->mtu));
  }
  if (report.path && report.path->global) {
    const GlobalPath& global = *report.path->global;
    facts.push_back(fmt::format("from GID {} (index {}{}{})", gid_text(global.sgid), global.sgid_index,
                                global.sgid_type.empty() ? "" : ", ", global.sgid_type));
  }
  if (report.qp_state) {
    facts.push_back(fmt::format("QP state {}", qp_state_name(*report.qp_state)));
  }
  if (report.flushed != 0) {
    facts.push_back(counted(report.flushed, "other operation") + " flushed");
  }
  return fmt::format("{}", fmt::join(facts, "; "));
}

}  // namespace

std::string_view qp_state_name(unsigned state) {
  constexpr std::array<std::string_view, 7> kNames{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return state < kNames.size() ? kNames[state] : "unknown";
}

std::vector<std::string> all_evidence(const Report& report) {
  std::vector<std::string> evidence = report.evidence;
  if (report.retry && report.cause.syndrome == Syndrome::kRetriesExceeded) {
    evidence.push_back(retry_evidence(*report.retry));
  }
  if (report.retry && report.cause.syndrome == Syndrome::kRnrRetriesExceeded) {
    evidence.push_back(rnr_evidence(*report.retry));
  }
  if (report.peer_timeout) {
    evidence.push_back(timeout_evidence(*report.peer_timeout));
  }
  return evidence;
}

std::vector<std::string> report_lines(const Report& report, bool debug) {
  std::vector<std::string> lines{first_line(report), second_line(report)};
  const auto add = [&lines](std::string_view label, std::string_view text) {
    if (!text.empty()) {
      lines.push_back(fmt::format("  {}: {}", label, text));
    }
  };
  const Cause& cause = report.cause;
  const Advice advice = advise({.cause = cause, .ever_worked = report.ever_worked, .link = report.link});

  add("peer", report.peer ? process_text(*report.peer) : "unknown");
  add("this process", process_text(report.self));
  add("connection", connection_text(report));
  if (report.cqe && cause.event) {
    add("after async event", event_text(*cause.event));
  }
  add("likely cause", advice.cause);
  const std::vector<std::string> evidence = all_evidence(report);
  for (size_t i = 0; i < std::min(evidence.size(), kMaxEvidenceLines); ++i) {
    const size_t unshown = i + 1 == kMaxEvidenceLines ? evidence.size() - kMaxEvidenceLines : 0;
    add("evidence", evidence[i] + (unshown == 0 ? "" : fmt::format("; and {} more", unshown)));
  }
  if (report.cqe) {
    add("vendor code", vendor_text(cause.syndrome, cause.vendor));
  }
  add("check", advice.check);

  if (debug) {
    for (const std::string& wqe :
         std::span(report.earlier).last(std::min(report.earlier.size(), kMaxEarlierWqes))) {
      add("before", wqe);
    }
  }
  const Dump dump = classify(cause).dump;
  if (report.cqe && (dump == Dump::kAlways || (dump == Dump::kAtDebug && debug))) {
    add("raw CQE", cqe_hex(*report.cqe));
  }
  return lines;
}

std::string cause_text(const Cause& cause) {
  std::string text(headline(cause));
  if (cause.has_cqe()) {
    text += fmt::format(" ({}syndrome {:#x}/{:#x})", cause.origin == Origin::kReceiveCqe ? "receive, " : "",
                        static_cast<unsigned>(cause.syndrome), cause.vendor);
  }
  if (cause.event) {
    text += fmt::format(" ({})", event_info(*cause.event).name);
  }
  return text;
}

std::string event_line(std::string_view device, unsigned type, uint32_t number) {
  const EventInfo& event = event_info(type);
  std::string subject;
  if (type >= kEvents.size()) {
    subject = fmt::format(" {}", type);
  } else if (event.subject == Subject::kQp) {
    subject = fmt::format(" on QPN {:#x}", number);
  } else if (event.subject == Subject::kPort) {
    subject = fmt::format(" on port {}", number);
  }
  return fmt::format("IB Async event on {}: {}{} ({})", printable(device), event.text, subject,
                     event.meaning);
}

}  // namespace belfry::diag
