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
  const mlx5::Be32 immediate(with_psn(ep.next_psn, word));
  packet.header = immediate;
  packet.end = ++ep.next_psn;
  packet.length = length;
  packet.pieces = 0;
  ep.window.push(packet);
  return {.opcode = mlx5::Opcode::kSendImmediate,
          .segments = static_cast<uint8_t>(segments),
          .immediate = immediate};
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
  size_t segments() const { return mlx5::inline_segments(sizeof(StreamId) + this->length()); }
  static Pool* pool(Interface& interface) { return &interface.buffers; }

  template <typename Lane>
  [[gnu::always_inline]] ucs_status_t run(const Lane& lane) const {
    auto& ep = static_cast<UdEndpoint&>(lane.ep);
    auto& packet = lane.interface.buffers.template take<Operation>();
    const size_t length = this->length();
    packet.kind = Operation::Kind::kBuffer;
    this->template copy_to<Lane::kRoom>(packet.payload());
    this->template copy_to<Lane::kRoom>(start_packet(lane.body(), ep.stream, length));
    lane.send(enqueue(ep, packet, this->id, length, mlx5::inline_segments(sizeof(StreamId) + length)));
    return UCS_OK;
  }
};

struct AmBcopy : BcopyArguments {
  static size_t segments() { return 2; }
  static Pool* pool(Interface& interface) { return &interface.buffers; }

  [[gnu::always_inline]] ssize_t run(const auto& lane) const {
    size_t length = 0;
    Operation* packet = pack_buffer(lane.interface, pack, argument, length);
    if (packet == nullptr) [[unlikely]] {
      return UCS_ERR_INVALID_PARAM;
    }
    auto& ep = static_cast<UdEndpoint&>(lane.ep);
    start_packet(lane.body(), ep.stream, 0);
    lane.send(enqueue(ep, *packet, id, length,
                      1 + write_payload_segment(lane.body() + mlx5::kSegmentSize, *packet, length)));
    return length;
  }
};

struct AmZcopy : ZcopyArguments {
  size_t head_segments() const { return mlx5::inline_segments(sizeof(StreamId) + head_length); }
  size_t segments() const { return head_segments() + pieces.count; }
  static Pool* pool(Interface& interface) { return &interface.buffers; }

  template <typename Lane>
  [[gnu::always_inline]] ucs_status_t run(const Lane& lane) const {
    auto& ep = static_cast<UdEndpoint&>(lane.ep);
    auto& packet = lane.interface.buffers.template take<Operation>();
    packet.kind = completion != nullptr ? Operation::Kind::kNotify : Operation::Kind::kBuffer;
    packet.completion = completion;
    mlx5::copy_short<Lane::kRoom>(packet.payload(), head, head_length);
    auto* kept = reinterpret_cast<uct_iov_t*>(packet.payload() + kPiecesOffset);
    for (const uct_iov_t& piece : pieces) {
      *kept++ = piece;
    }

    mlx5::copy_short<Lane::kRoom>(start_packet(lane.body(), ep.stream, head_length), head, head_length);
    const size_t written = pieces.write_segments(lane.body() + head_segments() * mlx5::kSegmentSize);
    const mlx5::Control control = enqueue(ep, packet, id | (completion != nullptr ? header::kRequest : 0),
                                          length(), head_segments() + written);
    packet.pieces = pieces.count;
    lane.send(control);
    return UCS_INPROGRESS;
  }
};

}  // namespace belfry::transport::ud
