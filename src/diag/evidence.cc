#include "diag/evidence.h"

#include <fmt/core.h>

#include "diag/text.h"
#include "mlx5/timers.h"

namespace belfry::diag {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr unsigned kRemoteRights = kRemoteWrite | kRemoteRead | kRemoteAtomic;
constexpr uint8_t kRnrRetryForever = 7;

// Works on offsets, because an address plus a length can wrap.
std::optional<std::string> bounds_fault(const BufferUse& use, const KeyFacts& key) {
  if (use.address < key.address) {
    return fmt::format("the buffer starts {} before its region", counted(key.address - use.address, "byte"));
  }
  const uint64_t offset = use.address - key.address;
  if (offset > key.length) {
    return fmt::format("the buffer starts {} past its region", counted(offset - key.length, "byte"));
  }
  if (use.length > key.length - offset) {
    return fmt::format("the buffer ends {} past its region",
                       counted(use.length - (key.length - offset), "byte"));
  }
  return std::nullopt;
}

std::string_view right_name(unsigned rights) {
  if ((rights & kRemoteAtomic) != 0) {
    return "remote atomics";
  }
  if ((rights & kRemoteWrite) != 0) {
    return "remote writes";
  }
  return (rights & kRemoteRead) != 0 ? "remote reads" : "local writes";
}

std::optional<std::string> fault(const BufferUse& use, const KeyFacts& key) {
  if (key.state == KeyState::kDeregistered) {
    return "this key was deregistered";
  }
  if (key.state == KeyState::kNeverRegistered) {
    return "this key was never registered here";
  }
  const std::string region = fmt::format("(va {:#x} len {})", key.address, key.length);
  if (const auto bounds = bounds_fault(use, key)) {
    return fmt::format("{} {}", *bounds, region);
  }
  if (const unsigned missing = use.access & ~key.access; missing != 0) {
    return fmt::format("the region {} does not allow {}", region, right_name(missing));
  }
  if ((use.access & kRemoteAtomic) != 0 && use.length != 0 && use.address % use.length != 0) {
    return fmt::format("the atomic's address is not a multiple of {}", use.length);
  }
  if (key.state == KeyState::kPackedByPeer) {
    return fmt::format(
        "the buffer lies inside the region that the peer packed {}, so the peer may have "
        "deregistered it or exited",
        region);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> buffer_evidence(const BufferUse& use, const KeyFacts& key) {
  const auto found = fault(use, key);
  if (!found) {
    return std::nullopt;
  }
  return fmt::format("{} {:#x}: {}", (use.access & kRemoteRights) != 0 ? "rkey" : "lkey", use.key, *found);
}

std::string retry_evidence(const RetrySettings& settings) {
  if (settings.timeout == 0) {
    return fmt::format("the acknowledgement timeout is off ({})", settings.timeout_setting);
  }
  const Seconds timeout(mlx5::timeout_seconds(settings.timeout));
  return fmt::format("the adapter gives up after about {}: a timeout of {} ({}) and a retry count of {} ({})",
                     duration_text(timeout * (settings.retry_count + 1)), duration_text(timeout),
                     settings.timeout_setting, settings.retry_count, settings.retry_count_setting);
}

std::string rnr_evidence(const RetrySettings& settings) {
  const Seconds delay(mlx5::rnr_timer_seconds(settings.rnr_timer));
  const std::string parts =
      fmt::format("an RNR delay of {} ({}) and a retry count of {} ({})", duration_text(delay),
                  settings.rnr_timer_setting, settings.rnr_retry_count, settings.rnr_retry_count_setting);
  if (settings.rnr_retry_count == kRnrRetryForever) {
    return "the adapter is set never to give up: " + parts;
  }
  return fmt::format("the adapter gives up after about {}: {}",
                     duration_text(delay * settings.rnr_retry_count), parts);
}

std::string timeout_evidence(const PeerTimeout& timeout) {
  return fmt::format("no acknowledgement for {} ({}), despite {}", duration_text(timeout.limit),
                     timeout.setting, counted(timeout.retransmits, "retransmission"));
}

}  // namespace belfry::diag
