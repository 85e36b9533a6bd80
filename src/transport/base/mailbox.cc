#include "transport/base/mailbox.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <utility>

#include "transport/domain.h"

namespace belfry::transport {

Mailbox::Mailbox(Domain& domain)
    : domain_(domain),
      bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "eventfd"),
      epoll_(epoll_create1(EPOLL_CLOEXEC), "epoll_create1") {
  watch(bell_.get());
  domain_.add_listener(*this);
}

Mailbox::~Mailbox() { domain_.remove_listener(*this); }

void Mailbox::watch(int fd) {
  epoll_event readable{.events = EPOLLIN, .data = {}};
  verbs::check(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &readable), "epoll_ctl");
}

void Mailbox::post(AsyncEvent event) {
  {
    const std::scoped_lock lock(mutex_);
    events_.push_back(event);
  }
  wake();
}

void Mailbox::wake() noexcept {
  const std::scoped_lock lock(mutex_);
  if (!has_mail_.exchange(true)) {
    eventfd_write(bell_.get(), 1);
  }
}

std::vector<AsyncEvent> Mailbox::take() noexcept {
  const std::scoped_lock lock(mutex_);
  if (has_mail_.exchange(false)) {
    eventfd_t rung = 0;
    eventfd_read(bell_.get(), &rung);
  }
  return std::exchange(events_, {});
}

}  // namespace belfry::transport
