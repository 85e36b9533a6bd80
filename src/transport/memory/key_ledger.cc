#include "transport/memory/key_ledger.h"

namespace belfry::transport {
namespace {

// Keys are unique only within a device.
uint64_t name_of(const verbs::Device& device, uint32_t key) {
  return std::hash<std::string>()(device.name()) << 32 | key;
}

}  // namespace

KeyLedger& KeyLedger::instance() {
  static auto* const ledger = new KeyLedger;  // other exit handlers still deregister memory
  return *ledger;
}

void KeyLedger::add(const verbs::Device& device, const ibv_mr& region, unsigned access) {
  const std::scoped_lock lock(mutex_);
  live_[name_of(device, region.lkey)] = {.state = diag::KeyState::kLive,
                                         .address = reinterpret_cast<uintptr_t>(region.addr),
                                         .length = region.length,
                                         .access = access};
}

void KeyLedger::remove(const verbs::Device& device, uint32_t key) noexcept {
  const std::scoped_lock lock(mutex_);
  if (const auto entry = live_.extract(name_of(device, key))) {
    const size_t place = removals_++ % kRemembered;
    removed_.resize(std::max(removed_.size(), place + 1));
    removed_[place] = {entry.key(), entry.mapped()};
  }
}

std::optional<diag::KeyFacts> KeyLedger::facts(const verbs::Device& device, uint32_t key,
                                               uint64_t moment) const {
  const std::scoped_lock lock(mutex_);
  const uint64_t name = name_of(device, key);
  // A key comes back with later regions. The first to end after the moment is the one that had it then.
  const auto live = live_.find(name);
  std::optional<diag::KeyFacts> found = live != live_.end() ? std::optional(live->second) : std::nullopt;
  for (uint64_t n = removals_; n > removals_ - removed_.size() && (n > moment || !found); --n) {
    if (const Removed& entry = removed_[(n - 1) % kRemembered]; entry.name == name) {
      found = entry.facts;
      found->state = n <= moment ? diag::KeyState::kDeregistered : diag::KeyState::kLive;
    }
  }
  return !found && removals_ <= kRemembered ? std::optional(diag::KeyFacts{}) : found;
}

}  // namespace belfry::transport
