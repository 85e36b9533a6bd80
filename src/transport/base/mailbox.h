// How other threads get a word to an interface's own, and wake it if it sleeps.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "verbs/descriptor.h"

namespace belfry::transport {

class Domain;

struct AsyncEvent {
  uint8_t type;  // enum ibv_event_type
  uint32_t qpn;
};

class Mailbox {
 public:
  explicit Mailbox(Domain& domain);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  // Readable after wake(), and while a watched descriptor is.
  int event_fd() const { return epoll_.get(); }
  void watch(int fd);

  void post(AsyncEvent event);
  // The next progress call then looks at everything that another thread may have changed.
  void wake() noexcept;

  // Relaxed, as take() synchronises.
  [[gnu::always_inline]] bool has_mail() const { return has_mail_.load(std::memory_order_relaxed); }
  std::vector<AsyncEvent> take() noexcept;

 private:
  std::atomic<bool> has_mail_ = false;
  Domain& domain_;
  verbs::Descriptor bell_;
  verbs::Descriptor epoll_;
  std::mutex mutex_;  // keeps the flag, the bell and the events in step
  std::vector<AsyncEvent> events_;
};

}  // namespace belfry::transport
