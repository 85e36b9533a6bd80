// What must happen when a WQE, or on UD a packet, has completed. Most need no such record.
#pragma once

#include "mlx5/send_ring.h"
#include "transport/memory/item_queue.h"

namespace belfry::transport {

// The payload or the reply follows it. It belongs to its list from the post until the completion.
struct alignas(64) Operation : PoolItem {
  enum class Kind : uint8_t {
    kBuffer,  // nothing but the buffer to free; no field below `kind` is set
    kNotify,  // from here on there may be a completion
    kCancelled,
    kUnpack,
    kFetch32,
    kFetch64,
  };

  uint16_t end;  // the counter's value once it has completed
  Kind kind;
  uct_completion_t* completion;
  uct_unpack_callback_t unpack;
  void* target;
  uint32_t length;
  mlx5::Be32 header;  // of a UD packet
  uint8_t pieces;     // of a UD packet that is still in the user's memory

  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
  uct_completion_t* waiter() const { return kind == Kind::kBuffer ? nullptr : completion; }

  // Frees the record, and gives the user the result.
  void finish(ucs_status_t status);
};

static_assert(sizeof(Operation) == 64);

class OperationList : public ItemQueue<Operation> {
 public:
  // Frees the plain buffers that `counter` has passed, and returns the first other record that it has passed.
  // That one's callback may change anything, so the caller finishes it, then looks again.
  [[gnu::always_inline]] Operation* retire(uint16_t counter) {
    while (!empty() && mlx5::has_reached(counter, front()->end)) {
      Operation& operation = pop();
      if (operation.kind != Operation::Kind::kBuffer) {
        return &operation;
      }
      operation.home->put(operation);
    }
    return nullptr;
  }

  void finish_all(ucs_status_t status) {
    while (!empty()) {
      pop().finish(status);
    }
  }
};

}  // namespace belfry::transport
