// Active messages on UD. base/post.h says what an operation is. Each leaves a packet in its endpoint's
// window, from which it can be sent again.
#pragma once

#include "transport/base/arguments.h"
#include "transport/ud/endpoint.h"

namespace belfry::transport::ud {

// A zero-copy packet's payload holds its header, and from here on its pieces.
inline constexpr size_t kPiecesOffset = kMaxWqeSize;

// Gives the packet the next sequence number, and returns its control segment.
[[gnu::always_inline]] inline mlx5::Control enqueue(UdEndpoint& ep, Operation& packet, uint32_t word,
                                                    size_t length, size_t segments) {
  const uint16_t psn = ep.next_psn++;
  packet.header = with_psn(psn, word);
  packet.end = psn + 1;
  packet.length = length;
  packet.pieces = 0;
  ep.flight->window.push(packet);
  return {.opcode = mlx5::Opcode::kSendImmediate, .segments = segments, .immediate = with_psn(psn, word)};
}

// The stream's name is always inline. A retransmission may leave after its buffer has been reused, and must
// then still be a duplicate that the receiver drops.
[[gnu::always_inline]] inline std::byte* start_packet(std::byte* body, StreamId stream,
                                                      size_t further_inline) {
  std::byte* at = mlx5::start_inline(body, sizeof(stream) + further_inline);
  mlx5::store(at, stream);
  return at + sizeof(stream);
}

template <typename Arguments>
struct AmInline : Arguments {
  static constexpr size_t kFewestSegments = 1;
  static constexpr size_t kQuickBlocks = kMaxWqeBlocks;
  static constexpr size_t kPrefix = mlx5::kInlineHeaderSize + sizeof(StreamId);
  static constexpr size_t kOverhead = kPrefix + Arguments::kFixedBytes;

  size_t bytes() const { return kOverhead + this->inline_bytes(); }
  static bool has_record(Interface& interface) { return interface.buffers.has_free(); }

  template <typename Lane>
  [[gnu::always_inline]] ucs_status_t run(const Lane& lane) const {
    const auto& slot = lane.slot();
    const size_t length = this->length();
    auto& ep = static_cast<UdEndpoint&>(lane.ep);
    auto& packet = lane.interface().buffers.template take<Operation>();
    packet.kind = Operation::Kind::kBuffer;
    this->template copy_to<Lane::kRoom - kPrefix>(packet.payload(),
                                                  start_packet(slot.body(), ep.stream, length));
    return slot.send(enqueue(ep, packet, this->id, length, mlx5::segments_for(kPrefix + length)), UCS_OK);
  }
};

struct AmBcopy : BcopyArguments {
  static constexpr size_t kFewestSegments = 2;

  static size_t bytes() { return 2 * mlx5::kSegmentSize; }

  [[gnu::always_inline]] ssize_t run(const auto& lane) const {
    const Packed packed(lane.interface(), pack, argument);
    if (packed.length > lane.interface().limits.am_buffer) [[unlikely]] {
      return Packed::refuse_length(lane.interface(), *packed.buffer, packed.length);
    }
    const auto& slot = lane.slot();
    auto& ep = static_cast<UdEndpoint&>(lane.ep);
    packed.buffer->kind = Operation::Kind::kBuffer;
    start_packet(slot.body(), ep.stream, 0);
    // With either address vector, the WQE takes as many blocks without the data segment as with it.
    const size_t written =
        write_payload_segment(slot.body() + mlx5::kSegmentSize, *packed.buffer, packed.length);
    return slot.send(enqueue(ep, *packed.buffer, id, packed.length, 1 + written),
                     static_cast<ssize_t>(packed.length));
  }
};

struct AmZcopy : ZcopyArguments {
  // UCP's headers take a second segment, so shorter ones get no code of their own.
  static constexpr size_t kFewestSegments = 3;
  static constexpr size_t kQuickBlocks = 1;
  static constexpr size_t kOverhead = mlx5::kInlineHeaderSize + sizeof(StreamId) + mlx5::kSegmentSize;

  [[gnu::always_inline]] bool is_usual(const Limits& limits) const {
    return kOverhead + head_length > (kFewestSegments - 1) * mlx5::kSegmentSize &&
           ZcopyArguments::is_usual(limits);
  }
  size_t head_segments() const { return mlx5::inline_segments(sizeof(StreamId) + head_length); }
  size_t bytes() const { return (head_segments() + pieces.count) * mlx5::kSegmentSize; }
  static bool has_record(Interface& interface) { return interface.buffers.has_free(); }

  template <typename Lane>
  [[gnu::always_inline]] ucs_status_t run(const Lane& lane) const {
    const auto& slot = lane.slot();
    const size_t total = length();
    auto& ep = static_cast<UdEndpoint&>(lane.ep);
    Interface& interface = lane.interface();
    const size_t written = pieces.write_segments(slot.body() + head_segments() * mlx5::kSegmentSize);

    auto& packet = interface.buffers.take<Operation>();
    uint32_t word = id;
    packet.kind = Operation::Kind::kBuffer;
    if (completion != nullptr) {
      packet.kind = Operation::Kind::kNotify;
      packet.completion = completion;
      ep.flight->has_waiters = true;
      word |= header::kRequest;
    }
    mlx5::copy_short<Lane::kRoom>(head, head_length, packet.payload(),
                                  start_packet(slot.body(), ep.stream, head_length));
    auto* kept = reinterpret_cast<uct_iov_t*>(packet.payload() + kPiecesOffset);
    for (const uct_iov_t& piece : pieces) {
      *kept++ = piece;
    }
    const mlx5::Control control = enqueue(ep, packet, word, total, head_segments() + written);
    packet.pieces = pieces.count;
    return slot.send(control, UCS_INPROGRESS);
  }
};

}  // namespace belfry::transport::ud
