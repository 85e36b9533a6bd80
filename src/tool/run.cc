#include "tool/run.h"

#include <algorithm>

#include "tool/adapters.h"
#include "tool/failure.h"
#include "tool/job_settings.h"
#include "tool/process.h"

namespace belfry::tool {
namespace {

// Falling back to the simulator would hide a broken node behind a job that seems to work.
void require_usable_adapter() {
  const std::vector<Adapter> adapters = find_adapters();
  if (adapters.empty()) {
    throw Failure("no mlx5 adapter found; --device sim uses the simulated one", kCannotPrepare);
  }
  if (std::ranges::none_of(adapters, &std::string::empty, &Adapter::problem)) {
    const Adapter& adapter = adapters.front();
    throw Failure("the adapter " + adapter.name + " is unusable: " + adapter.problem + ". To fix it, " +
                      adapter.fix + ". 'belfry doctor' says more; --device sim uses the simulator",
                  kCannotPrepare);
  }
}

}  // namespace

int run(const RunOptions& options) {
  if (options.command.empty()) {
    throw Failure("run needs a command, as in: belfry run -- ucx_info -d", kBadUsage);
  }
  const Device device = choose_device(options.device);
  if (device == Device::kHardware) {
    require_usable_adapter();
  }
  apply_job_settings(device, options.command);
  become(options.command);
}

}  // namespace belfry::tool
