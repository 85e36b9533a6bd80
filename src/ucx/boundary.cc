#include "ucx/boundary.h"

#include <array>
#include <cstdio>
#include <system_error>

#include "ucx/log.h"

namespace belfry::ucx {
namespace {

// A library that is opened late gets its thread-local storage from the heap at each thread's first exception,
// and the process ends if that fails. One variable of this model has all of it set aside in advance.
[[gnu::tls_model("initial-exec")]] thread_local volatile bool has_storage;
[[gnu::constructor]] void reserve_thread_storage() { has_storage = true; }

ucs_status_t status_of_errno(int code) {
  switch (code) {
    case ENOMEM:
      return UCS_ERR_NO_MEMORY;
    case ENODEV:
    case ENETDOWN:
      return UCS_ERR_NO_DEVICE;
    case ENETUNREACH:
    case EHOSTUNREACH:
    case ETIMEDOUT:
      return UCS_ERR_UNREACHABLE;
    default:
      return UCS_ERR_IO_ERROR;
  }
}

}  // namespace

void check(ucs_status_t status, const char* call) {
  if (status != UCS_OK) {
    throw StatusError(status, std::string(call) + " failed: " + ucs_status_string(status));
  }
}

ucs_status_t absorb_exception(std::string_view subject, ucs_log_level_t level) noexcept {
  const auto tell = [&](const char* what, ucs_status_t status) {
    std::array<char, 1024> line{};  // the heap may be what failed
    std::snprintf(line.data(), line.size(), "%.*s: %s", static_cast<int>(subject.size()), subject.data(),
                  what);
    log(level, line.data());
    return status;
  };
  try {
    throw;
  } catch (const StatusError& error) {
    return tell(error.what(), error.status());
  } catch (const std::system_error& error) {
    return tell(error.what(), status_of_errno(error.code().value()));
  } catch (const std::invalid_argument& error) {
    return tell(error.what(), UCS_ERR_INVALID_PARAM);
  } catch (const std::bad_alloc&) {
    return tell("out of memory", UCS_ERR_NO_MEMORY);
  } catch (const std::exception& error) {
    return tell(error.what(), UCS_ERR_IO_ERROR);
  }
}

}  // namespace belfry::ucx
