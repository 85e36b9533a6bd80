// The one table from a CQE's syndrome to its status and report. It formats nothing.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "diag/types.h"
#include "mlx5/cqe.h"

namespace belfry::diag {

using mlx5::Syndrome;

struct Verdict {
  Status status;
  Level level;
  Dump dump;
};

struct SyndromeInfo {
  Syndrome syndrome;
  uint8_t wc_status;  // enum ibv_wc_status
  Verdict verdict;
  std::string_view message;  // UCX's wording, which people search for
};

inline constexpr Verdict kFlush{Status::kCanceled, Level::kTrace, Dump::kNever};
inline constexpr Verdict kRefused{Status::kConnectionReset, Level::kFailureSetting, Dump::kAtDebug};
inline constexpr Verdict kTimedOut{Status::kEndpointTimeout, Level::kFailureSetting, Dump::kNever};
inline constexpr Verdict kAborted{Status::kEndpointTimeout, Level::kFailureSetting, Dump::kAlways};
inline constexpr Verdict kBadBuffer{Status::kIoError, Level::kError, Dump::kAtDebug};
inline constexpr Verdict kUnexpected{Status::kIoError, Level::kError, Dump::kAlways};

inline constexpr auto kSyndromes = std::to_array<SyndromeInfo>({
    {Syndrome::kFlushed, 5, kFlush, "WR flushed because QP in error state"},
    {Syndrome::kRetriesExceeded, 12, kTimedOut, "Transport retry count exceeded"},
    {Syndrome::kRnrRetriesExceeded, 13, kTimedOut, "Receive-no-ready retry count exceeded"},
    {Syndrome::kRemoteAccess, 10, kRefused, "Remote access error"},
    {Syndrome::kRemoteOperation, 11, kRefused, "Remote operation error"},
    {Syndrome::kRemoteAborted, 16, kAborted, "Remote side aborted"},
    {Syndrome::kLocalProtection, 4, kBadBuffer, "Local protection error"},
    {Syndrome::kLocalLength, 1, kUnexpected, "Local length error"},
    {Syndrome::kLocalQpOperation, 2, kUnexpected, "Local QP operation error"},
    {Syndrome::kWindowBind, 6, kUnexpected, "Memory window bind error"},
    {Syndrome::kBadResponse, 7, kUnexpected, "Bad response"},
    {Syndrome::kLocalAccess, 8, kUnexpected, "Local access error"},
    {Syndrome::kRemoteInvalidRequest, 9, kUnexpected, "Invalid request"},
});

inline constexpr uint8_t kGeneralErrorStatus = 21;  // what libmlx5 makes of a syndrome that it does not know

constexpr SyndromeInfo syndrome_info(Syndrome syndrome) {
  for (const SyndromeInfo& info : kSyndromes) {
    if (info.syndrome == syndrome) {
      return info;
    }
  }
  return {syndrome, kGeneralErrorStatus, kUnexpected, "Unknown error"};
}

constexpr bool is_known(Syndrome syndrome) {
  return syndrome_info(syndrome).wc_status != kGeneralErrorStatus;
}

constexpr std::optional<Syndrome> syndrome_of_wc_status(unsigned wc_status) {
  for (const SyndromeInfo& info : kSyndromes) {
    if (info.wc_status == wc_status) {
      return info.syndrome;
    }
  }
  return std::nullopt;
}

inline constexpr uint8_t kVendorPageFault = 0x93;
inline constexpr uint8_t kVendorSequenceError = 0x99;

// Healthy hardware gives these receive errors. They are counted, and fail nothing.
constexpr bool is_routine_receive_error(Syndrome syndrome, uint8_t vendor) {
  return syndrome == Syndrome::kFlushed || (syndrome == Syndrome::kRemoteAborted &&
                                            (vendor == kVendorPageFault || vendor == kVendorSequenceError));
}

}  // namespace belfry::diag
