// How a subcommand gives up: main prints "belfry: MESSAGE" and exits with the status.
#pragma once

#include <stdexcept>
#include <string>

namespace belfry::tool {

inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;

class Failure : public std::runtime_error {
 public:
  explicit Failure(const std::string& message, int status = kFailed)
      : std::runtime_error(message), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

}  // namespace belfry::tool
