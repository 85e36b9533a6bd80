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

// Returns how many entries it left room for. kCareful is for tracing and for the async thread, so that the
// usual pass tests for neither.
template <bool kCareful, typename Transport>
[[gnu::always_inline]] inline unsigned take_entries(Transport& self, mlx5::Glance next) {
  for (unsigned room = self.max_poll;;) {
    if (next.is(mlx5::CqeOpcode::kReceiveImmediate)) [[likely]] {
      self.template receive<kCareful>(take<kCareful>(self));
    } else if (!kCareful && next.is(mlx5::CqeOpcode::kRequest)) {
      self.complete_run();
    } else if (!kCareful && next.is(mlx5::CqeOpcode::kRequestError)) {
      self.fail_run();
    } else if (kCareful && self.is_async_pass && self.cq.ring.peek().is_error()) {
      self.agenda.add(Agenda::kWork);
      return room;
    } else {
      self.complete_one(take<kCareful>(self));
    }
    if (--room == 0) [[unlikely]] {
      self.grow_if_behind();
      return 0;
    }
    next = self.cq.ring.glance();
    if (!next.is_entry()) {
      return room;
    }
  }
}

// Unless it is careful, `first` must be an entry.
template <typename Transport, bool kCareful>
[[gnu::noinline]] unsigned run_pass(uct_iface_h iface, mlx5::Glance first) noexcept {
  auto& self = Interface::of<Transport>(iface);
  self.begin_pass();
  const unsigned room = !kCareful || first.is_entry() ? take_entries<kCareful>(self, first) : self.max_poll;
  unsigned count = self.max_poll - room;
  if (self.rx.has_batch_to_publish()) {
    self.publish_receives();
  }
  if (kCareful && count == 0 && !self.is_async_pass) {
    self.tracer.empty_poll();
  }
  if (self.agenda.has(Agenda::kWork | Agenda::kDoorbells)) [[unlikely]] {
    count += self.run_agenda();
  }
  self.end_pass();
  return count;
}

template <typename Transport>
[[gnu::noinline]] unsigned attend(uct_iface_h iface) noexcept {
  auto& self = Interface::of<Transport>(iface);
  const unsigned count = self.catch_up();
  const mlx5::Glance first = self.cq.ring.glance();
  return count + (first.is_entry() && !self.agenda.has(Agenda::kTracing)
                      ? run_pass<Transport, false>(iface, first)
                      : run_pass<Transport, true>(iface, first));
}

template <typename Transport>
unsigned progress(uct_iface_h iface) noexcept {
  auto& self = Interface::of<Transport>(iface);
  if (!self.agenda.is_empty() || self.mailbox.has_mail()) [[unlikely]] {
    return attend<Transport>(iface);
  }
  const mlx5::Glance first = self.cq.ring.glance();
  return first.is_entry() ? run_pass<Transport, false>(iface, first) : 0;
}

}  // namespace belfry::transport
