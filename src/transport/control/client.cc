#include "transport/control/client.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <span>
#include <sstream>
#include <stdexcept>

#include "transport/control/channel.h"

namespace belfry::control {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kAskedAtOnce = 256;  // each takes a descriptor

// What a name claims. Anybody can bind any name, so only a reply's sender proves something.
struct Listener {
  uid_t uid;
  int pid;
  Address address;
};

std::vector<Listener> find_listeners() {
  const std::string marker = " @" + std::string(kNamePrefix);
  std::ifstream table("/proc/net/unix");
  if (!table) {
    throw std::runtime_error("cannot read /proc/net/unix");
  }
  std::vector<Listener> listeners;
  for (std::string line; std::getline(table, line);) {
    if (const size_t start = line.find(marker); start != std::string::npos) {
      Listener listener{0, 0, Address::abstract(line.substr(start + 2))};
      std::istringstream fields(line.substr(start + marker.size()));
      if (char slash = 0; fields >> listener.uid >> slash >> listener.pid) {
        listeners.push_back(listener);
      }
    }
  }
  std::ranges::sort(listeners, {}, &Listener::pid);
  return listeners;
}

std::optional<uid_t> owner_of(int pid) {
  struct stat info{};
  return stat(("/proc/" + std::to_string(pid)).c_str(), &info) == 0 ? std::optional(info.st_uid)
                                                                    : std::nullopt;
}

// A request on its way, so that many processes can use the same waiting time.
class Exchange {
 public:
  // Connected, the socket takes datagrams from that listener alone.
  Exchange(const Listener& listener, std::string_view request) : socket_(open_socket({})) {
    sent_ = connect(socket_.get(), listener.address.get(), listener.address.length) == 0 &&
            send_datagram(socket_.get(), listener.address, request);
  }

  std::optional<Datagram> reply(Clock::time_point deadline) const {
    const Patience left = std::max(std::chrono::ceil<Patience>(deadline - Clock::now()), Patience::zero());
    pollfd readable{socket_.get(), POLLIN, 0};
    if (!sent_ || poll(&readable, 1, left.count()) <= 0) {
      return std::nullopt;
    }
    std::optional<Datagram> reply = receive_datagram(socket_.get(), Attachments::kKeep);
    return reply && reply->from_owner ? std::move(reply) : std::nullopt;
  }

 private:
  Descriptor socket_;
  bool sent_;
};

Datagram ask(int pid, std::string_view request, Patience patience) {
  const std::string process = "process " + std::to_string(pid);
  std::vector<Listener> listeners = find_listeners();
  std::erase_if(listeners,
                [&](const Listener& listener) { return listener.pid != pid || listener.uid != getuid(); });
  if (listeners.empty()) {
    const std::optional<uid_t> owner = owner_of(pid);
    if (!owner) {
      throw std::runtime_error("there is no " + process);
    }
    throw std::runtime_error(process + (*owner == getuid()
                                            ? " has no Belfry interface open, or is in another "
                                              "network namespace; 'belfry ps' lists those that have"
                                            : " belongs to another user"));
  }
  for (const Listener& listener : listeners) {
    if (std::optional<Datagram> reply = Exchange(listener, request).reply(Clock::now() + patience)) {
      if (!reply->text.empty()) {
        throw std::runtime_error(process + ": " + reply->text);
      }
      return std::move(*reply);
    }
  }
  throw std::runtime_error(process + " does not answer: is it stopped, or held by a debugger?");
}

void summarise(std::span<const Listener> listeners, Patience patience,
               std::vector<ListedProcess>& processes) {
  std::vector<Exchange> exchanges;
  exchanges.reserve(listeners.size());
  for (const Listener& listener : listeners) {
    exchanges.emplace_back(listener, kSummaryRequest);
  }
  const Clock::time_point deadline = Clock::now() + patience;
  for (size_t i = 0; i < listeners.size(); ++i) {
    const int pid = listeners[i].pid;
    if (const std::optional<Datagram> reply = exchanges[i].reply(deadline)) {
      processes.push_back({pid, parse_status(content_of(reply->attachment))});
    } else if (owner_of(pid) == getuid()) {
      processes.push_back({pid, std::nullopt});
    }
  }
}

}  // namespace

std::vector<ListedProcess> list_processes(Patience patience) {
  std::vector<Listener> listeners = find_listeners();
  std::erase_if(listeners, [](const Listener& listener) { return listener.uid != getuid(); });
  std::vector<ListedProcess> processes;
  for (size_t first = 0; first < listeners.size(); first += kAskedAtOnce) {
    summarise({&listeners[first], std::min(kAskedAtOnce, listeners.size() - first)}, patience, processes);
  }
  return processes;
}

ProcessStatus query_status(int pid, Patience patience) {
  std::optional<ProcessStatus> status =
      parse_status(content_of(ask(pid, kStatusRequest, patience).attachment));
  if (!status) {
    throw std::runtime_error("cannot read the answer of process " + std::to_string(pid) +
                             ": is it another version of Belfry?");
  }
  return std::move(*status);
}

void set_log_level(int pid, std::string_view level, Patience patience) {
  ask(pid, std::string(kLogRequest).append(level), patience);
}

}  // namespace belfry::control
