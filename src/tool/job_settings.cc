#include "tool/job_settings.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "tool/environment.h"
#include "tool/files.h"
#include "tool/terminal.h"
#include "tool/version.h"
#include "tool/words.h"

namespace belfry::tool {
namespace {

// The NAME=VALUE pairs that `belfry run` has set, so that a nested one can tell them from the user's.
constexpr const char* kOurSettings = "BELFRY_RUN_SETTINGS";

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// The value of the last "name = value" line, as UCX reads it. Open MPI's files have that form too.
std::string value_in_file(const std::string& path, std::string_view name) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::string value;
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) {
    std::string_view line = text;
    line.remove_prefix(line.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
    line = line.substr(0, std::min(line.find(" ;"), line.find("\t;")));
    if (const size_t sign = line.find_first_of("=:");
        sign != std::string_view::npos && trimmed(line.substr(0, sign)) == name) {
      value = trimmed(line.substr(sign + 1));
    }
  }
  return value;
}

// A choice for any of the synonyms counts as one for the variable.
void set_default(const std::string& name, const std::string& value, std::vector<std::string> synonyms = {}) {
  synonyms.push_back(name);
  if (std::ranges::all_of(synonyms, &std::string::empty, users_choice)) {
    set_variable(name.c_str(), value);
    set_variable(kOurSettings, join({variable(kOurSettings), name + "=" + value}, " "));
  }
}

void withdraw_outer_defaults() {
  for (const std::string& setting : split(variable(kOurSettings), " ")) {
    const std::string name = setting.substr(0, setting.find('='));
    if (setting == name + "=" + variable(name.c_str())) {
      set_variable(name.c_str(), "");
    }
  }
  set_variable(kOurSettings, "");
}

// We are a rank, or the command names a launcher: perhaps after `timeout`, or inside `sh -c`.
bool is_mpi_job(const std::vector<std::string>& command) {
  constexpr std::array kRanks{"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
  constexpr std::array<std::string_view, 3> kLaunchers{"mpirun", "mpiexec", "srun"};
  const auto is_launcher = [&](const std::string& word) {
    const std::string_view program = file_name(word);
    return std::ranges::contains(kLaunchers, program.substr(0, program.find('.')));
  };
  return !std::ranges::all_of(kRanks, &std::string::empty, variable) ||
         std::ranges::any_of(split(join(command, " "), " \t\n;&|()"), is_launcher);
}

void configure_ucp(Device device, const std::vector<std::string>& command) {
  if (device == Device::kHardware) {
    // Only the transports that ours replace go. Shared memory and GPUs keep theirs, and a peer without Belfry
    // is reached over rc_verbs and ud_verbs, which UCP ranks below ours.
    // From 1.15 UCP keeps a denied ud_mlx5 as an auxiliary; before, it warns of being told not to.
    set_default("UCX_TLS", std::string("^rc_mlx5,dc_mlx5,ud_mlx5") +
                               (built_for_ucx_minor() >= 15 ? ",ud_mlx5:aux" : ""));
  } else if (is_mpi_job(command)) {
    set_default("UCX_TLS", "rc_belfry,dc_belfry,ud_belfry,self");
  } else {
    // A listener's client starts on tcp and then moves to ours. The ratio keeps tcp from staying as a second
    // rail.
    set_default("UCX_TLS", "rc_belfry,dc_belfry,ud_belfry,self,tcp");
    set_default("UCX_MULTI_LANE_MAX_RATIO", "1.5");
  }
  // rdmacm would hand our transports the device addresses of UCX's own.
  set_default("UCX_SOCKADDR_TLS_PRIORITY", "tcp");
}

void configure_open_mpi(Device device) {
  set_default("OMPI_MCA_pml", "ucx");
  set_default("OMPI_MCA_osc", "ucx,sm");  // shared windows need sm
  set_default("OMPI_MCA_btl", "^openib,ofi,uct");
  // It leaves UCX unused unless UCX has a transport and a device that are on its lists.
  for (const std::string list : {"_ucx_tls", "_ucx_devices"}) {
    set_default("OMPI_MCA_opal_common" + list, "any", {"OMPI_MCA_pml" + list, "OMPI_MCA_osc" + list});
  }
  if (device == Device::kSimulator) {
    set_default("OMPI_MCA_osc_ucx_priority", "101");  // sm has 100, and would take MPI_Win_allocate too
  }
}

void configure_mpich(Device device) {
  set_default("MPIR_CVAR_CH4_NETMOD", "ucx");
  if (device == Device::kSimulator) {
    set_default("MPIR_CVAR_NOLOCAL", "1", {"MPIR_CVAR_NO_LOCAL"});  // or ranks on one host bypass UCX
  }
}

}  // namespace

// The site's files give way to us: Debian's turns UCX off.
std::string users_choice(const std::string& name) {
  constexpr std::string_view kOpenMpi = "OMPI_MCA_";
  std::string value = variable(name.c_str());
  if (value.empty() && name.starts_with(kOpenMpi)) {
    return value_in_file(variable("HOME") + "/.openmpi/mca-params.conf", name.substr(kOpenMpi.size()));
  }
  for (const std::string& folder : {std::string("."), variable("UCX_CONFIG_DIR"), variable("HOME")}) {
    if (value.empty() && !folder.empty() && name.starts_with("UCX_")) {
      value = value_in_file(folder + "/ucx.conf", name);
    }
  }
  return value;
}

std::optional<Advice> check_tls() {
  const std::string tls = users_choice("UCX_TLS");
  if (tls.empty()) {
    return std::nullopt;
  }
  if (std::ranges::none_of(kTransports, [&](const char* ours) { return tls_enables(tls, ours); })) {
    return Advice{"UCX_TLS=" + tls + " leaves Belfry out",
                  "unset it, or name rc_belfry,dc_belfry,ud_belfry in it"};
  }
  if (std::ranges::all_of(split(tls, ","),
                          [](auto& name) { return name == "rc_belfry" || name == "self"; })) {
    return Advice{"UCX_TLS=" + tls + " gives UCP nothing to set up connections with", "add ud_belfry"};
  }
  return std::nullopt;
}

std::optional<Advice> check_net_devices() {
  const std::string devices = users_choice("UCX_NET_DEVICES");
  const auto is_port = [](const std::string& name) { return name.starts_with("mlx5"); };
  if (devices.empty() || !std::ranges::all_of(split(devices, ", "), is_port)) {
    return std::nullopt;
  }
  return Advice{
      "UCX_NET_DEVICES=" + devices + " leaves UCP listeners no interface to connect through; MPI needs none",
      "for a client or server, add the interface that has its IP address, as in " + devices + ",ib0"};
}

bool tls_enables(std::string_view tls, std::string_view transport) {
  const bool denies = tls.starts_with('^');
  const std::vector<std::string> names = split(tls.substr(denies), ",");
  const auto lists = [&](std::string_view name) { return std::ranges::contains(names, name); };
  return lists("all") || denies != (lists(transport) || lists("\\" + std::string(transport)));
}

void apply_job_settings(Device device, const std::vector<std::string>& command) {
  withdraw_outer_defaults();
  configure_ucp(device, command);
  configure_open_mpi(device);
  configure_mpich(device);
  if (const std::optional<Advice> advice = check_tls()) {
    note_once_per_host("warning: " + advice->problem + "; " + advice->fix);
  }
}

}  // namespace belfry::tool
