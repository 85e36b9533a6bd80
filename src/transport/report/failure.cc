#include "transport/report/failure.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>

#include "diag/report.h"
#include "diag/wqe_text.h"
#include "transport/base/interface.h"
#include "transport/memory/key_ledger.h"
#include "transport/memory/remote_key.h"
#include "transport/process.h"
#include "transport/report/append.h"
#include "transport/report/verdict.h"
#include "ucx/boundary.h"

extern "C" void ucs_log_flush();

namespace belfry::transport {
namespace {

using mlx5::Opcode;

diag::Path path_of(const verbs::Port& port, const PeerAddress& peer) {
  diag::Path path{.remote_qpn = peer.queue.qpn.get(),
                  .dlid = peer.device.lid.get(),
                  .sl = port.wishes.service_level,
                  .mtu = verbs::mtu_bytes(std::min(port.mtu, static_cast<ibv_mtu>(peer.device.mtu)))};
  if (port.is_global()) {
    path.global = {.dgid = peer.device.gid,
                   .sgid = port.source.entry.gid,
                   .sgid_index = static_cast<uint8_t>(port.source.entry.index),
                   .sgid_type = verbs::to_string(port.source.entry.type),
                   .traffic_class = port.traffic_class};
  }
  return path;
}

// WQEs have no back links, but each carries its own index.
std::vector<uint16_t> wqes_before(const mlx5::SendRing& ring, uint16_t index) {
  std::vector<uint16_t> found;
  for (uint16_t start = index - 1;
       found.size() < diag::kMaxEarlierWqes && static_cast<uint16_t>(index - start) <= kMaxWqeBlocks;
       --start) {
    const mlx5::ControlSegment control = ring.control_at(start);
    if (control.index() == start && control.qpn() == ring.qpn() && ring.index_after(start) == index) {
      found.insert(found.begin(), start);
      index = start;
    }
  }
  return found;
}

class Evidence {
 public:
  Evidence(const Interface& interface, const Failure& failure, diag::Report& report)
      : device_(interface.domain.device()), failure_(failure), lines_(report.evidence) {}

  void local(const std::vector<diag::Piece>& pieces, unsigned access) {
    for (const diag::Piece& piece : pieces) {
      if (!piece.is_inline) {
        add({piece.address, piece.length, piece.lkey, access}, from_ledger(piece.lkey));
      }
    }
  }

  void remote(const diag::SendWqe& wqe, bool peer_is_here) {
    const Opcode opcode = wqe.control.opcode();
    const unsigned access = opcode == Opcode::kWrite  ? diag::kRemoteWrite
                            : opcode == Opcode::kRead ? diag::kRemoteRead
                                                      : diag::kRemoteAtomic;
    const uint32_t key = wqe.remote->rkey;
    add({wqe.remote->address, wqe.length(), key, access},
        peer_is_here ? from_ledger(key) : remote_key_facts(key, wqe.remote->address));
  }

 private:
  std::optional<diag::KeyFacts> from_ledger(uint32_t key) const {
    return KeyLedger::instance().facts(device_, key, failure_.key_moment);
  }

  void add(const diag::BufferUse& use, const std::optional<diag::KeyFacts>& facts) {
    if (auto line = facts ? diag::buffer_evidence(use, *facts) : std::nullopt) {
      lines_.push_back(std::move(*line));
    }
  }

