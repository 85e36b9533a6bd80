// What an error CQE says, with the vendor syndromes that adapters are seen to give.
#pragma once

#include <cstdint>
#include <optional>

#include "mlx5/cqe.h"

namespace belfry::sim {

struct Failure {
  mlx5::Syndrome syndrome;
  uint8_t vendor;
};

using MaybeFailure = std::optional<Failure>;

constexpr Failure usual_failure(mlx5::Syndrome syndrome) {
  using enum mlx5::Syndrome;
  switch (syndrome) {
    case kLocalLength:
    case kLocalQpOperation:
      return {syndrome, 0x68};
    case kLocalProtection:
      return {syndrome, 0x52};
    case kFlushed:
      return {syndrome, 0xf9};
    case kWindowBind:
      return {syndrome, 0x78};
    case kRemoteInvalidRequest:
      return {syndrome, 0x8a};
    case kRemoteAccess:
      return {syndrome, 0x88};
    case kRemoteOperation:
      return {syndrome, 0x89};
    case kRetriesExceeded:
      return {syndrome, 0x81};
    case kRnrRetriesExceeded:
      return {syndrome, 0x87};
    case kRemoteAborted:
      return {syndrome, 0x99};
    default:
      return {syndrome, 0};
  }
}

inline constexpr Failure kMalformedWqe = usual_failure(mlx5::Syndrome::kLocalQpOperation);
inline constexpr Failure kMessageTooLong = usual_failure(mlx5::Syndrome::kLocalLength);
inline constexpr Failure kFlush = usual_failure(mlx5::Syndrome::kFlushed);
inline constexpr Failure kAborted = usual_failure(mlx5::Syndrome::kRemoteAborted);
inline constexpr Failure kBadSourceKey{mlx5::Syndrome::kLocalProtection, 0x52};
inline constexpr Failure kSourceOutOfBounds{mlx5::Syndrome::kLocalProtection, 0x53};
inline constexpr Failure kBadTargetKey{mlx5::Syndrome::kLocalProtection, 0x32};
inline constexpr Failure kTargetOutOfBounds{mlx5::Syndrome::kLocalProtection, 0x33};
inline constexpr Failure kTargetTooShort{mlx5::Syndrome::kLocalLength, 0};

}  // namespace belfry::sim
