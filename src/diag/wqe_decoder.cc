#include "diag/wqe_decoder.h"

#include <algorithm>
#include <cstring>

namespace belfry::diag {
namespace {

using mlx5::kSegmentSize;
using mlx5::Opcode;

Bytes whole_segments(Bytes bytes) { return bytes.first(bytes.size() - bytes.size() % kSegmentSize); }

void copy_wrapped(Bytes ring, size_t offset, std::span<std::byte> out) {
  for (std::byte& byte : out) {
    byte = ring[offset++ % ring.size()];
  }
}

Piece piece_of(const mlx5::DataSegment& segment) {
  constexpr uint32_t kLongest = 1U << 31;
  const uint32_t length = segment.length.get();
  return {.address = segment.address.get(),
          .length = length == 0 ? kLongest : length,
          .lkey = segment.lkey.get()};
}

// Walks the segments of one WQE. The first step that fails records why, and all later ones do nothing.
class Decoder {
 public:
  Decoder(const SendRing& ring, size_t index) : ring_(whole_segments(ring.bytes)), qp_type_(ring.qp_type) {
    wqe_.link = ring.link;
    if (!ring_.empty()) {
      start_ = index % mlx5::blocks_for(ring_.size() / kSegmentSize) * mlx5::kBlockSize;
    }
  }

  SendWqe run() && {
    if (const auto control = take<mlx5::ControlSegment>()) {
      wqe_.control = *control;
      size_ = control->segments();
      read_body();
    } else {
      wqe_.flaw = Flaw::kNoControlSegment;
    }
    return std::move(wqe_);
  }

 private:
  void fail(Flaw flaw) {
    if (wqe_.flaw == Flaw::kNone) {
      wqe_.flaw = flaw;
    }
  }

  size_t offset() const { return start_ + used_ * kSegmentSize; }

  bool advance(size_t segments, Flaw past_size) {
    if (used_ + segments > size_) {
      fail(past_size);
    } else if ((used_ + segments) * kSegmentSize > ring_.size()) {
      fail(Flaw::kCutShort);
    }
    used_ += segments;
    return wqe_.flaw == Flaw::kNone;
  }

