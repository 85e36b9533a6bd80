// What this process has registered, and lately deregistered, so that a report can say what a key covered.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "diag/evidence.h"
#include "verbs/device.h"

namespace belfry::transport {

class KeyLedger {
 public:
  static KeyLedger& instance();

  // Completions and handlers deregister memory before a report is written, so it asks about an earlier
  // moment.
  uint64_t now() const { return removals_.load(std::memory_order_relaxed); }

  void add(const verbs::Device& device, const ibv_mr& region, unsigned access);
  void remove(const verbs::Device& device, uint32_t key) noexcept;
  // Nothing if the key is not live and the record of old ones is no longer complete.
  std::optional<diag::KeyFacts> facts(const verbs::Device& device, uint32_t key, uint64_t moment) const;

 private:
  static constexpr size_t kRemembered = 4096;

  struct Removed {
    uint64_t name;
    diag::KeyFacts facts;
  };

  KeyLedger() { removed_.reserve(kRemembered); }

  mutable std::mutex mutex_;
  std::atomic<uint64_t> removals_ = 0;
  std::unordered_map<uint64_t, diag::KeyFacts> live_;
  std::vector<Removed> removed_;  // removal n is at n % kRemembered
};

}  // namespace belfry::transport
