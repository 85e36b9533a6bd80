// UCX's async thread: its handlers, and the lock that keeps it out of a worker.
#pragma once

#include <pthread.h>
#include <ucs/async/async_fwd.h>

#include <atomic>
#include <chrono>
#include <functional>

#include "ucx/abi.h"

namespace belfry::ucx {

// A worker's async lock, which UCX takes only through a macro of a private header. It is recursive. A lock of
// our own would not do: UCP calls us with this one held, and takes it in its callbacks.
class AsyncLock {
 public:
  explicit AsyncLock(ucs_async_context_t* context);
  AsyncLock(const AsyncLock&) = delete;
  AsyncLock& operator=(const AsyncLock&) = delete;
  ~AsyncLock() = default;

  ucs_async_context_t* context() const { return reinterpret_cast<ucs_async_context_t*>(state_); }
  ucs_async_mode_t mode() const { return mode_; }

  bool try_lock();
  void lock();
  void unlock();

  [[gnu::always_inline]] pthread_t this_thread() const { return thread_pointer() + self_offset_; }
  // Only of a spin lock; otherwise false.
  [[gnu::always_inline]] bool is_held_by(pthread_t thread) const {
    return __atomic_load_n(&quick_state_->spin.owner, __ATOMIC_RELAXED) == thread;
  }

  // The common case without a call: a spin lock that nobody holds, not even this thread.
  [[gnu::always_inline]] bool lock_if_free(pthread_t self) {
    State* state = quick_state_;
    int expected = unlocked_;
    if (!__atomic_compare_exchange_n(&state->spin.super, &expected, locked_, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED)) {
      return false;
    }
    __atomic_store_n(&state->spin.owner, self, __ATOMIC_RELAXED);
    state->spin.count = 1;
    return true;
  }

  // Ends what lock_if_free() began.
  [[gnu::always_inline]] void unlock_outermost() {
    State* state = state_;
    state->spin.count = 0;
    __atomic_store_n(&state->spin.owner, UCS_ASYNC_PTHREAD_ID_NULL, __ATOMIC_RELAXED);
    __atomic_store_n(&state->spin.super, unlocked_, __ATOMIC_RELEASE);
  }

 private:
  // The start of ucs_async_context.
  union State {
    abi::RecursiveSpinlock spin;
    pthread_mutex_t mutex;
    struct {
      pid_t thread;
      int block_count;
    } signal;
    int poll_block;
  };

  static uintptr_t thread_pointer() { return reinterpret_cast<uintptr_t>(__builtin_thread_pointer()); }

  State* state_;
  ucs_async_mode_t mode_;
  State* quick_state_;  // in the other modes, one that is never free
  State never_free_{};
  // The C library's values, which differ between architectures.
  int unlocked_;
  int locked_;
  uintptr_t self_offset_ = pthread_self() - thread_pointer();
};

// Calls back from the async thread until it is destroyed; under the lock, if one is given.
class AsyncHandler {
 public:
  AsyncHandler(int readable_fd, std::function<void()> callback);
  AsyncHandler(std::chrono::duration<double> period, const AsyncLock* lock, std::function<void()> callback);
  AsyncHandler(const AsyncHandler&) = delete;
  AsyncHandler& operator=(const AsyncHandler&) = delete;
  ~AsyncHandler();

 private:
  static void call(int id, ucs_event_set_types_t events, void* self);

  std::function<void()> callback_;
  int id_;
  // UCX waits for a running call, but on a plain counter. This orders what the call did before our end.
  std::atomic<unsigned> calls_ = 0;
};

}  // namespace belfry::ucx
