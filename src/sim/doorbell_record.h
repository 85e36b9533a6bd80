#pragma once

#include <atomic>
#include <bit>
#include <cstdint>

#include "mlx5/big_endian.h"
#include "sim/posix.h"

namespace belfry::sim {

// One big-endian word of a doorbell record, which the program may write at any time.
class RecordWord {
 public:
  RecordWord(uint64_t record, size_t index) : word_(at_address<uint32_t>(record) + index) {}

  uint32_t load() const { return std::byteswap(std::atomic_ref(*word_).load(std::memory_order_acquire)); }
  void store(uint32_t value) const { std::atomic_ref(*word_).store(std::byteswap(value)); }
  uintptr_t address() const { return reinterpret_cast<uintptr_t>(word_); }

 private:
  uint32_t* word_;
};

}  // namespace belfry::sim
