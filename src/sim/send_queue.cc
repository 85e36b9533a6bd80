#include "sim/send_queue.h"

#include "sim/lane.h"

namespace belfry::sim {
namespace {

using mlx5::Opcode;

constexpr size_t kMaxReadSegments = mlx5::segments_for(512);  // other WQEs may be twice as long

template <typename T>
AtomicOperands masked_operands(Opcode opcode, const std::byte* segment) {
  if (opcode == Opcode::kMaskedFetchAdd) {
    const auto& operands = *reinterpret_cast<const mlx5::MaskedFetchAdd<T>*>(segment);
    return {operands.add.get(), 0, operands.boundary.get(), 0};
  }
  const auto& operands = *reinterpret_cast<const mlx5::MaskedCompareSwap<T>*>(segment);
  return {operands.swap.get(), operands.compare.get(), operands.swap_mask.get(), operands.compare_mask.get()};
}

}  // namespace

SendWqe::SendWqe(const SendQueue& queue, uint16_t index, QpType type) : control_(queue.control(index)) {
  const size_t segments = control_.segments();
  const size_t blocks = mlx5::blocks_for(segments);
  const auto* first = reinterpret_cast<const mlx5::DataSegment*>(queue.block(index));
  if ((index & (queue.blocks - 1)) + blocks > queue.blocks) {
    for (size_t block = 0; block < blocks; ++block) {
      std::memcpy(&unwrapped_[block * mlx5::kSegmentsPerBlock], queue.block(index + block), mlx5::kBlockSize);
    }
    first = unwrapped_.data();
  }
  rest_ = {first, segments};
  take<mlx5::ControlSegment>();
  if (control_.opcode() != Opcode::kNop) {
    parse(type);
  }
}

template <typename T>
const T* SendWqe::take(size_t segments) {
  if (rest_.size() < segments) {
    well_formed_ = false;
    return nullptr;
  }
  return reinterpret_cast<const T*>(std::exchange(rest_, rest_.subspan(segments)).data());
}

void SendWqe::parse(QpType type) {
  const Opcode opcode = control_.opcode();
  if (type != QpType::kRc) {
    vector_ = take<mlx5::ShortAddressVector>();
    if (vector_ != nullptr && (vector_->destination.get() & mlx5::kExtendedAddress) != 0) {
      route_ = take<mlx5::GlobalRoute>();
    }
  }
  if (type == QpType::kUd) {
    well_formed_ &= opcode == Opcode::kSend || opcode == Opcode::kSendImmediate;
  } else if (!is_send(opcode)) {
    well_formed_ &= is_write(opcode) || fetches(opcode);
    remote_ = take<mlx5::RemoteSegment>();
  }
  if (is_atomic(opcode)) {
    well_formed_ &=
        !is_masked(opcode) || control_.opmod() == mlx5::kMasked32 || control_.opmod() == mlx5::kMasked64;
    operands_ = take<std::byte>(opcode == Opcode::kMaskedCompareSwap && atomic_size() == 8 ? 2 : 1);
    well_formed_ &= !rest_.empty();
  }
  well_formed_ &= !(fetches(opcode) && has_inline_data());
  well_formed_ &= opcode != Opcode::kRead || control_.segments() <= kMaxReadSegments;
}

AtomicOperands SendWqe::atomic_operands() const {
  const Opcode opcode = control_.opcode();
  if (is_masked(opcode)) {
    return atomic_size() == 4 ? masked_operands<uint32_t>(opcode, operands_)
                              : masked_operands<uint64_t>(opcode, operands_);
  }
  const auto& operands = *reinterpret_cast<const mlx5::AtomicSegment*>(operands_);
  const uint64_t mask = opcode == Opcode::kCompareSwap ? UINT64_MAX : 0;
  return {operands.swap_or_add.get(), operands.compare.get(), mask, mask};
}

MaybeFailure GatherList::resolve(std::span<const mlx5::DataSegment> segments, const KeyTable& keys,
                                 const ProtectionDomain& domain) {
  for (Piece* piece = pieces_.data(); !segments.empty(); length_ += piece++->size) {
    const mlx5::DataSegment& segment = segments[0];
    if (const uint32_t word = segment.length.get(); (word & mlx5::kInlineFlag) != 0) {
      *piece = {reinterpret_cast<const std::byte*>(&segment) + mlx5::kInlineHeaderSize,
                word & ~mlx5::kInlineFlag};
      const size_t used = mlx5::segments_for(mlx5::kInlineHeaderSize + piece->size);
      if (used > segments.size()) {
        return kMalformedWqe;
      }
      segments = segments.subspan(used);
      continue;
    }
    if (length_ + length_of(segment) > kMaxMessage) {
      return kMessageTooLong;
    }
    const MemoryRegion* region = keys.find(segment.lkey.get(), domain, 0);
    if (region == nullptr) {
      return kBadSourceKey;
    }
    *piece = {region->translate(segment.address.get(), length_of(segment)), length_of(segment)};
    if (piece->data == nullptr) {
      return kSourceOutOfBounds;
    }
    segments = segments.subspan(1);
  }
  return std::nullopt;
}

void GatherList::copy(uint64_t offset, std::byte* target, size_t size) const {
  for (const Piece* piece = pieces_.data(); size > 0; ++piece) {
    if (offset >= piece->size) {
      offset -= piece->size;
      continue;
    }
    const size_t part = std::min(piece->size - offset, size);
    copy_to_lane(target, piece->data + offset, part);
    target += part;
    size -= part;
    offset = 0;
  }
}

}  // namespace belfry::sim
