// The error tables' vocabulary in UCX's.
#pragma once

#include <ucs/config/types.h>
#include <ucs/type/status.h>

#include <array>

#include "diag/types.h"

namespace belfry::transport {

constexpr ucs_status_t status_of(diag::Status status) {
  constexpr std::array kStatuses{UCS_ERR_CANCELED, UCS_ERR_CONNECTION_RESET, UCS_ERR_ENDPOINT_TIMEOUT,
                                 UCS_ERR_IO_ERROR};
  return kStatuses[static_cast<size_t>(status)];
}

constexpr ucs_log_level_t log_level_of(diag::Level level, ucs_log_level_t failure_setting) {
  const std::array levels{UCS_LOG_LEVEL_TRACE, UCS_LOG_LEVEL_DEBUG, UCS_LOG_LEVEL_DIAG, failure_setting,
                          UCS_LOG_LEVEL_ERROR};
  return levels[static_cast<size_t>(level)];
}

}  // namespace belfry::transport
