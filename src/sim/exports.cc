// What tests find with dlsym().
#include "sim/interpose.h"
#include "sim/runtime.h"
#include "sim/text.h"

using namespace belfry::sim;

BELFRY_SIM_EXPORT int belfry_sim_step() noexcept {
  Runtime* runtime = Runtime::if_started();
  return runtime != nullptr && runtime->step() ? 1 : 0;
}

BELFRY_SIM_EXPORT int belfry_sim_fault(const char* spec) noexcept try {
  const std::vector<FaultSpec> faults = parse_faults(spec);
  Runtime* runtime = Runtime::get();
  if (runtime == nullptr) {
    return -1;
  }
  runtime->add_faults(faults);
  return 0;
} catch (const std::exception& error) {
  tell_user(error.what());
  return -1;
}

BELFRY_SIM_EXPORT uint64_t belfry_sim_counter(const char* name) noexcept {
  Runtime* runtime = Runtime::if_started();
  return (runtime != nullptr ? runtime->counter(name) : read_counter(name)).value_or(UINT64_MAX);
}

namespace {

__attribute__((destructor)) void finish() {
  if (Runtime* runtime = Runtime::if_started()) {
    runtime->at_exit();
  }
}

}  // namespace
