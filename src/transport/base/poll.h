// The receiving side of the data path. A Transport is an Interface with receive(cqe).
#pragma once

#include "transport/base/interface.h"

namespace belfry::transport {

template <bool kTraced>
[[gnu::always_inline]] inline const mlx5::Cqe& take(Interface& self) {
  const mlx5::Cqe& cqe = self.cq.ring.take();
  if (kTraced) {
    self.tracer.cqe(cqe);
  }
  return cqe;
}

// kCareful is for tracing and for the async thread, so that the usual pass tests for neither.
template <typename Transport, bool kCareful>
[[gnu::noinline]] unsigned run_pass(Transport& self) noexcept {
  mlx5::CompletionRing& ring = self.cq.ring;
  self.tx.begin_pass();
  unsigned room = self.max_poll;
  do {
    if (ring.has_entry(mlx5::CqeOpcode::kReceiveImmediate)) [[likely]] {
      self.template receive<kCareful>(take<kCareful>(self));
    } else if (!ring.has_entry()) {
      break;
    } else if (kCareful && self.is_async_pass && ring.peek().is_error()) {
      self.agenda.add(Agenda::kWork);
      break;
    } else if (ring.peek().opcode() != mlx5::CqeOpcode::kReceiveImmediate) {  // one may have come just now
      self.complete(take<kCareful>(self), !kCareful);
    }
  } while (--room != 0);
  ring.publish();
  self.rx.publish();
  unsigned count = self.max_poll - room;
  if (kCareful && count == 0 && !self.is_async_pass) {
    self.tracer.empty_poll();
  }
  if (room == 0 || self.agenda.has(Agenda::kWork | Agenda::kDoorbells)) {
    count += self.end_busy_pass(count);
  }
  self.tx.end_pass();
  return count;
}

template <typename Transport>
[[gnu::noinline]] unsigned attend(Transport& self) noexcept {
  self.tx.ring_deferred();  // a callback that makes progress may be waiting for the answer to them
  if (self.mailbox.has_mail()) {
    self.agenda.add(Agenda::kWork);
  }
  return self.agenda.has(Agenda::kTracing) ? run_pass<Transport, true>(self)
                                           : run_pass<Transport, false>(self);
}

template <typename Transport>
unsigned progress(uct_iface_h iface) noexcept {
  auto& self = Interface::of<Transport>(iface);
  if (!self.agenda.is_empty() || self.mailbox.has_mail()) [[unlikely]] {
    return attend(self);
  }
  return self.cq.ring.has_entry() ? run_pass<Transport, false>(self) : 0;
}

template <typename Transport>
[[gnu::noinline]] unsigned progress_under_lock(uct_iface_h iface) noexcept {
  const std::lock_guard guard(Interface::of(iface).lock);
  return progress<Transport>(iface);
}

}  // namespace belfry::transport
