#pragma once

#include <algorithm>
#include <span>

#include "sim/doorbell_record.h"
#include "sim/events.h"
#include "sim/memory.h"

namespace belfry::sim {

// A QP's own ring of receive WQEs, or the linked list of an SRQ.
class ReceiveQueue {
 public:
  struct Shape {
    const std::byte* buffer;
    uint64_t record;
    uint32_t entries;
    uint32_t stride;
    bool linked;
    bool has_header;  // a link or a signature comes before the scatter list
  };

  ReceiveQueue(const Shape& shape, const ProtectionDomain& domain)
      : shape_(shape), record_(shape.record, mlx5::kReceiveRecord), domain_(domain) {}

  const Shape& shape() const { return shape_; }
  const ProtectionDomain& domain() const { return domain_; }

  uint16_t available() const { return shape_.entries == 0 ? 0 : record_.load() - taken_; }

  // The next WQE's counter, as its CQE gives it. One must be available.
  uint16_t take() {
    ++taken_;
    if (!shape_.linked) {
      return taken_ - 1;
    }
    const auto* link = reinterpret_cast<const mlx5::SrqLinkSegment*>(wqe(head_));
    return std::exchange(head_, link->next.get() & (shape_.entries - 1));
  }

  uint32_t max_sges() const { return shape_.stride / mlx5::kSegmentSize - header_segments(); }

  std::span<const mlx5::DataSegment> scatter_list(uint16_t counter) const {
    const std::span all(reinterpret_cast<const mlx5::DataSegment*>(wqe(counter)) + header_segments(),
                        max_sges());
    const auto key_of = [](const mlx5::DataSegment& segment) { return segment.lkey.get(); };
    return {all.begin(), std::ranges::find(all, mlx5::kTerminatorKey, key_of)};
  }

  void reset() { taken_ = 0; }

 private:
  uint32_t header_segments() const { return shape_.has_header ? 1 : 0; }

  const std::byte* wqe(uint16_t counter) const {
    return shape_.buffer + size_t{counter & (shape_.entries - 1)} * shape_.stride;
  }

  Shape shape_;
  RecordWord record_;
  const ProtectionDomain& domain_;
  uint16_t taken_ = 0;
  uint16_t head_ = 0;
};

struct SharedReceiveQueue {
  Use<ProtectionDomain> domain;
  PinnedMemory memory;
  ReceiveQueue queue;
  EventSource events;
  uint32_t limit = 0;
  bool broken = false;
  unsigned users = 0;
  Tally live{counters.live_srqs};
};

}  // namespace belfry::sim
