// Writers of WQE segments. Each fills contiguous memory and returns the start of the next segment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "mlx5/wqe.h"

namespace belfry::mlx5 {

template <typename T>
[[gnu::always_inline]] inline void store(std::byte* at, const T& value) {
  std::memcpy(at, &value, sizeof(T));
}

template <typename T>
[[gnu::always_inline]] inline T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

// Copies kPiece to 2 * kPiece bytes as two pieces that may overlap.
template <size_t kPiece>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from, size_t length) {
  std::memcpy(to, from, kPiece);
  std::memcpy(to + length - kPiece, from + length - kPiece, kPiece);
}

// memcpy for at most kLimit bytes. A call would cost more in saved registers than the copy itself.
template <size_t kLimit>
[[gnu::always_inline]] inline void copy_short(std::byte* to, const void* source, size_t length) {
  static_assert(kLimit <= 256);
  const auto* from = static_cast<const std::byte*>(source);
  if (kLimit > 64 && length > 64) {
    if (length > 128) {
      copy_ends<128>(to, from, length);
    } else {
      copy_ends<64>(to, from, length);
    }
  } else if (length >= 8) {
    if (length <= 16) {
      copy_ends<8>(to, from, length);
    } else if (kLimit <= 32 || length <= 32) {
      copy_ends<16>(to, from, length);
    } else {
      copy_ends<32>(to, from, length);
    }
  } else if (length != 0) {
    if (length >= 4) {
      copy_ends<4>(to, from, length);
    } else {
      copy_ends<1>(to, from, length);
      to[length / 2] = from[length / 2];
    }
  }
}

constexpr size_t inline_segments(size_t length) { return segments_for(kInlineHeaderSize + length); }

// Returns where the `length` bytes go.
[[gnu::always_inline]] inline std::byte* start_inline(std::byte* at, size_t length) {
  store(at, Be32(static_cast<uint32_t>(length) | kInlineFlag));
  return at + kInlineHeaderSize;
}

[[gnu::always_inline]] inline std::byte* write_data(std::byte* at, const void* address, size_t length,
                                                    Be32 lkey) {
  store(at + offsetof(DataSegment, length), Be32(static_cast<uint32_t>(length)));
  store(at + offsetof(DataSegment, lkey), lkey);
  store(at + offsetof(DataSegment, address), Be64(reinterpret_cast<uintptr_t>(address)));
  return at + kSegmentSize;
}

[[gnu::always_inline]] inline std::byte* write_remote(std::byte* at, uint64_t address, Be32 rkey) {
  store(at + offsetof(RemoteSegment, address), Be64(address));
  store(at + offsetof(RemoteSegment, rkey), uint64_t{rkey.raw()});  // clears the reserved word too
  return at + kSegmentSize;
}

template <typename Operands>
[[gnu::always_inline]] inline std::byte* write_operands(std::byte* at, const Operands& operands) {
  store(at, operands);
  if constexpr (sizeof(Operands) < kSegmentSize) {
    std::memset(at + sizeof(Operands), 0, kSegmentSize - sizeof(Operands));
  }
  return at + segments_for(sizeof(Operands)) * kSegmentSize;
}

}  // namespace belfry::mlx5
