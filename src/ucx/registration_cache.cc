#include "ucx/registration_cache.h"

#include <sys/mman.h>
#include <ucm/api/ucm.h>
#include <unistd.h>

extern "C" {
#include <ucs/memory/rcache.h>
}

#include <exception>

#include "ucx/boundary.h"
#include "ucx/component.h"

namespace belfry::ucx {
namespace {

struct Entry {
  ucs_rcache_region_t region;
  void* registration;
};

using Source = RegistrationCache::Source;

ucs_status_t pin(void* source, ucs_rcache_t* /*cache*/, void* failure, ucs_rcache_region_t* region,
                 uint16_t /*flags*/) {
  try {
    reinterpret_cast<Entry*>(region)->registration = static_cast<Source*>(source)->pin(
        reinterpret_cast<void*>(region->super.start), region->super.end - region->super.start,
        (region->prot & PROT_WRITE) != 0);
    return UCS_OK;
  } catch (const std::exception&) {
    *static_cast<std::exception_ptr*>(failure) = std::current_exception();
    return UCS_ERR_IO_ERROR;
  }
}

void unpin(void* source, ucs_rcache_t* /*cache*/, ucs_rcache_region_t* region) {
  static_cast<Source*>(source)->unpin(reinterpret_cast<Entry*>(region)->registration);
}

}  // namespace

std::unique_ptr<RegistrationCache> RegistrationCache::create(Source& source) {
  if (kUcpCachesRegistrations) {
    return nullptr;
  }
  static const ucs_rcache_ops_t ops = [] {
    ucs_rcache_ops_t table{};
    table.mem_reg = pin;
    table.mem_dereg = unpin;
    table.dump_region = [](void*, ucs_rcache_t*, ucs_rcache_region_t*, char* text, size_t) { *text = '\0'; };
    return table;
  }();
  ucs_rcache_params_t params{};
  params.region_struct_size = sizeof(Entry);
#if !BELFRY_UCX_SINCE(17)
  params.alignment = UCS_PGT_ADDR_ALIGN;
  params.max_alignment = getpagesize();
#endif
  params.ucm_events = UCM_EVENT_VM_UNMAPPED;
  params.ucm_event_priority = 1000;
  params.ops = &ops;
  params.context = &source;
  params.flags = UCS_RCACHE_FLAG_PURGE_ON_FORK;
  params.max_regions = ULONG_MAX;
  params.max_size = SIZE_MAX;
  params.max_unreleased = size_t{512} << 20;

  auto cache = std::make_unique<RegistrationCache>(nullptr);
  return ucs_rcache_create(&params, "belfry", nullptr, &cache->cache_) == UCS_OK ? std::move(cache) : nullptr;
}

RegistrationCache::~RegistrationCache() {
  if (cache_ != nullptr) {
    ucs_rcache_destroy(cache_);
  }
}

RegistrationCache::Use RegistrationCache::acquire(void* address, size_t length, bool writable) {
  std::exception_ptr failure;
  ucs_rcache_region_t* region = nullptr;
  const ucs_status_t status = ucs_rcache_get(cache_, address, length,
#if BELFRY_UCX_SINCE(17)
                                             UCS_PGT_ADDR_ALIGN,
#endif
                                             PROT_READ | (writable ? PROT_WRITE : 0), &failure, &region);
  if (status != UCS_OK && failure) {
    std::rethrow_exception(failure);
  }
  check(status, "the registration cache");
  return {.entry = region, .registration = reinterpret_cast<Entry*>(region)->registration};
}

void RegistrationCache::release(void* entry, uct_completion_t* invalidated) noexcept {
  auto* region = static_cast<ucs_rcache_region_t*>(entry);
  if (invalidated != nullptr) {
    ucs_rcache_region_invalidate(
        cache_, region,
        [](void* completion) { complete(static_cast<uct_completion_t*>(completion), UCS_OK); }, invalidated);
  }
  ucs_rcache_region_put(cache_, region);
}

}  // namespace belfry::ucx
