// What UCP, Open MPI and MPICH must be told before they use our transports.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tool/device_choice.h"

namespace belfry::tool {

inline constexpr std::array kTransports{"rc_belfry", "dc_belfry", "ud_belfry"};

struct Advice {
  std::string problem;
  std::string fix;
};

// Sets each variable for which the user has made no choice, and warns of a choice that leaves us out.
void apply_job_settings(Device device, const std::vector<std::string>& command);

// The value of a UCX_* or OMPI_MCA_* variable, from the environment or the user's own configuration files.
std::string users_choice(const std::string& name);

// What is wrong with UCX_TLS, if anything.
std::optional<Advice> check_tls();
std::optional<Advice> check_net_devices();

// Whether UCP, given this value of UCX_TLS, may send data over the transport.
bool tls_enables(std::string_view tls, std::string_view transport);

}  // namespace belfry::tool
