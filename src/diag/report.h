// Everything that is known of one failure, and its forms as text and JSON.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diag/cause.h"
#include "diag/evidence.h"
#include "diag/types.h"
#include "mlx5/cqe.h"

namespace belfry::diag {

struct GlobalPath {
  Gid dgid{};
  Gid sgid{};
  uint8_t sgid_index = 0;
  std::string_view sgid_type{};  // "RoCE v2"
  uint32_t flow_label = 0;
  uint8_t traffic_class = 0;
};

struct Path {
  uint32_t remote_qpn = 0;
  uint16_t dlid = 0;
  uint8_t sl = 0;
  uint8_t src_path_bits = 0;
  uint32_t mtu = 0;  // in bytes; 0 if unknown
  std::optional<GlobalPath> global{};
};

struct Report {
  Cause cause;
  std::optional<mlx5::Cqe> cqe{};

  std::string_view transport{};
  std::string_view device{};
  uint8_t port = 1;
  Link link = Link::kInfiniBand;
  QpType qp_type = QpType::kRc;
  uint32_t qpn = 0;                    // a CQE's own number comes first
  std::optional<uint8_t> qp_state{};   // enum ibv_qp_state, if a query worked
  std::string wqe{};                   // from wqe_text
  std::vector<std::string> earlier{};  // from wqe_lines, oldest first

  std::optional<Path> path{};
  std::optional<Process> peer{};
  Process self{};
  std::optional<bool> ever_worked{};
  uint64_t flushed = 0;  // other operations that failed with this one

  std::optional<RetrySettings> retry{};  // shown only for the errors that they explain
  std::optional<PeerTimeout> peer_timeout{};
  std::vector<std::string> evidence{};  // from buffer_evidence
};

inline constexpr size_t kMaxEarlierWqes = 3;
inline constexpr size_t kMaxReportLines = 15;

// At most kMaxReportLines, without line ends. `debug` adds the earlier WQEs, and for some errors the raw CQE.
std::vector<std::string> report_lines(const Report& report, bool debug);

// One line of ASCII without its line end, with the field names of `belfry explain --json`.
std::string report_json(const Report& report, double unix_time);

// The report's own evidence, and what its timer settings add.
std::vector<std::string> all_evidence(const Report& report);

// "Transport retry count exceeded (syndrome 0x15/0x81)"
std::string cause_text(const Cause& cause);

// One line for an event that needs no report: "IB Async event on mlx5_0: port error on port 1 (...)".
// `number` is that of the QP or port, for the events that are about one.
std::string event_line(std::string_view device, unsigned type, uint32_t number);

// "RTS", for an enum ibv_qp_state.
std::string_view qp_state_name(unsigned state);

}  // namespace belfry::diag
