#include "sim/events.h"

#include <fcntl.h>

#include <array>
#include <cstring>
#include <vector>

#include "sim/counters.h"

namespace belfry::sim {
namespace {

constexpr size_t kBatchBytes = 4096;  // a pipe takes this much whole or not at all

}  // namespace

EventQueue::EventQueue(Kind kind, File& reader)
    : event_size_(kind == Kind::kAsync ? sizeof(Event) : sizeof(Event::element)) {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "pipe2");
  reader = File(ends[0]);
  const File writer(ends[1]);
  // Opened anew, our end both reads and writes, and never blocks whatever the program does with its own.
  const std::string path = "/proc/self/fd/" + std::to_string(writer.get());
  pipe_ = File(checked(open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC), path));
}

void EventQueue::post(EventSource& source, uint32_t type) {
  backlog_.push_back({source.user_handle, type});
  ++source.posted;
  ++(event_size_ == sizeof(Event) ? counters.async_events : counters.cq_events);
  flush();
}

void EventQueue::flush() {
  while (!backlog_.empty()) {
    std::array<std::byte, kBatchBytes> batch;
    const size_t count = std::min(backlog_.size(), batch.size() / event_size_);
    for (size_t index = 0; index < count; ++index) {
      std::memcpy(&batch[index * event_size_], &backlog_[index], event_size_);
    }
    if (write(pipe_.get(), batch.data(), count * event_size_) <= 0) {
      return;
    }
    backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<ptrdiff_t>(count));
  }
}

uint32_t EventQueue::withdraw(const EventSource& source) {
  if (source.posted == 0) {
    return 0;
  }
  std::vector<Event> unread;
  std::array<std::byte, kBatchBytes> batch;
  for (ssize_t size = 0; (size = read(pipe_.get(), batch.data(), batch.size())) > 0;) {
    for (size_t offset = 0; offset < static_cast<size_t>(size); offset += event_size_) {
      std::memcpy(&unread.emplace_back(), &batch[offset], event_size_);
    }
  }
  backlog_.insert(backlog_.begin(), unread.begin(), unread.end());
  const size_t withdrawn =
      std::erase_if(backlog_, [&](const Event& event) { return event.element == source.user_handle; });
  flush();
  return source.posted - withdrawn;
}

}  // namespace belfry::sim
