// UCX's registration cache, for the versions whose UCP has none in front of us. UCX's memory hooks tell it of
// every unmapping, so it never serves a stale page.
#pragma once

#include <uct/api/uct.h>

#include <memory>

struct ucs_rcache;

namespace belfry::ucx {

class RegistrationCache {
 public:
  // What the cache keeps is its caller's business.
  class Source {
   public:
    virtual void* pin(void* address, size_t length, bool writable) = 0;
    virtual void unpin(void* registration) noexcept = 0;

   protected:
    ~Source() = default;
  };

  struct Use {
    void* entry;
    void* registration;
  };

  // Null when this UCX needs none, or its memory hooks do not work.
  static std::unique_ptr<RegistrationCache> create(Source& source);

  explicit RegistrationCache(ucs_rcache* cache) : cache_(cache) {}
  RegistrationCache(const RegistrationCache&) = delete;
  RegistrationCache& operator=(const RegistrationCache&) = delete;
  ~RegistrationCache();

  Use acquire(void* address, size_t length, bool writable);
  // With `invalidated`, the entry leaves the cache, and that is completed when its last user is gone.
  void release(void* entry, uct_completion_t* invalidated) noexcept;

 private:
  ucs_rcache* cache_;
};

}  // namespace belfry::ucx
