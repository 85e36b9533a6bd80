// Writers of WQE segments. Each fills contiguous memory and returns the start of the next segment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "mlx5/wqe.h"

namespace belfry::mlx5 {

// A segment in a vector register.
using Chunk = uint64_t __attribute__((vector_size(kSegmentSize)));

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

template <size_t kSize>
[[gnu::always_inline]] inline void copy_through_register(const std::byte* from, auto*... to) {
  if constexpr (kSize == sizeof(Chunk)) {
    const auto chunk = load<Chunk>(from);
    (store(to, chunk), ...);
  } else {
    using Word = std::conditional_t<kSize == 8, uint64_t, std::conditional_t<kSize == 4, uint32_t, uint8_t>>;
    static_assert(sizeof(Word) == kSize);
    const auto word = load<Word>(from);
    (store(to, word), ...);
  }
}

// It reads once, however many destinations there are.
template <size_t kSize>
[[gnu::always_inline]] inline void copy_fixed(const std::byte* from, auto*... to) {
  if constexpr (kSize > kSegmentSize) {
    copy_fixed<kSize / 2>(from, to...);
    copy_fixed<kSize / 2>(from + kSize / 2, to + kSize / 2 ...);
  } else {
    copy_through_register<kSize>(from, to...);
  }
}

template <size_t kStart, size_t kEnd = kStart>
[[gnu::always_inline]] inline void copy_ends(const std::byte* from, size_t length, auto*... to) {
  copy_fixed<kStart>(from, to...);
  // Hides the length, or the compiler works out every address beforehand and runs out of registers.
  asm("" : "+r"(length));
  copy_fixed<kEnd>(from + length - kEnd, to + length - kEnd...);
}

// memcpy for at most kLimit bytes, as a start and an end that may overlap. A call would cost more in saved
// registers than the copy itself.
template <size_t kLimit>
[[gnu::always_inline]] inline void copy_short(const void* source, size_t length, auto*... to) {
  static_assert(kLimit <= 256);
  const auto* from = static_cast<const std::byte*>(source);
  if (kLimit > 64 && length > 64) {
    if (kLimit > 128 && length > 128) {
      copy_ends<128>(from, length, to...);
    } else if (length > 96) {
      copy_ends<64>(from, length, to...);
    } else {
      copy_ends<64, 32>(from, length, to...);
    }
  } else if (length >= 8) {
    if (kLimit <= 16 || length <= 16) {
      copy_ends<8>(from, length, to...);
    } else if (kLimit <= 32 || length <= 32) {
      copy_ends<16>(from, length, to...);
    } else {
      copy_ends<32>(from, length, to...);
    }
  } else if (length != 0) {
    if (length >= 4) {
      copy_ends<4>(from, length, to...);
    } else {
      copy_ends<1>(from, length, to...);
      copy_fixed<1>(from + length / 2, to + length / 2 ...);
    }
  }
}

constexpr size_t inline_segments(size_t length) { return segments_for(kInlineHeaderSize + length); }

// Neither libmlx5 nor UCX ever counts an empty one.
constexpr size_t inline_segments_if_any(size_t length) { return length != 0 ? inline_segments(length) : 0; }

// Returns where the `length` bytes go.
[[gnu::always_inline]] inline std::byte* start_inline(std::byte* at, size_t length) {
  store(at, Be32(static_cast<uint32_t>(length) + kInlineFlag));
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

// An atomic's operands, in the order of their structure. Each has a store of its own, since a structure would
// be built on the stack.
template <typename T, typename... Rest>
[[gnu::always_inline]] inline std::byte* write_operands(std::byte* at, T first, Rest... rest) {
  constexpr size_t kSize = sizeof(T) * (1 + sizeof...(rest));
  std::byte* next = at;
  store(next, BigEndian<T>(first));
  (store(next += sizeof(T), BigEndian<T>(rest)), ...);
  if constexpr (kSize < kSegmentSize) {
    std::memset(at + kSize, 0, kSegmentSize - kSize);
  }
  return at + segments_for(kSize) * kSegmentSize;
}

}  // namespace belfry::mlx5
