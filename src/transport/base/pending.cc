// Pending requests and owed control messages: who may send, and whose turn it is.
#include "transport/base/interface.h"

namespace belfry::transport {
namespace {

// So that a request which always has more to send cannot keep a progress call from returning.
constexpr unsigned kRequestsPerPass = 256;

}  // namespace

ucs_status_t Interface::admit(Endpoint& ep, Traffic traffic) {
  if (ep.has_failed() || !ep.peer) [[unlikely]] {
    return ep.has_failed() ? ep.status : UCS_ERR_NOT_CONNECTED;
  }
  if (!may_pass_pending(ep)) {
    return UCS_ERR_NO_RESOURCE;
  }
  if (!has_shared_resources()) [[unlikely]] {
    // Buffers come back only with a completion.
    if (!buffers.reserve(buffers_per_post_)) {
      flush_all();
    }
    return UCS_ERR_NO_RESOURCE;
  }
  return has_resources(ep, traffic) ? UCS_OK : UCS_ERR_NO_RESOURCE;
}

[[gnu::always_inline]] inline void Interface::keep_pending(Endpoint& ep, uct_pending_req_t& request,
                                                           bool may_run_async, bool first) {
  if (ep.pending.empty() && !ep.has_failed()) {
    ++waiting_endpoints_;
  }
  ++ep.pending_count;
  first ? ep.pending.push_front(request, may_run_async) : ep.pending.push_back(request, may_run_async);
}

[[gnu::always_inline]] inline uct_pending_req_t& Interface::take_pending(Endpoint& ep) {
  uct_pending_req_t& request = ep.pending.pop();
  --ep.pending_count;
  if (ep.pending.empty() && !ep.has_failed()) [[unlikely]] {
    --waiting_endpoints_;
  }
  return request;
}

void Interface::mark_failed(Endpoint& ep, ucs_status_t status) {
  if (!ep.has_failed()) {
    waiting_endpoints_ -= ep.pending.empty() ? 0 : 1;
    ep.status = status;
  }
  ep.is_doomed = ep.owes_control = ep.owes_probe = false;
  ep.unlink();
  close_fast_path(ep);
}

ucs_status_t Interface::add_pending(uct_ep_h handle, uct_pending_req_t* request, unsigned flags) noexcept {
  Interface& self = of(handle->iface);
  Endpoint& ep = Endpoint::of(handle);
  const bool may_run_async = (flags & UCT_CB_FLAG_ASYNC) != 0;
  if (self.may_pass_pending(ep) || ep.has_failed()) {
    return self.add_first_pending(ep, *request, may_run_async);
  }
  self.keep_pending(ep, *request, may_run_async, false);
  return UCS_OK;
}

[[gnu::noinline]] ucs_status_t Interface::add_first_pending(Endpoint& ep, uct_pending_req_t& request,
                                                            bool may_run_async) noexcept {
  if (admit(ep, Traffic::kMessage) != UCS_ERR_NO_RESOURCE) {
    return UCS_ERR_BUSY;
  }
  ep.next_is_message &= ep.pending.empty();  // that refusal was of this request, and not of the first
  keep_pending(ep, request, may_run_async, false);
  close_fast_path(ep);
  schedule(ep);
  return UCS_OK;
}

ucs_status_t Interface::check_endpoint(uct_ep_h handle, unsigned flags,
                                       uct_completion_t* completion) noexcept {
  Endpoint& ep = Endpoint::of(handle);
  return flags != 0        ? UCS_ERR_INVALID_PARAM
         : ep.has_failed() ? ep.status
                           : of(ep.iface).check(ep, completion);
}

ucs_status_t Interface::flush_endpoint(uct_ep_h handle, unsigned flags,
                                       uct_completion_t* completion) noexcept {
  Interface& self = of(handle->iface);
  Endpoint& ep = Endpoint::of(handle);
  if (flags != UCT_FLUSH_FLAG_LOCAL || ep.has_failed() || !ep.pending.empty() || self.agenda.depth() != 0) {
    return self.flush_carefully(ep, flags, completion);
  }
  return self.flush(ep, false, completion);
}

[[gnu::noinline]] ucs_status_t Interface::flush_carefully(Endpoint& ep, unsigned flags,
                                                          uct_completion_t* completion) noexcept {
  const bool cancels = (flags & UCT_FLUSH_FLAG_CANCEL) != 0;
  ucs_status_t status = UCS_ERR_NO_RESOURCE;
  if (ep.has_failed() && !ep.is_cancelled) {
    // A completion that is called before the handler must not take this for success.
    status = ep.handler_knows || cancels ? UCS_OK : ep.status;
  } else if (cancels || ep.is_cancelled) {
    mark_failed(ep, UCS_ERR_CANCELED);
    status = cancel(ep, completion);
    ep.is_cancelled = true;
  } else if (may_pass_pending(ep)) {
    status = flush(ep, (flags & ucx::kFlushRemote) != 0, completion);
  }
  tx.ring_deferred();
  return status;
}

void Interface::purge_pending(Endpoint& ep, uct_pending_purge_callback_t callback, void* argument) {
  // The callback may add requests, or destroy the endpoint.
  PendingQueue purged;
  ep.next_is_message = false;
  while (!ep.pending.empty()) {
    purged.push_back(take_pending(ep), false);
  }
  while (!purged.empty()) {
    uct_pending_req_t& request = purged.pop();
    if (callback != nullptr) {
      callback(&request, argument);
    } else {
      ucx::log(UCS_LOG_LEVEL_WARN, "a pending request was dropped: its purge had no callback");
    }
  }
}

[[gnu::noinline]] void Interface::schedule(Endpoint& ep) {
  if (ep.has_duties()) {
    duties_.push_back(ep);
  } else if (ep.pending.empty() || ep.has_failed()) {
    return;
  } else if (!ep.is_linked()) {
    ready_.push_back(ep);
  }
  agenda.add(Agenda::kWork);
}

// An endpoint stays on the list until it has none left, and each send CQE brings another try.
unsigned Interface::do_duties() {
  unsigned failed = 0;
  duties_.for_each([&](Endpoint& ep) {
    if (ep.is_doomed && is_async_pass) {
      agenda.add(Agenda::kWork);
    } else if (ep.is_doomed) {
      if (const std::optional<diag::Cause> cause = ripen(ep)) {
        Failure failure(*cause);
        fail(ep, failure);
        ++failed;
      }
    } else {
      send_owed(ep);
      if (!ep.has_duties()) {
        ep.pending.empty() ? ep.unlink() : ready_.push_back(ep);
      }
    }
    wants_housekeeping_ |= !duties_.empty();
  });
  return failed;
}

unsigned Interface::dispatch_pending() {
  List<Endpoint, Scheduled> later;
  unsigned calls = 0;
  is_dispatching_ = true;
  while (!ready_.empty() && calls < kRequestsPerPass) {
    Endpoint& ep = ready_.pop_front();
    if (ep.pending.empty()) {
      continue;
    }
    serving_ = &ep;
    if (admit(ep, ep.next_is_message ? Traffic::kMessage : Traffic::kMemory) == UCS_OK) {
      calls += serve(ep, kRequestsPerPass - calls, later);
    } else if (has_shared_resources()) {
      wait(ep);
    } else {
      ready_.push_front(ep);
      wants_housekeeping_ = true;
      break;
    }
  }
  serving_ = nullptr;
  is_dispatching_ = false;
  if (!later.empty() || calls >= kRequestsPerPass) {
    ready_.append(later);
    agenda.add(Agenda::kWork);
  }
  return calls;
}

// Runs one request; or more, while nobody else waits and there are resources.
unsigned Interface::serve(Endpoint& ep, unsigned budget, List<Endpoint, Scheduled>& later) {
  Watch watch(*this, ep);
  const bool is_async = is_async_pass;
  unsigned left = budget;
  bool is_stuck = false;
  do {
    const bool may_run_async = PendingQueue::may_run_async(ep.pending.front());
    if (is_async && !may_run_async) [[unlikely]] {
      is_stuck = true;
      break;
    }
    uct_pending_req_t& request = take_pending(ep);
    const ucs_status_t status = request.func(&request);
    if (watch.is_gone()) [[unlikely]] {
      return budget - left + 1;
    }
    if (status != UCS_OK) [[unlikely]] {
      keep_pending(ep, request, may_run_async, true);
      is_stuck = status != UCS_INPROGRESS;
      if (is_stuck) {
        break;
      }
    }
  } while (--left != 0 && !ep.pending.empty() && ready_.empty() &&
           ((ep.quota != 0 && Transmitter::has_fast_room(*ep.queue, 1) && buffers.has_free()) ||
            admit(ep, Traffic::kMemory) == UCS_OK));

  if (!ep.pending.empty() && !ep.has_failed()) {
    close_fast_path(ep);
    if (!ep.has_duties()) {
      (is_stuck ? later : ready_).push_back(ep);
    }
  }
  return budget - left;
}

}  // namespace belfry::transport
