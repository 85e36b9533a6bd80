// What must happen when a WQE, or on UD a packet, has completed. Most need no such record.
#pragma once

#include "mlx5/send_ring.h"
#include "transport/memory/item_queue.h"
#include "ucx/component.h"

namespace belfry::transport {

// The payload or the reply follows it. It belongs to its list from the post until the completion.
struct alignas(64) Operation : PoolItem {
  enum class Kind : uint8_t {
    kBuffer,   // nothing but the buffer to free; the completion is not set
    kBuffers,  // and a chain of further ones
    kNotify,   // has a completion, and the rest may have one
    kCancelled,
    kUnpack,  // from here on, with a reply for the user
    kFetch32,
    kFetch64,
  };

  uint16_t end;  // the counter's value once it has completed
  Kind kind;
  uint8_t pieces;  // of a UD packet that is still in the user's memory
  uint32_t length;
  uct_completion_t* completion;
  union {
    uct_unpack_callback_t unpack;
    PoolItem** chain_end;
    uint32_t header;  // of a UD packet
  };
  void* target;  // of a reply; or a chain's start; or the UD endpoint that gave it up

  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
  uct_completion_t* waiter() const { return kind < Kind::kNotify ? nullptr : completion; }

  // Frees the record, and gives the user the result.
  [[gnu::always_inline]] void finish(ucs_status_t status) {
    if (kind == Kind::kNotify) [[likely]] {
      ucx::complete(release(), status);
      return;
    }
    if (kind >= Kind::kUnpack) {
      if (status == UCS_OK) {
        hand_over();
      }
    } else if (kind == Kind::kCancelled) {
      status = UCS_ERR_CANCELED;
    } else {
      if (kind == Kind::kBuffers) {
        home->put_chain(*static_cast<PoolItem*>(target), *chain_end);
      }
      home->put(*this);
      return;
    }
    if (uct_completion_t* const user = release()) {
      ucx::complete(user, status);
    }
  }

 private:
  [[gnu::always_inline]] uct_completion_t* release() {
    uct_completion_t* const user = completion;
    home->put(*this);
    return user;
  }

  [[gnu::always_inline]] void hand_over() {
    if (kind == Kind::kUnpack) {
      unpack(target, payload(), length);
    } else if (kind == Kind::kFetch64) {
      *static_cast<uint64_t*>(target) = mlx5::load<uint64_t>(payload());
    } else {
      // The adapter turns only 64-bit replies to host order.
      *static_cast<uint32_t*>(target) = mlx5::load<mlx5::Be32>(payload()).get();
    }
  }
};

static_assert(sizeof(Operation) == 64);

// Buffers that WQEs in flight read from. They are freed many at a time, with no visit to each.
class SpentBuffers {
 public:
  bool empty() const { return end_ == &first_; }

  [[gnu::always_inline]] void add(PoolItem& buffer) {
    *end_ = &buffer;
    end_ = &buffer.next;
  }

  // Makes the first a record that stands for them all.
  Operation& take_all() {
    auto& record = static_cast<Operation&>(*first_);
    record.kind = end_ == &record.next ? Operation::Kind::kBuffer : Operation::Kind::kBuffers;
    record.target = record.next;
    record.chain_end = std::exchange(end_, &first_);
    return record;
  }

 private:
  PoolItem* first_ = nullptr;
  PoolItem** end_ = &first_;
};

class OperationList : public ItemQueue<Operation> {
 public:
  [[gnu::always_inline]] bool has_due(uint16_t counter) const {
    return !empty() && mlx5::has_reached(counter, front()->end);
  }
  // A record's callback may change anything, so they are taken one at a time.
  [[gnu::always_inline]] Operation* take_due(uint16_t counter) { return has_due(counter) ? &pop() : nullptr; }

  void finish_all(ucs_status_t status) {
    while (!empty()) {
      pop().finish(status);
    }
  }
};

}  // namespace belfry::transport
