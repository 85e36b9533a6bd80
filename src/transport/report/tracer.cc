#include "transport/report/tracer.h"

#include <fmt/core.h>

#include <vector>

#include "diag/cqe_text.h"
#include "diag/report.h"
#include "diag/wqe_text.h"
#include "transport/base/header.h"
#include "transport/base/interface.h"
#include "ucx/boundary.h"

namespace belfry::transport {
namespace {

template <typename Compose>
void trace(const Interface& interface, Topic topic, ucs_log_level_t level, Compose compose) noexcept {
  if (interface.domain.shows(topic, level)) {
    ucx::guarded("tracing", [&] { ucx::log(level, compose()); });
  }
}

std::vector<std::byte> gather(const diag::SendRing& ring, const diag::SendWqe& wqe) {
  std::vector<std::byte> bytes(wqe.length());
  std::byte* to = bytes.data();
  for (const diag::Piece& piece : wqe.pieces) {
    if (piece.is_inline) {
      diag::copy_inline(ring, piece, {to, piece.length});
    } else {
      std::memcpy(to, reinterpret_cast<const void*>(piece.address), piece.length);
    }
    to += piece.length;
  }
  return bytes;
}

}  // namespace

bool Tracer::is_wanted() const {
  const Domain& domain = interface_.domain;
  return domain.shows(Topic::kSend, UCS_LOG_LEVEL_TRACE) ||
         domain.shows(Topic::kCqe, UCS_LOG_LEVEL_TRACE_DATA) ||
         domain.shows(Topic::kCq, UCS_LOG_LEVEL_TRACE_POLL);
}

void Tracer::qp(const verbs::QueuePair& qp, const char* what) const noexcept {
  trace(interface_, Topic::kQp, UCS_LOG_LEVEL_TRACE, [&] {
    std::string line =
        fmt::format("{} QP {:#x} on {} {}", interface_.name(), qp.number(), interface_.port.name, what);
    if (const auto state = qp.query()) {
      line += fmt::format(
          ": state {} path_mtu {} pkey_index {} dest_qp_num {:#x} dlid {} sl {} timeout {} retry_cnt {} "
          "min_rnr_timer {} rnr_retry {} max_rd_atomic {} sq_psn {} rq_psn {}",
          diag::qp_state_name(state->qp_state), verbs::mtu_bytes(state->path_mtu), state->pkey_index,
          state->dest_qp_num, state->ah_attr.dlid, state->ah_attr.sl, state->timeout, state->retry_cnt,
          state->min_rnr_timer, state->rnr_retry, state->max_rd_atomic, state->sq_psn, state->rq_psn);
    }
    return line;
  });
}

// With UCP's own words for it, if it has given us its decoder.
std::string Tracer::message_text(uct_am_trace_type_t direction, uint32_t word,
                                 std::span<const std::byte> bytes) const {
  const uint8_t id = word & header::kIdMask;
  const bool has_psn = interface_.profile.kind == verbs::QpKind::kUd;
  const std::string psn = has_psn ? fmt::format(" psn {}", word >> header::kPsnShift) : "";
  if ((word & (header::kControl | header::kFragment)) != 0) {
    return fmt::format("{} control {:#x}", psn, word & 0xffff);
  }
  std::array<char, 256> decoded{};
  if (interface_.am_tracer != nullptr) {
    interface_.am_tracer(interface_.am_tracer_arg, direction, id, bytes.data(), bytes.size(), decoded.data(),
                         decoded.size() - 1);
  }
  return fmt::format("{} am {} {}", psn, id, decoded.data());
}

void Tracer::wqe(const SendQueue& queue, uint16_t index) const noexcept {
  trace(interface_, Topic::kSend, UCS_LOG_LEVEL_TRACE_DATA, [&] {
    const diag::SendRing ring = readable_ring(queue, interface_.port);
    const diag::SendWqe wqe = diag::decode_send_wqe(ring, index);
    std::string line = fmt::format("{} QP {:#x} wqe[{}]: {}", name(ring.qp_type), queue.ring.qpn(), index,
                                   diag::wqe_text(wqe));
    if (wqe.control.opcode() == mlx5::Opcode::kSendImmediate) {
      // A bad address must give the adapter's error, and not a crash here, so only UCP's buffers are read.
      const std::vector<std::byte> bytes =
          interface_.am_tracer != nullptr ? gather(ring, wqe) : std::vector<std::byte>();
      const size_t skipped = std::min(bytes.size(), interface_.profile.wire_prefix);
      line += message_text(UCT_AM_TRACE_TYPE_SEND, wqe.control.immediate.get(),
                           std::span(bytes).subspan(skipped));
    }
    return line;
  });
}

void Tracer::doorbell(const SendQueue& queue, bool with_copy) const noexcept {
  trace(interface_, Topic::kSend, UCS_LOG_LEVEL_TRACE, [&] {
    return fmt::format("doorbell QP {:#x} up to block {}{}", queue.ring.qpn(), queue.ring.producer(),
                       with_copy ? " with BlueFlame" : "");
  });
}

void Tracer::cqe(const mlx5::Cqe& cqe) const noexcept {
  trace(interface_, Topic::kCqe, UCS_LOG_LEVEL_TRACE_DATA, [&] {
    std::string line = diag::cqe_text(cqe);
    if (cqe.opcode() == mlx5::CqeOpcode::kReceiveImmediate) {
      const std::span bytes(interface_.rx.data_of(cqe), cqe.byte_count.get());
      line += message_text(UCT_AM_TRACE_TYPE_RECV, cqe.immediate.get(),
                           bytes.subspan(std::min(bytes.size(), interface_.profile.receive_prefix)));
    }
    return line;
  });
}

void Tracer::empty_poll() const noexcept {
  trace(interface_, Topic::kCq, UCS_LOG_LEVEL_TRACE_POLL,
        [&] { return fmt::format("empty poll of {} on {}", interface_.name(), interface_.port.name); });
}

void Tracer::armed() const noexcept {
  trace(interface_, Topic::kCq, UCS_LOG_LEVEL_TRACE,
        [&] { return fmt::format("armed the CQ of {} on {}", interface_.name(), interface_.port.name); });
}

}  // namespace belfry::transport
