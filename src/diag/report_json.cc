#include <nlohmann/json.hpp>

#include "diag/advice.h"
#include "diag/cqe_text.h"
#include "diag/report.h"
#include "diag/text.h"

namespace belfry::diag {
namespace {

using Json = nlohmann::ordered_json;

void add_process(Json& json, const std::string& prefix, const Process& process) {
  if (!process.host.empty()) {
    json[prefix + "host"] = process.host;
  }
  if (process.pid != 0) {
    json[prefix + "pid"] = process.pid;
  }
  if (process.rank) {
    json[prefix + "rank"] = *process.rank;
  }
}

void add_cqe(Json& json, const mlx5::Cqe& cqe) {
  const bool receive = cqe.opcode() == mlx5::CqeOpcode::kReceiveError;
  json["syndrome"] = static_cast<unsigned>(cqe.syndrome);
  json["ibv_wc_status"] = syndrome_info(cqe.syndrome).wc_status;
  json["vendor_syndrome"] = cqe.vendor_syndrome;
  json["hw_syndrome"] = cqe.hw_syndrome;
  json["hw_syndrome_type"] = cqe.hw_syndrome_type >> 4;
  json["side"] = receive ? "responder" : "requester";
  json["wqe_index"] = cqe.wqe_counter.get();
  if (!receive) {
    json["opcode"] = static_cast<unsigned>(cqe.wqe_opcode());
  }
  json["cqe"] = cqe_hex(cqe);
}

void add_path(Json& json, const Path& path, Link link) {
  json["remote_qpn"] = path.remote_qpn;
  if (link == Link::kInfiniBand) {
    json["remote_lid"] = path.dlid;
  }
  json["sl"] = path.sl;
  if (path.mtu != 0) {
    json["mtu"] = path.mtu;
  }
  if (path.global) {
    json["remote_gid"] = gid_text(path.global->dgid);
    json["gid"] = gid_text(path.global->sgid);
    json["gid_index"] = path.global->sgid_index;
    json["gid_type"] = path.global->sgid_type;
    json["traffic_class"] = path.global->traffic_class;
  }
}

}  // namespace

std::string report_json(const Report& report, double unix_time) {
  Json json;
  json["time"] = unix_time;
  json["error"] = headline(report.cause);
  json["status"] = name(classify(report.cause).status);
  add_process(json, "", report.self);
  json["transport"] = report.transport;
  json["device"] = report.device;
  json["port"] = report.port;
  json["link"] = name(report.link);
  json["qp_type"] = name(report.qp_type);
  json["qpn"] = report.cqe ? report.cqe->qpn() : report.qpn;
  if (report.qp_state) {
    json["qp_state"] = qp_state_name(*report.qp_state);
  }
  if (report.cqe) {
    add_cqe(json, *report.cqe);
  }
  if (report.cause.event) {
    json["async_event"] = event_info(*report.cause.event).name;
  }
  if (!report.wqe.empty()) {
    json["wqe"] = report.wqe;
  }
  if (report.path) {
    add_path(json, *report.path, report.link);
  }
  if (report.peer) {
    add_process(json, "peer_", *report.peer);
  }
  if (report.ever_worked) {
    json["ever_worked"] = *report.ever_worked;
  }
  json["flushed"] = report.flushed;

  const Advice advice =
      advise({.cause = report.cause, .ever_worked = report.ever_worked, .link = report.link});
  json["at_fault"] = name(advice.blame);
  json["cause"] = advice.cause;
  json["evidence"] = all_evidence(report);
  json["check"] = advice.check;
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace belfry::diag
