// The kernel's event files: one for a context's async events, and one for each completion channel.
#pragma once

#include <cstdint>
#include <deque>

#include "sim/posix.h"

namespace belfry::sim {

// An object's share of one event file.
struct EventSource {
  uint64_t user_handle = 0;
  uint32_t posted = 0;
};

class EventQueue {
 public:
  enum class Kind { kAsync, kCompletion };

  // `reader` receives the end that the program reads.
  EventQueue(Kind kind, File& reader);

  void post(EventSource& source, uint32_t type = 0);

  // Takes back a dying object's unread events. Returns how many were read: libibverbs waits until
  // so many have been acknowledged.
  uint32_t withdraw(const EventSource& source);

  // Moves events that did not fit into the pipe.
  void flush();

 private:
  // A completion event is the first half.
  struct Event {
    uint64_t element;
    uint64_t type;
  };

  size_t event_size_;
  File pipe_;
  std::deque<Event> backlog_;
};

}  // namespace belfry::sim
