#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace belfry::sim {

// A mutex that a signal handler can ask whether its own thread holds it.
class Lock {
 public:
  void lock() {
    mutex_.lock();
    holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }

  bool try_lock() {
    if (!mutex_.try_lock()) {
      return false;
    }
    holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    return true;
  }

  void unlock() {
    holder_.store({}, std::memory_order_relaxed);
    mutex_.unlock();
  }

  bool is_mine() const { return holder_.load(std::memory_order_relaxed) == std::this_thread::get_id(); }

 private:
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;
};

}  // namespace belfry::sim
