#include "sim/control.h"

#include <algorithm>
#include <stdexcept>
#include <thread>

#include "sim/fabric.h"
#include "sim/settings.h"
#include "sim/text.h"

namespace belfry::sim {
namespace {

using namespace std::chrono_literals;

// A process that is stopped, or stepped by hand, takes its faults later.
constexpr auto kPatience = 1s;

std::vector<ProcessId> live_processes(const Fabric& fabric, const std::string& name) {
  std::vector<ProcessId> ids;
  for (const ProcessEntry& entry : fabric.directory().processes) {
    if (const ProcessId id = entry.id; fabric.is_alive(id)) {
      ids.push_back(id);
    }
  }
  if (ids.empty()) {
    throw std::runtime_error("no process has a simulated adapter open on fabric " + quote(name));
  }
  return ids;
}

// Returns how many faults the fabric has been given in all.
uint32_t append_faults(const Fabric& fabric, const std::vector<FaultSpec>& faults) {
  const Fabric::Gate gate = fabric.close_gate();
  Directory& directory = fabric.directory();
  uint32_t first = directory.first_fault;
  uint32_t end = directory.faults_given;
  for (const FaultSpec& fault : faults) {
    if (fault.text.size() >= sizeof(FaultEntry::text)) {
      throw std::invalid_argument("fault " + quote(fault.text) + " is too long");
    }
    if (fault.kind == FaultKind::kClear) {
      first = end + 1;
    } else if (end - first >= kMaxLiveFaults / 2) {
      throw std::runtime_error("the fabric already has " + std::to_string(end - first) +
                               " faults; give it 'clear'");
    }
    FaultEntry& entry = directory.fault(end++);
    entry.text = {};
    fault.text.copy(entry.text.data(), fault.text.size());
    entry.given = Clock::now();
    entry.fired = 0;
  }
  directory.first_fault = first;
  directory.faults_given = end;
  return end;
}

}  // namespace

void validate_settings(const SettingsText& text) { parse_settings(text); }

unsigned send_fault(std::string_view fabric_name, std::string_view faults) {
  const std::vector<FaultSpec> parsed = parse_faults(faults);
  if (parsed.empty() || parsed.size() > kMaxLiveFaults / 2) {
    throw std::invalid_argument("give from 1 to " + std::to_string(kMaxLiveFaults / 2) + " faults");
  }
  const std::string name = parse_fabric_name(fabric_name);
  const Fabric fabric(name);
  const std::vector<ProcessId> processes = live_processes(fabric, name);
  const uint32_t given = append_faults(fabric, parsed);
  const auto is_behind = [&](ProcessId id) {
    return fabric.directory().process(id).faults_taken < given && fabric.is_alive(id);
  };
  for (const Time deadline = Clock::now() + kPatience;
       std::ranges::any_of(processes, is_behind) && Clock::now() < deadline;) {
    std::this_thread::sleep_for(1ms);
  }
  return processes.size();
}

std::vector<LiveFault> list_faults(std::string_view fabric_name) {
  const std::string name = parse_fabric_name(fabric_name);
  const Fabric fabric(name);
  live_processes(fabric, name);
  const Fabric::Gate gate = fabric.close_gate();
  Directory& directory = fabric.directory();
  std::vector<LiveFault> faults;
  for (uint32_t number = directory.first_fault; number != directory.faults_given; ++number) {
    faults.push_back({directory.fault(number).text.data(), directory.fault(number).fired});
  }
  return faults;
}

}  // namespace belfry::sim
