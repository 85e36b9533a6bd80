// What a process tells `belfry ps` and `belfry stat` about itself.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace belfry::control {

struct Counter {
  std::string name;
  uint64_t value = 0;

  bool operator==(const Counter&) const = default;
};

struct PeerStatus {
  std::string peer;  // "node7 pid 4242 rank 3"
  uint32_t qpn = 0;  // of the local QP that leads to it; 0 for none
  std::string state;
  uint64_t outstanding = 0;  // operations that are posted and not complete
  uint64_t pending = 0;      // requests that wait for resources
  std::string oldest;        // the oldest outstanding operation; empty for none

  bool operator==(const PeerStatus&) const = default;
};

struct InterfaceStatus {
  std::string transport;
  std::string device;
  uint64_t endpoints = 0;
  std::vector<Counter> counters;
  std::vector<PeerStatus> peers;

  bool operator==(const InterfaceStatus&) const = default;
};

struct ProcessStatus {
  int pid = 0;
  std::string program;
  std::optional<int> rank;
  std::string log_level;
  std::vector<InterfaceStatus> interfaces;

  bool operator==(const ProcessStatus&) const = default;
};

// {"pid":..,"transport":..,"device":..,"counters":{..},"host":..}, without a line end.
std::string counters_json(int pid, std::string_view host, const InterfaceStatus& interface);

// One line of ASCII. Bytes that are not UTF-8 become U+FFFD.
std::string status_json(const ProcessStatus& status);

// Nothing if the text is not what status_json writes.
std::optional<ProcessStatus> parse_status(std::string_view json);

}  // namespace belfry::control