  const verbs::Device& device_;
  const Failure& failure_;
  std::vector<std::string>& lines_;
};

void describe_send(const Interface& interface, const Failure& failure, diag::Report& report) {
  const SendQueue& queue = *failure.queue;
  const diag::SendRing ring = readable_ring(queue, interface.port);
  const uint16_t index = failure.cqe->wqe_counter.get();
  const diag::SendWqe wqe = diag::decode_send_wqe(ring, index);
  report.wqe = diag::wqe_text(wqe);
  report.earlier = diag::wqe_lines(ring, wqes_before(queue.ring, index));
  if (ring.qp_type != diag::QpType::kUd) {
    report.flushed = queue.operations_from(queue.ring.index_after(index));
  }

  Evidence evidence(interface, failure, report);
  const mlx5::Syndrome syndrome = failure.cause.syndrome;
  if (syndrome == mlx5::Syndrome::kLocalProtection) {
    evidence.local(wqe.pieces, wqe.remote && wqe.control.opcode() != Opcode::kWrite ? diag::kLocalWrite : 0);
  } else if (syndrome == mlx5::Syndrome::kRemoteAccess && wqe.remote && failure.peer) {
    const PeerAddress& peer = failure.peer->address;
    evidence.remote(wqe, peer.queue.owner == interface.identity && peer.device == interface.device_address);
  }
}

diag::Report compose(const Interface& interface, const Failure& failure) {
  const verbs::Port& port = interface.port;
  const verbs::QpKind kind = interface.profile.kind;
  diag::Report report{.cause = failure.cause,
                      .cqe = failure.cqe,
                      .transport = interface.name(),
                      .device = port.device.name(),
                      .port = port.number,
                      .link = link_of(port),
                      .qp_type = failure.receive_wqe && kind == verbs::QpKind::kDcTarget ? diag::QpType::kDct
                                                                                         : sending_type(kind),
                      .self = interface.identity.process(),
                      .ever_worked = failure.ever_worked};
  if (failure.peer) {
    report.path = path_of(port, failure.peer->address);
    report.peer = failure.peer->address.queue.owner.process();
  }
  if (failure.queue != nullptr && failure.queue->qp) {
    report.qpn = failure.queue->ring.qpn();
    if (const auto state = failure.queue->qp->query()) {
      report.qp_state = state->qp_state;
      // The data path keeps no note of receives, but the QP does.
      if (kind == verbs::QpKind::kRc && state->rq_psn != 0) {
        report.ever_worked = true;
      }
    }
  }
  if (failure.receive_wqe) {
    const diag::ReceiveWqe wqe =
        diag::decode_receive_wqe(std::as_bytes(std::span(&*failure.receive_wqe, 1)), true);
    report.wqe = diag::wqe_text(wqe);
    Evidence(interface, failure, report).local(wqe.pieces, diag::kLocalWrite);
  } else if (failure.cqe) {
    describe_send(interface, failure, report);
  }
  interface.add_timer_settings(report);
  return report;
}

ucs_log_level_t level_of(const Interface& interface, const Failure& failure, bool accepted) {
  // FAILURE=fatal is for jobs that cannot outlive a connection, whatever broke it.
  const bool is_lost = failure.peer && failure.cause.origin != diag::Origin::kInvalidated;
  if (!accepted || (is_lost && interface.failure_level() == UCS_LOG_LEVEL_FATAL)) {
    return UCS_LOG_LEVEL_FATAL;
  }
  return log_level_of(diag::classify(failure.cause).level, interface.failure_level());
}

void publish(const Interface& interface, const Failure& failure, ucs_log_level_t level) {
  const bool is_fatal = level == UCS_LOG_LEVEL_FATAL;
  const diag::Process peer = failure.peer ? failure.peer->address.queue.owner.process() : diag::Process{};
  const bool prints =
      is_fatal || (ucx::logs(level) && Process::instance().admit_report(failure.cause, peer, level));
  const std::string& file = interface.domain.report_file();
  if (!prints && file.empty()) {
    return;
  }
  const diag::Report report = compose(interface, failure);
  if (!file.empty()) {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    append_line("UCX_BELFRY_REPORT_FILE", file, diag::report_json(report, now.count()));
  }
  if (!prints) {
    return;
  }
  const auto lines =
      diag::report_lines(report, interface.domain.shows(Topic::kSendError, UCS_LOG_LEVEL_DEBUG));
  if (is_fatal) {
    Process::instance().sign_off();
    ucx::fatal(lines);
  }
  ucx::log(level, lines);
}

}  // namespace

void report(const Interface& interface, const Failure& failure, bool accepted) noexcept {
  const ucs_log_level_t level = level_of(interface, failure, accepted);
  if (ucx::logs(level) || !interface.domain.report_file().empty()) {
    ucx::guarded("writing an error report", [&] { publish(interface, failure, level); });
  }
  if (level == UCS_LOG_LEVEL_FATAL) {
    std::abort();  // only if there was no memory for the report
  }
}

void freeze_if_wanted(const Interface& interface) noexcept {
  static std::atomic_flag has_frozen;
  if (interface.domain.freezes_on_error() && !has_frozen.test_and_set()) {
    ucx::guarded("freezing", [] {
      ucx::log(UCS_LOG_LEVEL_ERROR,
               fmt::format(
                   "frozen at the first error CQE: attach with 'gdb -p {0}', or resume with 'kill -CONT {0}'",
                   getpid()));
    });
    ucs_log_flush();
    std::raise(SIGSTOP);
  }
}

}  // namespace belfry::transport
