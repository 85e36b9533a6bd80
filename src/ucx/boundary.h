// Where exceptions stop and statuses begin.
#pragma once

#include <ucs/config/types.h>
#include <ucs/type/status.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace belfry::ucx {

class StatusError : public std::runtime_error {
 public:
  StatusError(ucs_status_t status, const std::string& what) : runtime_error(what), status_(status) {}

  ucs_status_t status() const { return status_; }

 private:
  ucs_status_t status_;
};

void check(ucs_status_t status, const char* call);

// Logs the exception being handled as "subject: what", and gives its status.
ucs_status_t absorb_exception(std::string_view subject, ucs_log_level_t level) noexcept;

template <typename Body>
ucs_status_t guarded(std::string_view subject, Body body,
                     ucs_log_level_t level = UCS_LOG_LEVEL_ERROR) noexcept {
  try {
    body();
    return UCS_OK;
  } catch (const std::exception&) {
    return absorb_exception(subject, level);
  }
}

}  // namespace belfry::ucx
