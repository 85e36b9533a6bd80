// Active messages on RC and DC. base/post.h says what an operation is.
#pragma once

#include "transport/base/arguments.h"

namespace belfry::transport::reliable {

// Only an operation with a completion needs a record and a CQE of its own.
[[gnu::always_inline]] inline ucs_status_t send_zcopy(const auto& slot, Interface& interface,
                                                      mlx5::Control control, uct_completion_t* completion) {
  if (completion == nullptr) {
    return slot.send(control, UCS_INPROGRESS);
  }
  auto& record = interface.records.take<Operation>();
  record.kind = Operation::Kind::kNotify;
  record.completion = completion;
  control.flags = mlx5::kSignalled;
  return slot.send(control, UCS_INPROGRESS, {.record = &record});
}

template <typename Lane>
[[gnu::cold, gnu::noinline]] ssize_t send_empty(Lane lane, Operation& buffer, mlx5::Opcode opcode,
                                                size_t segments, uint64_t immediate) {
  lane.interface().buffers.put(buffer);
  return lane.slot().send({.opcode = opcode, .segments = segments, .immediate = immediate}, ssize_t{0});
}

// Sends a packed buffer by a data segment at `offset`, which ends the body. An empty one gets no segment.
[[gnu::always_inline]] inline ssize_t send_packed(const auto& lane, const Packed& packed, size_t offset,
                                                  mlx5::Control control) {
  if (packed.length - 1 < lane.interface().limits.am_buffer) [[likely]] {
    const auto& slot = lane.slot();
    write_payload_segment(slot.body() + offset, *packed.buffer, packed.length);
    ++control.segments;
    return slot.send(control, static_cast<ssize_t>(packed.length), {.buffer = packed.buffer});
  }
  return packed.length == 0 ? send_empty(lane.of_any_size(), *packed.buffer, control.opcode, control.segments,
                                         control.immediate)
                            : Packed::refuse_length(lane.interface(), *packed.buffer, packed.length);
}

constexpr mlx5::Control message(size_t word, size_t segments) {
  return {.opcode = mlx5::Opcode::kSendImmediate, .segments = segments, .immediate = word};
}

template <typename Arguments>
struct AmInline : Arguments {
  static constexpr size_t kFewestSegments = 1;
  static constexpr size_t kQuickBlocks = kMaxWqeBlocks;
  static constexpr size_t kOverhead = mlx5::kInlineHeaderSize + Arguments::kFixedBytes;

  size_t bytes() const { return kOverhead + this->inline_bytes(); }
  [[gnu::always_inline]] bool is_usual(const Limits& limits) const {
    return Arguments::is_usual(limits) && this->length() != 0;
  }
  static bool has_record(Interface& /*interface*/) { return true; }

  template <typename Lane>
  [[gnu::always_inline]] ucs_status_t run(const Lane& lane) const {
    const auto& slot = lane.slot();
    const size_t length = this->length();
    this->template copy_to<Lane::kRoom - mlx5::kInlineHeaderSize>(mlx5::start_inline(slot.body(), length));
    return slot.send(message(this->id, mlx5::inline_segments_if_any(length)), UCS_OK);
  }
};

struct AmBcopy : BcopyArguments {
  static constexpr size_t kFewestSegments = 1;

  static size_t bytes() { return mlx5::kSegmentSize; }

  [[gnu::always_inline]] ssize_t run(const auto& lane) const {
    const Packed packed(lane.interface(), pack, argument);
    return send_packed(lane, packed, 0, message(id, 0));
  }
};

struct AmZcopy : ZcopyArguments {
  static constexpr size_t kFewestSegments = 1;
  static constexpr size_t kOverhead = mlx5::kInlineHeaderSize + mlx5::kSegmentSize;  // with one piece

  size_t head_segments() const { return mlx5::inline_segments_if_any(head_length); }
  size_t bytes() const { return (head_segments() + pieces.count) * mlx5::kSegmentSize; }
  bool has_record(Interface& interface) const {
    return completion == nullptr || interface.records.has_free();
  }

  template <typename Lane>
  [[gnu::always_inline]] ucs_status_t run(const Lane& lane) const {
    Interface& interface = lane.interface();
    const auto& slot = lane.slot();
    const size_t written = pieces.write_segments(slot.body() + head_segments() * mlx5::kSegmentSize);
    if (head_length != 0) {
      mlx5::copy_short<Lane::kRoom>(head, head_length, mlx5::start_inline(slot.body(), head_length));
    }
    return send_zcopy(slot, interface, message(id, head_segments() + written), completion);
  }
};

}  // namespace belfry::transport::reliable