  template <typename T>
  std::optional<T> take() {
    const size_t from = offset();
    if (!advance(mlx5::segments_for(sizeof(T)), Flaw::kSizeTooSmall)) {
      return std::nullopt;
    }
    T value{};
    copy_wrapped(ring_, from, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  void read_body() {
    const Opcode opcode = wqe_.control.opcode();
    switch (opcode) {
      case Opcode::kNop:
        advance(0, Flaw::kSizeTooSmall);
        if (size_ > 1) {  // a DC initiator's NOP may name a peer
          read_destination();
        }
        return;
      case Opcode::kSend:
      case Opcode::kSendImmediate:
      case Opcode::kSendInvalidate:
        read_destination();
        break;
      case Opcode::kWrite:
      case Opcode::kWriteImmediate:
      case Opcode::kRead:
        read_destination();
        read_remote();
        break;
      case Opcode::kCompareSwap:
      case Opcode::kFetchAdd:
      case Opcode::kMaskedCompareSwap:
      case Opcode::kMaskedFetchAdd:
        read_destination();
        read_remote();
        read_operands(opcode);
        break;
      default:
        fail(Flaw::kOpaqueOpcode);
    }
    advance(0, Flaw::kSizeTooSmall);
    while (wqe_.flaw == Flaw::kNone && used_ < size_) {
      read_piece();
    }
  }

  void read_destination() {
    if (qp_type_ != QpType::kUd && qp_type_ != QpType::kDci) {
      return;
    }
    const auto base = take<mlx5::ShortAddressVector>();
    if (!base) {
      return;
    }
    wqe_.destination = {.qpn = base->destination.get() & mlx5::kQpnMask,
                        .lid = base->lid.get(),
                        .sl = static_cast<uint8_t>(base->rate_sl & 0xf)};
    if ((base->destination.get() & mlx5::kExtendedAddress) != 0) {
      const auto route = take<mlx5::GlobalRoute>();
      if (route && (wqe_.link == Link::kRoce || (route->grh_gid_flow.get() & mlx5::kGrhPresent) != 0)) {
        wqe_.destination->route = route;
      }
    }
  }

  void read_remote() {
    if (const auto segment = take<mlx5::RemoteSegment>()) {
      wqe_.remote = {.address = segment->address.get(), .rkey = segment->rkey.get()};
    }
  }

  void read_operands(Opcode opcode) {
    if (opcode == Opcode::kCompareSwap || opcode == Opcode::kFetchAdd) {
      if (const auto segment = take<mlx5::AtomicSegment>()) {
        wqe_.atomic = {.swap_or_add = segment->swap_or_add.get(), .compare = segment->compare.get()};
      }
    } else if (wqe_.control.opmod() == mlx5::kMasked32) {
      read_masked_operands<uint32_t>(opcode);
    } else if (wqe_.control.opmod() == mlx5::kMasked64) {
      read_masked_operands<uint64_t>(opcode);
    } else {
      fail(Flaw::kBadOperandSize);
    }
  }

  template <typename T>
  void read_masked_operands(Opcode opcode) {
    constexpr unsigned kBits = 8 * sizeof(T);
    if (opcode == Opcode::kMaskedFetchAdd) {
      if (const auto add = take<mlx5::MaskedFetchAdd<T>>()) {
        wqe_.atomic = {.bits = kBits, .swap_or_add = add->add.get(), .swap_mask = add->boundary.get()};
      }
    } else if (const auto swap = take<mlx5::MaskedCompareSwap<T>>()) {
      wqe_.atomic = {.bits = kBits,
                     .swap_or_add = swap->swap.get(),
                     .compare = swap->compare.get(),
                     .swap_mask = swap->swap_mask.get(),
                     .compare_mask = swap->compare_mask.get()};
    }
  }

  void read_piece() {
    const size_t from = offset();
    const auto segment = take<mlx5::DataSegment>();
    if (!segment) {
      return;
    }
    if ((segment->length.get() & mlx5::kInlineFlag) == 0) {
      wqe_.pieces.push_back(piece_of(*segment));
      return;
    }
    const uint32_t length = segment->length.get() & ~mlx5::kInlineFlag;
    wqe_.pieces.push_back(
        {.is_inline = true, .address = (from + mlx5::kInlineHeaderSize) % ring_.size(), .length = length});
    advance(mlx5::segments_for(mlx5::kInlineHeaderSize + length) - 1, Flaw::kInlineOverrun);
  }

  Bytes ring_;
  QpType qp_type_;
  size_t start_ = 0;  // in bytes
  size_t used_ = 0;   // in segments
  size_t size_ = 1;   // in segments; the control segment tells the rest
  SendWqe wqe_;
};

}  // namespace

uint64_t SendWqe::length() const {
  uint64_t total = 0;
  for (const Piece& piece : pieces) {
    total += piece.length;
  }
  return total;
}

SendWqe decode_send_wqe(const SendRing& ring, size_t index) { return Decoder(ring, index).run(); }

ReceiveWqe decode_receive_wqe(Bytes wqe, bool shared) {
  ReceiveWqe result;
  wqe = whole_segments(wqe.first(std::min(wqe.size(), mlx5::kMaxSegments * kSegmentSize)));
  if (shared && !wqe.empty()) {
    mlx5::SrqLinkSegment link{};
    std::memcpy(&link, wqe.data(), sizeof(link));
    result.next = link.next.get();
    wqe = wqe.subspan(kSegmentSize);
  }
  for (; !wqe.empty(); wqe = wqe.subspan(kSegmentSize)) {
    mlx5::DataSegment segment{};
    std::memcpy(&segment, wqe.data(), sizeof(segment));
    if (segment.lkey.get() == mlx5::kTerminatorKey) {
      break;
    }
    result.pieces.push_back(piece_of(segment));
  }
  return result;
}

size_t copy_inline(const SendRing& ring, const Piece& piece, std::span<std::byte> out) {
  const Bytes bytes = whole_segments(ring.bytes);
  const size_t length = piece.is_inline ? std::min({out.size(), size_t{piece.length}, bytes.size()}) : 0;
  copy_wrapped(bytes, piece.address, out.first(length));
  return length;
}

}  // namespace belfry::diag
