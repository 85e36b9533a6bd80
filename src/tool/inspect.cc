#include "tool/inspect.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "tool/files.h"
#include "tool/terminal.h"
#include "tool/words.h"
#include "transport/control/client.h"

namespace belfry::tool {
namespace {

using Row = std::vector<std::string>;

constexpr size_t kLineWidth = 100;
constexpr size_t kIdlePeersShown = 8;

// The first row is the heading.
void print_table(std::vector<Row> rows, std::string_view indent) {
  std::vector<size_t> widths(rows.front().size());
  for (Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = row[column].empty() ? "-" : printable(row[column]);
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  widths.back() = 0;
  for (Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = fmt::format("{:{}}", row[column], widths[column]);
    }
    const std::string line = join(row, "  ");
    fmt::print("{}{}\n", indent, &row == &rows.front() ? styled(Style::kBold, line) : line);
  }
}

Row process_row(const control::ListedProcess& process) {
  if (!process.summary) {
    return {std::to_string(process.pid), first_line(fmt::format("/proc/{}/comm", process.pid)), "", "", "",
            "no answer: is it stopped?"};
  }
  const control::ProcessStatus& status = *process.summary;
  uint64_t endpoints = 0;
  std::vector<std::string> names;
  for (const control::InterfaceStatus& interface : status.interfaces) {
    endpoints += interface.endpoints;
    const std::string name = interface.transport + "/" + interface.device;
    if (!std::ranges::contains(names, name)) {
      names.push_back(name);
    }
  }
  return {std::to_string(status.pid),
          status.program,
          status.rank ? std::to_string(*status.rank) : "",
          status.log_level,
          std::to_string(endpoints),
          join(names, " ")};
}

void print_counters(const std::vector<control::Counter>& counters) {
  std::string line;
  for (const control::Counter& counter : counters) {
    const std::string item = fmt::format("  {} {}", printable(counter.name), counter.value);
    if (!line.empty() && line.size() + item.size() > kLineWidth) {
      fmt::print("{}\n", std::exchange(line, {}));
    }
    line += item;
  }
  fmt::print("{}\n", line);
}

// Whoever has a hung job wants the peers that owe something, so those come first and are never left out.
void print_peers(std::vector<control::PeerStatus> peers, bool all) {
  const auto idle = std::ranges::stable_partition(peers, [](const control::PeerStatus& peer) {
    return peer.outstanding > 0 || peer.pending > 0 || peer.state.starts_with("failed");
  });
  const size_t shown =
      all ? peers.size() : std::min(peers.size(), idle.begin() - peers.begin() + kIdlePeersShown);
  std::vector<Row> rows{{"PEER", "QP", "STATE", "OUTSTANDING", "PENDING", "OLDEST OUTSTANDING"}};
  for (size_t i = 0; i < shown; ++i) {
    const control::PeerStatus& peer = peers[i];
    rows.push_back({peer.peer, peer.qpn ? fmt::format("{:#x}", peer.qpn) : "", peer.state,
                    std::to_string(peer.outstanding), std::to_string(peer.pending), peer.oldest});
  }
  print_table(std::move(rows), "  ");
  if (shown < peers.size()) {
    fmt::print("  and {} more with nothing outstanding; --all shows them\n", peers.size() - shown);
  }
}

}  // namespace

int list_processes(const PsOptions& options) {
  std::vector<Row> rows{{"PID", "PROGRAM", "RANK", "LOG", "ENDPOINTS", "INTERFACES"}};
  for (const control::ListedProcess& process : control::list_processes()) {
    if (!options.json) {
      rows.push_back(process_row(process));
    } else if (process.summary) {
      fmt::print("{}\n", control::status_json(*process.summary));
    } else {
      note(fmt::format("process {} does not answer", process.pid));
    }
  }
  if (rows.size() > 1) {
    print_table(std::move(rows), "");
  } else if (!options.json) {
    note("none of your processes has a Belfry interface open");
  }
  return 0;
}

int show_status(const StatOptions& options) {
  const control::ProcessStatus status = control::query_status(options.pid);
  if (options.json) {
    fmt::print("{}\n", control::status_json(status));
    return 0;
  }
  fmt::print("{}, pid {}{}, log level {}\n", printable(status.program), status.pid,
             status.rank ? fmt::format(", rank {}", *status.rank) : "", printable(status.log_level));
  for (const control::InterfaceStatus& interface : status.interfaces) {
    fmt::print("\n{}, {}\n", styled(Style::kBold, printable(interface.transport + " on " + interface.device)),
               diag::counted(interface.endpoints, "endpoint"));
    print_counters(interface.counters);
    if (!interface.peers.empty()) {
      print_peers(interface.peers, options.all);
    }
  }
  return 0;
}

int change_log_level(const LogOptions& options) {
  control::set_log_level(options.pid, options.level);
  return 0;
}

}  // namespace belfry::tool
