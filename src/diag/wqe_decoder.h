// Reads a WQE back into its fields. Any bytes are safe: it never leaves the ring, and follows no pointer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "diag/types.h"
#include "mlx5/wqe.h"

namespace belfry::diag {

using Bytes = std::span<const std::byte>;

struct SendRing {
  Bytes bytes;
  QpType qp_type = QpType::kRc;
  Link link = Link::kInfiniBand;
};

// One entry of a gather or scatter list.
struct Piece {
  bool is_inline = false;
  uint64_t address = 0;  // of inline data, its offset in the ring
  uint32_t length = 0;
  uint32_t lkey = 0;
};

struct RemoteBuffer {
  uint64_t address = 0;
  uint32_t rkey = 0;
};

struct AtomicOperands {
  unsigned bits = 64;
  uint64_t swap_or_add = 0;
  uint64_t compare = 0;
  uint64_t swap_mask = 0;  // of a masked add, its field boundaries
  uint64_t compare_mask = 0;
};

struct Destination {
  uint32_t qpn = 0;
  uint16_t lid = 0;  // the UDP source port on RoCE
  uint8_t sl = 0;
  std::optional<mlx5::GlobalRoute> route{};  // when the packet carries one
};

// Why decoding stopped early. The fields before that point are valid.
enum class Flaw : uint8_t {
  kNone,
  kNoControlSegment,
  kOpaqueOpcode,  // its segments have a layout that is not known here
  kBadOperandSize,
  kSizeTooSmall,  // for the segments that the opcode needs
  kInlineOverrun,
  kCutShort,  // the size field claims more bytes than were given
};

struct SendWqe {
  mlx5::ControlSegment control{};
  Link link = Link::kInfiniBand;
  std::optional<Destination> destination{};
  std::optional<RemoteBuffer> remote{};
  std::optional<AtomicOperands> atomic{};
  std::vector<Piece> pieces{};
  Flaw flaw = Flaw::kNone;

  uint64_t length() const;  // of all pieces together
};

struct ReceiveWqe {
  std::optional<uint16_t> next{};  // on a shared queue
  std::vector<Piece> pieces{};
};

// `index` counts blocks and wraps around the ring, so a CQE's wqe_counter will do.
SendWqe decode_send_wqe(const SendRing& ring, size_t index);

// `wqe` is one stride of the queue. A shared queue's WQEs start with a link segment.
ReceiveWqe decode_receive_wqe(Bytes wqe, bool shared);

// Copies as much of an inline piece as fits, across the ring's end, and returns how much that was.
size_t copy_inline(const SendRing& ring, const Piece& piece, std::span<std::byte> out);

}  // namespace belfry::diag
