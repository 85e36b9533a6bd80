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

  [[gnu::always_inline]] bool is_one_of_at_most(size_t most) const {
    return count == 1 && length_of(*first) - 1 < most;
  }

  void copy_to(std::byte* to) const {
    for (const uct_iov_t& piece : *this) {
      to = std::copy_n(static_cast<const std::byte*>(piece.buffer), length_of(piece), to);
    }
  }

  // Returns how many segments it wrote. Called before any other store, it reuses what the checks have read.
  [[gnu::always_inline]] uint8_t write_segments(std::byte* at) const {
    const auto write = [&](const uct_iov_t& piece) {
      const size_t length = length_of(piece);
      if (length != 0) [[likely]] {
        at = mlx5::write_data(at, piece.buffer, length, MemoryHandle::of(piece.memh).lkey);
      }
      return length != 0 ? 1 : 0;
    };
    if (count == 1) [[likely]] {
      return write(*first);
    }
    uint8_t written = 0;
    for (const uct_iov_t& piece : *this) {
      written += write(piece);
    }
    return written;
  }
};

// A data segment for the first `length` bytes of a record's payload. Returns how many segments that took.
[[gnu::always_inline]] inline uint8_t write_payload_segment(std::byte* at, Operation& record, size_t length) {
  mlx5::store(at, record.segment);
  mlx5::store(at + offsetof(mlx5::DataSegment, length), mlx5::Be32(length));
  return length != 0 ? 1 : 0;
}

// A buffer that the user's callback has filled.
struct Packed {
  [[gnu::always_inline]] Packed(Interface& interface, uct_pack_callback_t pack, void* argument)
      : buffer(&interface.buffers.take<Operation>()), length(pack(buffer->payload(), argument)) {}

  // Gives the buffer back.
  [[gnu::cold, gnu::noinline]] static ssize_t refuse_length(Interface& interface, Operation& buffer,
                                                            size_t length) {
    interface.buffers.put(buffer);
    return refuse(interface, length, interface.limits.am_buffer, "bcopy length");
  }

  Operation* buffer;
  size_t length;
};

struct Message {
  static constexpr Traffic kTraffic = Traffic::kMessage;

  size_t id;

  [[gnu::always_inline]] bool has_valid_id(auto check) const {
    return check(id, header::kIdMask, "active message id");
  }
  [[gnu::always_inline]] bool is_usual(const Limits& /*limits*/) const { return id <= header::kIdMask; }
};

struct ShortArguments : Message {
  uint64_t head;
  const void* payload;
  size_t payload_length;

  static constexpr size_t kFixedBytes = sizeof(head);

  size_t inline_bytes() const { return payload_length; }
  size_t length() const { return kFixedBytes + payload_length; }
  [[gnu::always_inline]] bool passes(const Limits& limits, auto check) const {
    return has_valid_id(check) && check(length(), limits.am_short, "am_short length");
  }
  template <size_t kRoom>
  [[gnu::always_inline]] void copy_to(auto*... to) const {
    (mlx5::store(to, head), ...);
    mlx5::copy_short<kRoom - sizeof(head)>(payload, payload_length, to + sizeof(head)...);
  }
};

// A gather list of one piece.
struct BufferArguments : Message {
  const void* payload;
  size_t payload_length;

  static constexpr size_t kFixedBytes = 0;

  size_t inline_bytes() const { return payload_length; }
  size_t length() const { return payload_length; }
  [[gnu::always_inline]] bool passes(const Limits& limits, auto check) const {
    return has_valid_id(check) && check(length(), limits.am_short, "am_short_iov length");
  }
  template <size_t kRoom>
  [[gnu::always_inline]] void copy_to(auto*... to) const {
    mlx5::copy_short<kRoom>(payload, payload_length, to...);
  }
};

struct ShortIovArguments : Message {
  Pieces pieces;

  static constexpr size_t kFixedBytes = 0;

  size_t inline_bytes() const { return length(); }
  size_t length() const { return pieces.length(); }
  bool passes(const Limits& limits, auto check) const {
    return has_valid_id(check) && check(length(), limits.am_short, "am_short_iov length");
  }
  template <size_t kRoom>
  [[gnu::always_inline]] void copy_to(auto*... to) const {
    for (const uct_iov_t& piece : pieces) {
      const size_t length = length_of(piece);
      mlx5::copy_short<kRoom>(piece.buffer, length, to...);
      ((to += length), ...);
    }
  }
};

template <size_t kVectorSize, template <typename> typename Inline>
ucs_status_t post_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t* pieces, size_t count) noexcept {
  if (count != 1) {
    return post<kVectorSize, Inline<ShortIovArguments>, ucs_status_t>(ep, id, pieces, count);
  }
  using Op = Inline<BufferArguments>;
  return post_from_size<kVectorSize, kFewestBlocks<kVectorSize, Op>, Op, ucs_status_t>(
      ep, widened<Op>(id), pieces->buffer, length_of(*pieces));
}

struct BcopyArguments : Message {
  static constexpr size_t kQuickBlocks = 1;

  uct_pack_callback_t pack;
  void* argument;
  size_t flags;

  bool passes(const Limits& /*limits*/, auto check) const { return has_valid_id(check); }
  static bool has_record(Interface& interface) { return interface.buffers.has_free(); }
};

struct ZcopyArguments : Message {
  static constexpr size_t kQuickBlocks = 2;

  const void* head;
  size_t head_length;
  Pieces pieces;
  size_t flags;
  uct_completion_t* completion;

  size_t inline_bytes() const { return head_length; }
  size_t length() const { return head_length + pieces.length(); }
  [[gnu::always_inline]] bool passes(const Limits& limits, auto check) const {
    return has_valid_id(check) && check(head_length, limits.am_header, "am_zcopy header length") &&
           check(pieces.count, limits.am_pieces, "am_zcopy iov count") &&
           check(length(), limits.am_buffer, "am_zcopy length");
  }
  [[gnu::always_inline]] bool is_usual(const Limits& limits) const {
    return id <= header::kIdMask && pieces.is_one_of_at_most(limits.am_buffer - head_length);
  }
};

// Fills the table's places for messages with a transport's ways to run them.
template <size_t kVectorSize, template <typename> typename Inline, typename Bcopy, typename Zcopy>
void install_messages(const Interface& interface, uct_iface_ops_t& ops) {
  install<kVectorSize, Inline<ShortArguments>>(interface, ops.ep_am_short);
  install_call<post_short_iov<kVectorSize, Inline>>(interface, ops.ep_am_short_iov);
  install<kVectorSize, Bcopy>(interface, ops.ep_am_bcopy);
  install<kVectorSize, Zcopy>(interface, ops.ep_am_zcopy);
}

}  // namespace belfry::transport
