#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "mlx5/barriers.h"
#include "mlx5/big_endian.h"
#include "mlx5/wqe.h"

namespace belfry::mlx5 {

// One store that the compiler may not split, merge or drop.
inline void write_record(Be32* record, uint32_t value) {
  if constexpr (kOrdersByAtomics) {
    __atomic_store_n(reinterpret_cast<uint32_t*>(record), Be32(value).raw(), __ATOMIC_RELEASE);
  } else {
    *reinterpret_cast<volatile uint32_t*>(record) = Be32(value).raw();
  }
}

// A doorbell register. Its two halves are written in turn, whichever QP rings.
class Doorbell {
 public:
  Doorbell() = default;
  // `half_size` is 0 for a register without BlueFlame.
  Doorbell(void* address, size_t half_size)
      : address_(reinterpret_cast<uintptr_t>(address)), half_size_(half_size) {}

  bool operator==(const Doorbell&) const = default;
  bool is_mapped() const { return address_ != 0; }
  size_t blueflame_blocks() const { return half_size_ / kBlockSize; }

  // Hands the adapter the whole WQE, which saves it a read across PCIe. A caller that knows the size of a
  // half may say so.
  template <size_t kHalfSize = 0>
  [[gnu::always_inline]] void ring_with_copy(const std::byte* wqe, size_t blocks) {
    using Chunk = uint64_t __attribute__((vector_size(kSegmentSize), may_alias));
    auto* to = reinterpret_cast<volatile Chunk*>(address_);
    const auto* from = reinterpret_cast<const Chunk*>(wqe);
    order_record_before_register();
#pragma GCC unroll 4
    for (size_t i = 0; i < blocks * kSegmentsPerBlock; i += kSegmentsPerBlock) {
      to[i] = from[i];
      to[i + 1] = from[i + 1];
      to[i + 2] = from[i + 2];
      to[i + 3] = from[i + 3];
    }
    end_blueflame_copy();
    address_ ^= kHalfSize != 0 ? kHalfSize : half_size_;
  }

  // Tells the adapter to fetch everything up to the doorbell record. `newest` is the last WQE's start.
  void ring(const std::byte* newest) {
    uint64_t word = 0;
    std::memcpy(&word, newest, sizeof(word));
    auto* to = reinterpret_cast<volatile uint64_t*>(address_);
    order_record_before_register();
    *to = word;
    flush_register_writes();
    address_ ^= half_size_;
  }

 private:
  uintptr_t address_ = 0;
  uintptr_t half_size_ = 0;
};

}  // namespace belfry::mlx5
