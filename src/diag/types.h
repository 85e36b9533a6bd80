// The vocabulary of the error tables. The transport maps it to UCX's.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace belfry::diag {

enum class Status : uint8_t { kCanceled, kConnectionReset, kEndpointTimeout, kIoError };

// The level of a report whose error the application's handler accepts.
enum class Level : uint8_t { kTrace, kDebug, kDiag, kFailureSetting, kError };

// When a report carries the raw CQE.
enum class Dump : uint8_t { kNever, kAtDebug, kAlways };

enum class Link : uint8_t { kInfiniBand, kRoce };
enum class QpType : uint8_t { kRc, kUd, kDci, kDct };

using Gid = std::array<uint8_t, 16>;

// An empty host or a zero pid is unknown. A peer's host name is untrusted, and is escaped when printed.
struct Process {
  std::string_view host{};
  uint32_t pid = 0;
  std::optional<uint32_t> rank{};
};

constexpr std::string_view name(Status status) {
  constexpr std::array<std::string_view, 4> kNames{"CANCELED", "CONNECTION_RESET", "ENDPOINT_TIMEOUT",
                                                   "IO_ERROR"};
  return kNames[static_cast<size_t>(status)];
}

constexpr std::string_view name(QpType type) {
  constexpr std::array<std::string_view, 4> kNames{"RC", "UD", "DCI", "DCT"};
  return kNames[static_cast<size_t>(type)];
}

constexpr std::string_view name(Link link) { return link == Link::kRoce ? "RoCE" : "IB"; }

}  // namespace belfry::diag
