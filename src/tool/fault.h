// belfry fault: gives faults to the processes on a live simulated fabric, and shows whether they fired.
#pragma once

#include <string>
#include <vector>

namespace belfry::tool {

struct FaultOptions {
  std::string fabric;
  std::vector<std::string> faults;  // none asks for the list
};

int fault(const FaultOptions& options);

}  // namespace belfry::tool
