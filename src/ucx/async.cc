#include "ucx/async.h"

#include <sched.h>
#include <ucs/time/time_def.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "ucx/abi.h"
#include "ucx/boundary.h"

extern "C" double ucs_get_cpu_clocks_per_sec();

namespace belfry::ucx {
namespace {

// The mode follows the lock, whose size depends on whether UCX was built with assertions. A context for
// polling has nothing but zeros before it.
size_t find_mode_word() {
  alignas(16) std::array<unsigned, 128> context{};
  check(abi::ucs_async_context_init(context.data(), UCS_ASYNC_MODE_POLL), "ucs_async_context_init");
  const auto word = std::ranges::find(context, UCS_ASYNC_MODE_POLL) - context.begin();
  abi::ucs_async_context_cleanup(context.data());
  return word;
}

ucs_async_mode_t mode_of(const ucs_async_context_t* context) {
  static const size_t word = find_mode_word();
  return static_cast<ucs_async_mode_t>(reinterpret_cast<const unsigned*>(context)[word]);
}

}  // namespace

AsyncLock::AsyncLock(ucs_async_context_t* context)
    : state_(reinterpret_cast<State*>(context)),
      mode_(mode_of(context)),
      quick_state_(mode_ == UCS_ASYNC_MODE_THREAD_SPINLOCK ? state_ : &never_free_) {
  pthread_spinlock_t probe{};
  pthread_spin_init(&probe, PTHREAD_PROCESS_PRIVATE);
  unlocked_ = probe;
  pthread_spin_lock(&probe);
  never_free_.spin.super = locked_ = probe;
  pthread_spin_unlock(&probe);
}

bool AsyncLock::try_lock() {
  const pthread_t self = this_thread();
  if (lock_if_free(self)) {
    return true;
  }
  if (mode_ == UCS_ASYNC_MODE_THREAD_SPINLOCK) {
    const bool is_ours = is_held_by(self);
    if (is_ours) {
      ++state_->spin.count;
    }
    return is_ours;
  }
  if (mode_ == UCS_ASYNC_MODE_THREAD_MUTEX) {
    return pthread_mutex_trylock(&state_->mutex) == 0;
  }
  ++(mode_ == UCS_ASYNC_MODE_SIGNAL ? state_->signal.block_count : state_->poll_block);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return true;
}

[[gnu::flatten]] void AsyncLock::lock() {
  if (mode_ == UCS_ASYNC_MODE_THREAD_MUTEX) {
    pthread_mutex_lock(&state_->mutex);
    return;
  }
  // Not pthread_spin_lock(): ThreadSanitizer would wait for a pthread_spin_unlock() that never comes.
  while (!try_lock()) {
    sched_yield();
  }
}

void AsyncLock::unlock() {
  if (mode_ == UCS_ASYNC_MODE_THREAD_SPINLOCK) {
    if (--state_->spin.count == 0) {
      unlock_outermost();
    }
  } else if (mode_ == UCS_ASYNC_MODE_THREAD_MUTEX) {
    pthread_mutex_unlock(&state_->mutex);
  } else {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    --(mode_ == UCS_ASYNC_MODE_SIGNAL ? state_->signal.block_count : state_->poll_block);
  }
}

AsyncHandler::AsyncHandler(int readable_fd, std::function<void()> callback)
    : callback_(std::move(callback)), id_(readable_fd) {
  check(ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, readable_fd, UCS_EVENT_SET_EVREAD, call,
                                    this, nullptr),
        "ucs_async_set_event_handler");
}

AsyncHandler::AsyncHandler(std::chrono::duration<double> period, const AsyncLock* lock,
                           std::function<void()> callback)
    : callback_(std::move(callback)), id_(-1) {
  const auto ticks = static_cast<ucs_time_t>(period.count() * ucs_get_cpu_clocks_per_sec());
  check(ucs_async_add_timer(lock != nullptr ? lock->mode() : UCS_ASYNC_MODE_THREAD_SPINLOCK, ticks, call,
                            this, lock != nullptr ? lock->context() : nullptr, &id_),
        "ucs_async_add_timer");
}

AsyncHandler::~AsyncHandler() {
  ucs_async_remove_handler(id_, 1);
  calls_.load(std::memory_order_acquire);
}

void AsyncHandler::call(int /*id*/, ucs_event_set_types_t /*events*/, void* self) {
  auto& handler = *static_cast<AsyncHandler*>(self);
  guarded("belfry", [&] { handler.callback_(); });
  handler.calls_.fetch_add(1, std::memory_order_release);
}

}  // namespace belfry::ucx
