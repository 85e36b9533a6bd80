// A ring of send WQEs, and what one of them asks for.
#pragma once

#include <array>
#include <span>

#include "sim/fault_spec.h"
#include "sim/memory.h"
#include "sim/packet.h"

namespace belfry::sim {

// Its counters are in blocks: completed <= next <= examined <= rung.
struct SendQueue {
  const std::byte* buffer = nullptr;
  uint32_t blocks = 0;
  uint16_t completed = 0;
  uint16_t next = 0;      // to transmit; a retry moves it back
  uint16_t examined = 0;  // WQEs before it have been counted and offered to faults
  uint16_t rung = 0;

  const std::byte* block(uint16_t index) const { return buffer + (index & (blocks - 1)) * mlx5::kBlockSize; }

  const mlx5::ControlSegment& control(uint16_t index) const {
    return *reinterpret_cast<const mlx5::ControlSegment*>(block(index));
  }

  // Where the WQE at `index` ends, but not beyond `limit`, whatever the ring holds.
  uint16_t after(uint16_t index, uint16_t limit) const {
    const size_t size = std::max<size_t>(mlx5::blocks_for(control(index).segments()), 1);
    return index + std::min<size_t>(size, static_cast<uint16_t>(limit - index));
  }
};

class SendWqe {
 public:
  SendWqe(const SendQueue& queue, uint16_t index, QpType type);
  SendWqe(const SendWqe&) = delete;
  SendWqe& operator=(const SendWqe&) = delete;
  ~SendWqe() = default;

  // Whether the segments that its opcode needs are there. Only then do the rest mean anything.
  bool is_well_formed() const { return well_formed_; }

  const mlx5::ControlSegment& control() const { return control_; }
  const mlx5::ShortAddressVector& address_vector() const { return *vector_; }
  const mlx5::GlobalRoute* global_route() const { return route_; }
  const mlx5::RemoteSegment* remote() const { return remote_; }
  std::span<const mlx5::DataSegment> data() const { return rest_; }
  bool has_inline_data() const { return !rest_.empty() && (rest_[0].length.get() & mlx5::kInlineFlag) != 0; }

  uint32_t atomic_size() const {
    return is_masked(control_.opcode()) && control_.opmod() == mlx5::kMasked32 ? 4 : 8;
  }
  AtomicOperands atomic_operands() const;

 private:
  template <typename T>
  const T* take(size_t segments = mlx5::segments_for(sizeof(T)));
  void parse(QpType type);

  mlx5::ControlSegment control_;
  bool well_formed_ = true;
  std::span<const mlx5::DataSegment> rest_;
  const mlx5::ShortAddressVector* vector_ = nullptr;
  const mlx5::GlobalRoute* route_ = nullptr;
  const mlx5::RemoteSegment* remote_ = nullptr;
  const std::byte* operands_ = nullptr;
  std::array<mlx5::DataSegment, mlx5::kMaxSegments + 1> unwrapped_;  // for a WQE that wraps the ring's end
};

// The bytes that a send or write carries.
class GatherList {
 public:
  MaybeFailure resolve(std::span<const mlx5::DataSegment> segments, const KeyTable& keys,
                       const ProtectionDomain& domain);

  uint64_t length() const { return length_; }
  void copy(uint64_t offset, std::byte* target, size_t size) const;

 private:
  struct Piece {
    const std::byte* data;
    uint64_t size;
  };

  uint64_t length_ = 0;
  std::array<Piece, mlx5::kMaxSegments> pieces_;
};

}  // namespace belfry::sim
