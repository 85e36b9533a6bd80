// What UCT and UCP cost the host, for one transport. docs/performance.md has the method.
#include <map>

#include "bench/cases.h"

int main(int argc, char** argv) {
  using namespace belfry::bench;
  return run_cases(argc, argv, [](Meter& meter, const Case& measured) {
    const std::map<std::string, void (*)(Meter&, const Case&)> kinds = {
        {"progress", measure_empty_progress}, {"connect", measure_connecting}, {"fail", measure_failing},
        {"memory", measure_memory},           {"limits", measure_limits},      {"sleep", measure_sleeping}};
    if (const auto kind = kinds.find(measured.operation); kind != kinds.end()) {
      kind->second(meter, measured);
    } else if (measured.operation.starts_with("ucp_")) {
      measure_ucp_operation(meter, measured);
    } else {
      measure_uct_operation(meter, measured);
    }
  });
}
