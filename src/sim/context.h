// One open device file, and the objects made through it.
#pragma once

#include <map>
#include <memory>

#include "sim/doorbells.h"
#include "sim/queue_pair.h"

namespace belfry::sim {

// Objects by their handles, the oldest first.
template <typename T>
class Handles {
 public:
  uint32_t add(std::unique_ptr<T> object) {
    objects_.emplace(next_, std::move(object));
    return next_++;
  }

  T* find(uint32_t handle) const {
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second.get();
  }

  T& at(uint32_t handle) const {
    T* object = find(handle);
    require(object != nullptr);
    return *object;
  }

  bool was_issued(uint32_t handle) const { return handle < next_; }

  std::unique_ptr<T> remove(uint32_t handle) {
    require(at(handle).users == 0, EBUSY);
    return std::move(objects_.extract(handle).mapped());
  }

  size_t size() const { return objects_.size(); }
  auto begin() const { return objects_.begin(); }
  auto end() const { return objects_.end(); }

 private:
  std::map<uint32_t, std::unique_ptr<T>> objects_;
  uint32_t next_ = 0;
};

// A CQ's number is this far above its handle, so that an arm doorbell is never all zeros.
inline constexpr uint32_t kFirstCqn = 1;

struct AddressHandle {
  Use<ProtectionDomain> domain;
  Tally live{counters.live_ahs};
  static constexpr unsigned users = 0;
};

// Members come after those that they use.
struct Context {
  unsigned device;
  DoorbellPages doorbells;
  EventQueue async_events;
  bool devx;
  bool dead = false;                                      // after a fatal device event
  std::map<int, std::shared_ptr<EventQueue>> channels{};  // by the program's descriptor
  const DoorbellPage* arm_page = nullptr;                 // libmlx5 puts all CQs on one
  std::vector<CompletionQueue*> armable{};
  Handles<ProtectionDomain> domains{};
  Handles<MemoryRegion> regions{};
  Handles<AddressHandle> address_handles{};
  Handles<CompletionQueue> cqs{};
  Handles<SharedReceiveQueue> srqs{};
  Handles<QueuePair> qps{};
  Tally live{counters.live_contexts};
};

}  // namespace belfry::sim
