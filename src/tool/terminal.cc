#include "tool/terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "tool/environment.h"

namespace belfry::tool {

std::string styled(Style style, std::string_view text) {
  const bool takes_colour =
      isatty(STDOUT_FILENO) && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
  return takes_colour ? fmt::format("\033[{}m{}\033[0m", static_cast<int>(style), text) : std::string(text);
}

void note(std::string_view text) { std::fputs(fmt::format("belfry: {}\n", printable(text)).c_str(), stderr); }

void note_once_per_host(std::string_view text) {
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    if (const std::string rank = variable(name); !rank.empty()) {
      return rank == "0" ? note(text) : void();
    }
  }
  note(text);
}

}  // namespace belfry::tool
