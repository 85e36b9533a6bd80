// The arguments of UCT's four ways to send a message, and their limits. Each transport adds how to run them.
#pragma once

#include "transport/base/header.h"
#include "transport/base/post.h"

namespace belfry::transport {

inline size_t length_of(const uct_iov_t& piece) { return piece.length * piece.count; }

struct Pieces {
  const uct_iov_t* first;
  size_t count;

  const uct_iov_t* begin() const { return first; }
  const uct_iov_t* end() const { return first + count; }

  [[gnu::always_inline]] size_t length() const {
    if (count == 1) [[likely]] {
      return length_of(*first);
    }
    size_t total = 0;
    for (const uct_iov_t& piece : *this) {
      total += length_of(piece);
    }
    return total;
  }

  void copy_to(std::byte* to) const {
    for (const uct_iov_t& piece : *this) {
      to = std::copy_n(static_cast<const std::byte*>(piece.buffer), length_of(piece), to);
    }
  }

  // Returns how many segments it wrote.
  [[gnu::always_inline]] uint8_t write_segments(std::byte* at) const {
    uint8_t written = 0;
    for (const uct_iov_t& piece : *this) {
      if (const size_t length = length_of(piece); length != 0) [[likely]] {
        at = mlx5::write_data(at, piece.buffer, length, MemoryHandle::of(piece.memh).lkey);
        ++written;
      }
    }
    return written;
  }
};

// A data segment for the first `length` bytes of a record's payload. Returns how many segments that took.
[[gnu::always_inline]] inline uint8_t write_payload_segment(std::byte* at, Operation& record, size_t length) {
  mlx5::write_data(at, record.payload(), length, record.lkey);
  return length != 0 ? 1 : 0;
}

struct Message {
  static constexpr Traffic kTraffic = Traffic::kMessage;

  uint8_t id;

  [[gnu::always_inline]] bool has_valid_id(auto check) const {
    return check(id, header::kIdMask, "active message id");
  }
};

struct ShortArguments : Message {
  uint64_t head;
  const void* payload;
  unsigned payload_length;

  size_t length() const { return sizeof(head) + payload_length; }
  [[gnu::always_inline]] bool passes(const Limits& limits, auto check) const {
    return has_valid_id(check) && check(length(), limits.am_short, "am_short length");
  }
  template <size_t kRoom>
  [[gnu::always_inline]] void copy_to(std::byte* to) const {
    mlx5::store(to, head);
    mlx5::copy_short<kRoom>(to + sizeof(head), payload, payload_length);
  }
};

struct ShortIovArguments : Message {
  Pieces pieces;

  size_t length() const { return pieces.length(); }
  bool passes(const Limits& limits, auto check) const {
    return has_valid_id(check) && check(length(), limits.am_short, "am_short_iov length");
  }
  template <size_t kRoom>
  [[gnu::always_inline]] void copy_to(std::byte* to) const {
    for (const uct_iov_t& piece : pieces) {
      mlx5::copy_short<kRoom>(to, piece.buffer, length_of(piece));
      to += length_of(piece);
    }
  }
};

// Has the user fill a buffer. Returns null, with the buffer given back, if the result is too long.
[[gnu::always_inline]] inline Operation* pack_buffer(Interface& interface, uct_pack_callback_t pack,
                                                     void* argument, size_t& length) {
  auto& buffer = interface.buffers.take<Operation>();
  buffer.kind = Operation::Kind::kBuffer;
  length = pack(buffer.payload(), argument);
  if (length > interface.limits.am_buffer) [[unlikely]] {
    interface.buffers.put(buffer);
    refuse(interface, length, interface.limits.am_buffer, "bcopy length");
    return nullptr;
  }
  return &buffer;
}

struct BcopyArguments : Message {
  uct_pack_callback_t pack;
  void* argument;
  unsigned flags;

  bool passes(const Limits& /*limits*/, auto check) const { return has_valid_id(check); }
};

struct ZcopyArguments : Message {
  const void* head;
  unsigned head_length;
  Pieces pieces;
  unsigned flags;
  uct_completion_t* completion;

  size_t length() const { return head_length + pieces.length(); }
  [[gnu::always_inline]] bool passes(const Limits& limits, auto check) const {
    return has_valid_id(check) && check(head_length, limits.am_header, "am_zcopy header length") &&
           check(pieces.count, limits.am_pieces, "am_zcopy iov count") &&
           check(length(), limits.am_buffer, "am_zcopy length");
  }
};

}  // namespace belfry::transport
