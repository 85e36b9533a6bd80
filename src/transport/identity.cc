#include "transport/identity.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <charconv>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <string>

namespace belfry::transport {
namespace {

std::optional<uint32_t> first_number(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* text = std::getenv(variable);
    uint32_t number = 0;
    if (text != nullptr && std::from_chars(text, text + std::strlen(text), number).ec == std::errc{}) {
      return number;
    }
  }
  return std::nullopt;
}

std::optional<uint32_t> mpi_rank() { return first_number({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}); }

// Python loads its own privately, where only the file's name shows.
bool has_mpi_library() {
  const auto is_mpi = [](dl_phdr_info* library, size_t /*size*/, void* /*argument*/) {
    return std::string_view(library->dlpi_name).contains("/libmpi") ? 1 : 0;
  };
  return dlsym(RTLD_DEFAULT, "PMPI_Init") != nullptr || dl_iterate_phdr(is_mpi, nullptr) != 0;
}

std::string short_host_name(size_t room) {
  std::array<char, HOST_NAME_MAX + 1> full{};
  gethostname(full.data(), full.size() - 1);
  std::string name(full.data(), std::strcspn(full.data(), "."));
  if (name.size() > room) {
    // Hosts of one cluster mostly differ at the end.
    name.replace(room / 2 - 1, name.size() - room + 1, "~");
  }
  return name;
}

}  // namespace

// srun gives a rank to every task, whatever it runs.
bool is_mpi_rank() { return mpi_rank().has_value() && has_mpi_library(); }

Identity Identity::of_this_process() {
  const uint32_t rank = mpi_rank().value_or(first_number({"SLURM_PROCID"}).value_or(kNoRank));
  Identity self{.pid = mlx5::Be32(getpid()), .rank = mlx5::Be32(rank), .host = {}};
  short_host_name(self.host.size()).copy(self.host.data(), self.host.size());
  return self;
}

diag::Process Identity::process() const {
  return {.host = {host.data(), strnlen(host.data(), host.size())},
          .pid = pid.get(),
          .rank = rank.get() == kNoRank ? std::nullopt : std::optional(rank.get())};
}

}  // namespace belfry::transport
