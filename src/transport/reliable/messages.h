// Active messages on RC and DC. base/post.h says what an operation is.
#pragma once

#include "transport/base/arguments.h"

namespace belfry::transport::reliable {

inline Pool* records_if(const void* completion, Interface& interface) {
  return completion != nullptr ? &interface.records : nullptr;
}

// Only an operation with a completion needs a record and a CQE of its own.
[[gnu::always_inline]] inline ucs_status_t send_zcopy(const auto& lane, mlx5::Control control,
                                                      uct_completion_t* completion) {
  if (completion == nullptr) {
    lane.send(control);
  } else {
    auto& record = lane.interface.records.template take<Operation>();
    record.kind = Operation::Kind::kNotify;
    record.completion = completion;
    control.flags = mlx5::kSignalled;
    lane.send(control, &record);
  }
  return UCS_INPROGRESS;
}

constexpr mlx5::Control message(uint32_t word, size_t segments) {
  return {.opcode = mlx5::Opcode::kSendImmediate,
          .segments = static_cast<uint8_t>(segments),
          .immediate = mlx5::Be32(word)};
}

template <typename Arguments>
struct AmInline : Arguments {
  size_t segments() const { return mlx5::inline_segments(this->length()); }
  static Pool* pool(Interface& /*interface*/) { return nullptr; }

  template <typename Lane>
  [[gnu::always_inline]] ucs_status_t run(const Lane& lane) const {
    const size_t length = this->length();
    this->template copy_to<Lane::kRoom>(mlx5::start_inline(lane.body(), length));
    lane.send(message(this->id, mlx5::inline_segments(length)));
    return UCS_OK;
  }
};

struct AmBcopy : BcopyArguments {
  static size_t segments() { return 1; }
  static Pool* pool(Interface& interface) { return &interface.buffers; }

  [[gnu::always_inline]] ssize_t run(const auto& lane) const {
    size_t length = 0;
    Operation* buffer = pack_buffer(lane.interface, pack, argument, length);
    if (buffer == nullptr) [[unlikely]] {
      return UCS_ERR_INVALID_PARAM;
    }
    lane.send(message(id, write_payload_segment(lane.body(), *buffer, length)), buffer);
    return length;
  }
};

struct AmZcopy : ZcopyArguments {
  size_t head_segments() const { return head_length != 0 ? mlx5::inline_segments(head_length) : 0; }
  size_t segments() const { return head_segments() + pieces.count; }
  Pool* pool(Interface& interface) const { return records_if(completion, interface); }

  template <typename Lane>
  [[gnu::always_inline]] ucs_status_t run(const Lane& lane) const {
    if (head_length != 0) {
      mlx5::copy_short<Lane::kRoom>(mlx5::start_inline(lane.body(), head_length), head, head_length);
    }
    const size_t written = pieces.write_segments(lane.body() + head_segments() * mlx5::kSegmentSize);
    return send_zcopy(lane, message(id, head_segments() + written), completion);
  }
};

}  // namespace belfry::transport::reliable
