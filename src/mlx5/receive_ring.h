#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "mlx5/barriers.h"
#include "mlx5/doorbell.h"
#include "mlx5/wqe.h"

namespace belfry::mlx5 {

struct ReceiveWqe {
  SrqLinkSegment link;
  DataSegment data;

  std::byte* buffer() const { return reinterpret_cast<std::byte*>(data.address.get()); }
};

// The producer's side of a shared receive queue. WQEs complete in any order, so the adapter follows their
// links. The last one is never posted: its link is still to be written.
class ReceiveRing {
 public:
  ReceiveRing() = default;
  // The adapter starts at WQE 0, which must have a buffer before anything is appended.
  ReceiveRing(void* memory, Be32* record)
      : wqes_(static_cast<ReceiveWqe*>(memory)), last_(wqes_), record_(record) {}

  [[gnu::always_inline]] ReceiveWqe& at(Be16 index) const {
    // A swap of all four bytes leaves the lower half zero, so one shift both undoes that and scales.
    static_assert(sizeof(ReceiveWqe) == 1 << 5);
    return *reinterpret_cast<ReceiveWqe*>(reinterpret_cast<std::byte*>(wqes_) +
                                          (std::byteswap(uint32_t{index.raw()}) >> (16 - 5)));
  }

  // `wqe` is at(index).
  [[gnu::always_inline]] void append(ReceiveWqe& wqe, Be16 index) {
    last_->link.next = index;
    last_ = &wqe;
    ++appended_;
  }

  uint64_t appended() const { return appended_; }

  [[gnu::always_inline]] void publish() const {
    order_use_before_return();
    write_record(record_, static_cast<uint16_t>(appended_));
  }

 private:
  ReceiveWqe* wqes_ = nullptr;
  ReceiveWqe* last_ = nullptr;
  uint64_t appended_ = 0;
  Be32* record_ = nullptr;
};

}  // namespace belfry::mlx5
