// The adapter's asynchronous events: how loud each is, and what it kills.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "diag/types.h"

namespace belfry::diag {

// The object that an event is about, which is also the valid member of ibv_async_event::element.
enum class Subject : uint8_t { kQp, kCq, kSrq, kWq, kPort, kDevice };

struct EventInfo {
  std::string_view name;
  std::string_view text;  // what ibv_event_type_str gives, and so what logs hold
  Subject subject;
  Level level;
  bool fatal;  // to its subject, and so to every endpoint that uses it
  std::string_view meaning;
  std::string_view check{};  // empty for a harmless event
};

inline constexpr std::string_view kCheckKernelLog =
    "the kernel log (dmesg) of this host for mlx5 firmware, PCIe or IOMMU errors";

// In the order of enum ibv_event_type.
inline constexpr auto kEvents = std::to_array<EventInfo>({
    {"IBV_EVENT_CQ_ERR", "CQ error", Subject::kCq, Level::kError, true,
     "a completion queue overflowed or could not be written, so completions were lost",
     "that the CQ has room for all the work of its queues, and is polled"},
    {"IBV_EVENT_QP_FATAL", "local work queue catastrophic error", Subject::kQp, Level::kError, true,
     "the adapter stopped a QP on an error that it could not report in a completion", kCheckKernelLog},
    {"IBV_EVENT_QP_REQ_ERR", "invalid request local work queue error", Subject::kQp, Level::kError, true,
     "the peer sent a request that this QP cannot accept, and the QP stopped",
     "the peer's log for syndrome 0x12; that both ends use one path MTU and enable the operation"},
    // Applications cause this one, and the peer that did gets the report.
    {"IBV_EVENT_QP_ACCESS_ERR", "local access violation work queue error", Subject::kQp, Level::kDiag, true,
     "the peer used a key, address or right that this process does not grant, and the QP stopped",
     "the peer's log for syndrome 0x13; whether this process released memory that the peer still used"},
    {"IBV_EVENT_COMM_EST", "communication established", Subject::kQp, Level::kDebug, false,
     "the first packet reached a QP that was not yet ready to send"},
    {"IBV_EVENT_SQ_DRAINED", "send queue drained", Subject::kQp, Level::kDebug, false,
     "a send queue that was asked to drain has done so"},
    {"IBV_EVENT_PATH_MIG", "path migrated", Subject::kQp, Level::kDiag, false,
     "a connection moved to its alternate path"},
    {"IBV_EVENT_PATH_MIG_ERR", "path migration request error", Subject::kQp, Level::kDiag, false,
     "a connection could not move to its alternate path", "that both ends loaded the same alternate path"},
    {"IBV_EVENT_DEVICE_FATAL", "local catastrophic error", Subject::kDevice, Level::kError, true,
     "the adapter failed, was reset or was removed, and all its queues are gone", kCheckKernelLog},
    {"IBV_EVENT_PORT_ACTIVE", "port active", Subject::kPort, Level::kDiag, false, "the link came up"},
    {"IBV_EVENT_PORT_ERR", "port error", Subject::kPort, Level::kDiag, false,
     "the link went down; connections time out unless it returns in time",
     "the cable, transceiver and switch port, and the port's link_downed counter"},
    {"IBV_EVENT_LID_CHANGE", "LID change", Subject::kPort, Level::kDiag, false,
     "the subnet manager gave the port another LID; peers that hold the old one will time out",
     "the subnet manager's log"},
    {"IBV_EVENT_PKEY_CHANGE", "P_Key change", Subject::kPort, Level::kDiag, false,
     "the port's partition table changed, which matters only if the entry in use did"},
    {"IBV_EVENT_SM_CHANGE", "SM change", Subject::kPort, Level::kDiag, false,
     "another subnet manager took over"},
    {"IBV_EVENT_SRQ_ERR", "SRQ catastrophic error", Subject::kSrq, Level::kError, true,
     "a shared receive queue failed, and every QP that uses it with it", kCheckKernelLog},
    {"IBV_EVENT_SRQ_LIMIT_REACHED", "SRQ limit reached", Subject::kSrq, Level::kDebug, false,
     "a shared receive queue fell below its low-water mark"},
    {"IBV_EVENT_QP_LAST_WQE_REACHED", "last WQE reached", Subject::kQp, Level::kDebug, false,
     "a stopped QP takes no more buffers from its shared receive queue"},
    {"IBV_EVENT_CLIENT_REREGISTER", "client reregistration", Subject::kPort, Level::kDiag, false,
     "the subnet manager asked its clients to register again, as it does after a restart"},
    {"IBV_EVENT_GID_CHANGE", "GID table change", Subject::kPort, Level::kDiag, false,
     "an address was added to or removed from the port, which matters only if it was the one in use"},
    {"IBV_EVENT_WQ_FATAL", "WQ fatal", Subject::kWq, Level::kError, true, "a receive work queue failed",
     kCheckKernelLog},
    {"IBV_EVENT_DEVICE_SPEED_CHANGE", "Device link speed change", Subject::kDevice, Level::kDiag, false,
     "the link now runs at another speed"},
});

inline constexpr EventInfo kUnknownEvent{"unknown",    "unknown event", Subject::kDevice,
                                         Level::kDiag, false,           "an event that Belfry does not know"};

// `type` is an enum ibv_event_type.
constexpr const EventInfo& event_info(unsigned type) {
  return type < kEvents.size() ? kEvents[type] : kUnknownEvent;
}

}  // namespace belfry::diag
