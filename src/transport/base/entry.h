// The way into the data path. Whether a call takes the interface's lock is settled when the table is filled.
#pragma once

#include "transport/base/interface.h"

namespace belfry::transport {

[[gnu::always_inline]] inline Interface& interface_of(uct_iface_h iface) { return Interface::of(iface); }
[[gnu::always_inline]] inline Interface& interface_of(uct_ep_h ep) { return Interface::of(ep->iface); }

template <auto kCall, typename Result, typename Handle, typename... Args>
[[gnu::noinline]] Result call_after_waiting(Handle handle, Args... args) noexcept {
  const std::lock_guard guard(interface_of(handle).lock);
  return kCall(handle, args...);
}

template <auto kCall, typename Result, typename Handle, typename... Args>
[[gnu::noinline]] Result call_under_lock(Handle handle, Args... args) noexcept {
  ucx::AsyncLock& lock = interface_of(handle).lock;
  const pthread_t self = lock.this_thread();
  if (lock.is_held_by(self)) {
    return kCall(handle, args...);
  }
  if (!lock.lock_if_free(self)) [[unlikely]] {
    return call_after_waiting<kCall, Result>(handle, args...);
  }
  const Result result = kCall(handle, args...);
  lock.unlock_outermost();
  return result;
}

// Puts a function into its place in the table.
template <auto kCall, typename Result, typename Handle, typename... Args>
void install_call(const Interface& interface, Result (*&place)(Handle, Args...)) {
  place = interface.needs_lock ? call_under_lock<kCall, Result, Handle, Args...> : kCall;
}

}  // namespace belfry::transport
