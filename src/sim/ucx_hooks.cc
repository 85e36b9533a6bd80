// Direct-verbs transports call nothing while they poll, so a callback in each UCT worker moves the adapter.
// UCX is known here only by the names of four public functions.
#include <map>
#include <mutex>

#include "sim/interpose.h"
#include "sim/runtime.h"
#include "sim/text.h"

namespace belfry::sim {
namespace {

constexpr const char* kLibrary = "libuct.so.0";
constexpr unsigned kFastCallback = 1;
constexpr int kNoCallback = -1;

struct Callbacks {
  std::mutex lock;
  std::map<void*, int> by_worker;
};

// Never destroyed: workers may outlive this library's destructors.
Callbacks& callbacks() {
  static auto* const instance = new Callbacks;
  return *instance;
}

// An adapter's work is no progress of the worker's.
unsigned progress(void* /*unused*/) noexcept {
  if (Runtime* runtime = Runtime::if_started()) {
    runtime->poll();
  }
  return 0;
}

// If this fails, the adapter's own thread does all the work.
void add_callback(void* worker) noexcept try {
  static auto* const add = original<void(void*, unsigned (*)(void*), void*, unsigned, int*)>(
      "uct_worker_progress_register_safe", kLibrary);
  if (fold(read_environment().step) != "manual") {
    const std::scoped_lock guard(callbacks().lock);
    add(worker, progress, nullptr, kFastCallback, &(callbacks().by_worker[worker] = kNoCallback));
  }
} catch (const std::bad_alloc&) {
  return;
}

void remove_callback(void* worker) noexcept try {
  static auto* const remove = original<void(void*, int*)>("uct_worker_progress_unregister_safe", kLibrary);
  const std::scoped_lock guard(callbacks().lock);
  if (auto entry = callbacks().by_worker.extract(worker)) {
    remove(worker, &entry.mapped());
  }
} catch (const std::bad_alloc&) {
  return;
}

}  // namespace
}  // namespace belfry::sim

using namespace belfry::sim;

// ucs_status_t is a packed enum of one byte.
BELFRY_SIM_EXPORT int8_t uct_worker_create(void* async, int thread_mode, void** worker) {
  static auto* const next = original<decltype(uct_worker_create)>("uct_worker_create", kLibrary);
  const int8_t status = next(async, thread_mode, worker);
  if (status == 0) {
    add_callback(*worker);
  }
  return status;
}

BELFRY_SIM_EXPORT void uct_worker_destroy(void* worker) {
  static auto* const next = original<decltype(uct_worker_destroy)>("uct_worker_destroy", kLibrary);
  remove_callback(worker);
  next(worker);
}
