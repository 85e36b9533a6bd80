// Why an endpoint failed, in a few bytes: enough to give the status, and to tell failures of one kind.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "diag/event.h"
#include "diag/syndrome.h"
#include "mlx5/cqe.h"

namespace belfry::diag {

enum class Origin : uint8_t {
  kSendCqe,
  kReceiveCqe,
  kEvent,        // an asynchronous event, with no CQE
  kInvalidated,  // the application asked for it
  kPeerTimeout,  // a timer of the UD transport ran out
};

struct Cause {
  Origin origin = Origin::kSendCqe;
  Syndrome syndrome{};
  uint8_t vendor = 0;
  std::optional<uint8_t> event{};  // enum ibv_event_type: the cause itself, or what is behind the CQE

  static constexpr Cause of(const mlx5::Cqe& cqe, std::optional<uint8_t> event = std::nullopt) {
    const bool receive = cqe.opcode() == mlx5::CqeOpcode::kReceiveError;
    return {receive ? Origin::kReceiveCqe : Origin::kSendCqe, cqe.syndrome, cqe.vendor_syndrome, event};
  }
  static constexpr Cause of_event(uint8_t type) { return {.origin = Origin::kEvent, .event = type}; }

  constexpr bool has_cqe() const { return origin == Origin::kSendCqe || origin == Origin::kReceiveCqe; }

  friend constexpr bool operator==(const Cause&, const Cause&) = default;
};

constexpr Verdict classify(const Cause& cause) {
  switch (cause.origin) {
    case Origin::kInvalidated:
      return kFlush;
    case Origin::kPeerTimeout:
      return kTimedOut;
    case Origin::kEvent: {
      // The status for a stopped QP must not depend on whether it had anything to flush.
      const EventInfo& info = event_info(cause.event.value_or(UINT8_MAX));
      return {info.subject == Subject::kQp ? Status::kCanceled : Status::kIoError, info.level, Dump::kNever};
    }
    default:
      break;
  }
  Verdict verdict = syndrome_info(cause.syndrome).verdict;
  // A flush is quiet because the real error has its own report. After an event, this is that report.
  if (cause.syndrome == Syndrome::kFlushed && cause.event) {
    verdict.level = event_info(*cause.event).level;
  }
  return verdict;
}

// How a report's first line starts.
constexpr std::string_view headline(const Cause& cause) {
  switch (cause.origin) {
    case Origin::kInvalidated:
      return "Endpoint invalidated";
    case Origin::kPeerTimeout:
      return "Peer timeout";
    case Origin::kEvent:
      return "Fatal event";
    default:
      return syndrome_info(cause.syndrome).message;
  }
}

}  // namespace belfry::diag
