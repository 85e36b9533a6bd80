// UCX's async thread: its handlers, and the lock that keeps it out of a worker.
#pragma once

#include <pthread.h>
#include <ucs/async/async_fwd.h>

#include <chrono>
#include <functional>

namespace belfry::ucx {

// A worker's async lock, which UCX takes only through a macro of a private header. It is recursive. A lock of
// our own would not do: UCP calls us with this one held, and takes it in its callbacks.
class AsyncLock {
 public:
  explicit AsyncLock(ucs_async_context_t* context);

  ucs_async_context_t* context() const { return reinterpret_cast<ucs_async_context_t*>(state_); }
  ucs_async_mode_t mode() const { return mode_; }

  [[gnu::always_inline]] void lock() {
    if (mode_ != UCS_ASYNC_MODE_THREAD_SPINLOCK) [[unlikely]] {
      lock_otherwise();
      return;
    }
    const pthread_t self = pthread_self();
    if (__atomic_load_n(&state_->spin.owner, __ATOMIC_RELAXED) != self) {
      pthread_spin_lock(&state_->spin.lock);
      __atomic_store_n(&state_->spin.owner, self, __ATOMIC_RELAXED);
    }
    ++state_->spin.count;
  }

  [[gnu::always_inline]] void unlock() {
    if (mode_ != UCS_ASYNC_MODE_THREAD_SPINLOCK) [[unlikely]] {
      unlock_otherwise();
    } else if (--state_->spin.count == 0) {
      __atomic_store_n(&state_->spin.owner, UCS_ASYNC_PTHREAD_ID_NULL, __ATOMIC_RELAXED);
      pthread_spin_unlock(&state_->spin.lock);
    }
  }

 private:
  // The start of ucs_async_context.
  union State {
    struct {
      pthread_spinlock_t lock;
      int count;
      pthread_t owner;
    } spin;
    pthread_mutex_t mutex;
    struct {
      pid_t thread;
      int block_count;
    } signal;
    int poll_block;
  };

  void lock_otherwise();
  void unlock_otherwise();

  State* state_;
  ucs_async_mode_t mode_;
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
};

}  // namespace belfry::ucx
