// belfry explain: diagnoses the mlx5 errors in logs, or one code, CQE or WQE.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace belfry::tool {

struct ExplainOptions {
  std::vector<std::string> files;
  bool json = false;
  std::optional<std::string> syndrome, vendor, status;
  std::vector<std::string> cqe, wqe;
  std::string qp_type = "rc";
  std::string link;
};

// 0 if it found an error, 1 if it found none, 2 if it could not read.
int explain_command(const ExplainOptions& options);

}  // namespace belfry::tool
