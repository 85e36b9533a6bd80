#include "diag/advice.h"

#include <fmt/core.h>

#include <array>

#include "diag/vendor.h"

namespace belfry::diag {
namespace {

constexpr std::string_view kCheckIommu =
    "the kernel log for IOMMU (DMAR, AMD-Vi) faults, which booting with iommu=pt often cures; for GPU "
    "memory, that PCIe ACS is off and the GPUDirect module is loaded";

std::string path_check(const Situation& situation) {
  const std::string roce = fmt::format(
      "that both ends use a routable GID of the same RoCE version ({}), and that their addresses answer a "
      "full-size ping",
      situation.gid_setting);
  const std::string ib = "that both ports are active, on one subnet and in one partition (ibstat, ibping)";
  if (!situation.link) {
    return fmt::format("on RoCE, {}; on InfiniBand, {}", roce, ib);
  }
  return *situation.link == Link::kRoce ? roce : ib;
}

std::string loss_check(const Situation& situation) {
  return fmt::format(
      "whether the peer still runs, and its log for an earlier error or an out-of-memory kill; "
      "then both ports for link flaps and error counters{}",
      situation.link == Link::kInfiniBand ? "" : ", and on RoCE the switches' PFC and ECN settings");
}

Advice silent_peer(const Situation& situation) {
  if (!situation.ever_worked) {
    return {
        Blame::kPeerOrNetwork, "the peer did not answer: it died, a link failed, or there is no path to it",
        fmt::format("{}. If it failed on first contact: {}", loss_check(situation), path_check(situation))};
  }
  if (*situation.ever_worked) {
    return {Blame::kPeerOrNetwork,
            "the peer stopped answering: it exited or closed the connection, a link went down, or packets "
            "are lost",
            loss_check(situation)};
  }
  return {Blame::kPeerOrNetwork,
          "the peer never answered: there is no working path to it, or it was already gone",
          "that the peer still runs; " + path_check(situation)};
}

Advice bad_local_buffer(const Cause& cause) {
  if (cause.vendor == kVendorUnreadableMemory || cause.vendor == kVendorReceivePageFault) {
    return {Blame::kLocal, "the adapter could not reach the memory behind a local buffer",
            std::string(kCheckIommu)};
  }
  return {
      Blame::kLocal,
      fmt::format("a {} buffer is not covered by its key: the key is wrong or deregistered, or the buffer "
                  "runs outside its region",
                  cause.origin == Origin::kReceiveCqe ? "receive" : "local"),
      "that the whole buffer is registered, on this device, and stays so until the operation completes"};
}

Advice from_event(unsigned type) {
  const EventInfo& event = event_info(type);
  const bool peer_did_it = event.name == "IBV_EVENT_QP_ACCESS_ERR" || event.name == "IBV_EVENT_QP_REQ_ERR";
  const Blame blame = peer_did_it ? Blame::kPeer : Blame::kLocal;
  return {event.check.empty() ? Blame::kNobody : blame, std::string(event.meaning), std::string(event.check)};
}

Advice from_syndrome(const Situation& situation) {
  const Cause& cause = situation.cause;
  const bool receive = cause.origin == Origin::kReceiveCqe;
  switch (cause.syndrome) {
    case Syndrome::kLocalLength:
      if (receive) {
        return {Blame::kRequestOrPeer, "the peer sent a message that is longer than the receive buffer",
                "that both ends use the same message and segment sizes"};
      }
      return {Blame::kLocal, "a message is too long for the port, or for the buffer that was to receive it",
              "the request's lengths against the MTU (datagrams), the 2 GiB limit and the receive buffers"};
    case Syndrome::kLocalQpOperation:
      return {Blame::kLocal, "the adapter found a WQE malformed, or not allowed on this QP",
              "for memory corruption, or threads that share a QP or worker without a lock; then the firmware "
              "and driver versions"};
    case Syndrome::kLocalProtection:
      return bad_local_buffer(cause);
    case Syndrome::kFlushed:
      return {Blame::kEarlierError, "the QP had already stopped, so this is a consequence and not the cause",
              "the first error or async event before this one, here and in the peer's log"};
    case Syndrome::kWindowBind:
      return {
          Blame::kLocal, "a request to set up or invalidate a memory key (UMR or window bind) failed",
          "that the key and its region still exist and allow it; for a kernel user, newer driver releases"};
    case Syndrome::kBadResponse:
      return {
          Blame::kPeerOrNetwork, "the peer's answer does not fit the request",
          "that both QPs are connected to each other and to no third; then the firmware of both adapters"};
    case Syndrome::kLocalAccess:
      return {Blame::kRequestOrPeer,
              "the peer wrote, with immediate data, to memory that this process does not grant",
              "the address and key that the peer was given, and that the region is still registered"};
    case Syndrome::kRemoteInvalidRequest:
      return {Blame::kRequestOrPeer,
              "the peer rejected the request: the path MTUs differ, the operation is not enabled there, the "
              "message is too long for its buffer, or an atomic is misaligned",
              "that both ends agree on the MTU, on message and segment sizes, and on the operations allowed"};
    case Syndrome::kRemoteAccess:
      return {
          Blame::kRequestOrPeer,
          "the peer's adapter refused the access: the remote key is wrong or stale, the range lies outside "
          "its region, or the peer has exited",
          "the remote address and length against what the peer registered; that the peer keeps the memory "
          "registered, and keeps running, until the operation completes"};
    case Syndrome::kRemoteOperation:
      return {Blame::kPeer,
              "the peer's adapter accepted the request but could not carry it out: a bad receive buffer, or "
              "memory that it cannot reach",
              fmt::format("on the peer, its log for a local error; {}", kCheckIommu)};
    case Syndrome::kRetriesExceeded:
      return silent_peer(situation);
    case Syndrome::kRnrRetriesExceeded:
      return {
          Blame::kPeer, "the peer is alive, but had no receive buffer posted for too long",
          "whether the peer is stuck or makes no progress; its receive queue length; the RNR retry count"};
    case Syndrome::kRemoteAborted:
      if (receive && is_routine_receive_error(cause.syndrome, cause.vendor)) {
        return {Blame::kNobody, "a partly received message was dropped, and its sender sends it again", ""};
      }
      return {Blame::kPeerOrNetwork,
              "the operation was abandoned part-way, because the peer's QP stopped or was reset",
              loss_check(situation)};
  }
  return {Blame::kUnknown, "unknown: no public source describes this syndrome",
          fmt::format("{}; give the raw CQE to the adapter's vendor", kCheckKernelLog)};
}

}  // namespace

std::string_view name(Blame blame) {
  constexpr std::array<std::string_view, 7> kNames{
      "this side", "the peer", "the request or the peer", "the peer or the network", "an earlier error",
      "nobody",    "unknown"};
  return kNames[static_cast<size_t>(blame)];
}

Advice advise(const Situation& situation) {
  const Cause& cause = situation.cause;
  if (cause.event && (cause.origin == Origin::kEvent || cause.syndrome == Syndrome::kFlushed)) {
    return from_event(*cause.event);
  }
  switch (cause.origin) {
    case Origin::kInvalidated:
      return {Blame::kNobody, "the application invalidated this endpoint", ""};
    case Origin::kPeerTimeout:
      return silent_peer(situation);
    default:
      return from_syndrome(situation);
  }
}

std::string vendor_text(Syndrome syndrome, unsigned vendor) {
  const auto info = vendor_info(syndrome, vendor);
  return info ? fmt::format("{:#x}: {} ({})", vendor, info->meaning, name(info->grade))
              : fmt::format("{:#x}: unknown", vendor);
}

}  // namespace belfry::diag
