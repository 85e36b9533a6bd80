#include "transport/memory/registration.h"

#include <fmt/core.h>

#include "transport/memory/key_ledger.h"

namespace belfry::transport {

Registration::Registration(const verbs::Device& device, void* address, size_t length, unsigned access)
    : device_(device), region_(ibv_reg_mr(device.pd(), address, length, access)), access_(access) {
  if (!region_) {
    const int code = errno;
    verbs::throw_error(code, fmt::format("ibv_reg_mr of {} bytes at {}", length, address));
  }
  KeyLedger::instance().add(device, *region_, access);
}

verbs::MemoryRegion Registration::surrender() noexcept {
  if (region_) {
    KeyLedger::instance().remove(device_, region_->lkey);
  }
  return std::move(region_);
}

}  // namespace belfry::transport
