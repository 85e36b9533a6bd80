// The folder in /dev/shm through which one user's processes find each other.
//
// Membership and liveness are locks on its `directory` file, which the kernel drops when a process dies.
// The last member removes the folder; one that a killed process left is removed when any fabric is next
// joined.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "sim/posix.h"

namespace belfry::sim {

inline constexpr unsigned kMaxProcesses = 256;
inline constexpr unsigned kQpnsPerBlock = 256;
inline constexpr unsigned kQpnBlocks = (1U << 24) / kQpnsPerBlock;
inline constexpr unsigned kMaxLiveFaults = 128;

// The slot in the low bits, and above them how often it has been taken. Never 0.
using ProcessId = uint32_t;

struct Identity {
  uint64_t host;  // the hash of its name
  int pid;
  int rank;
};

struct ProcessEntry {
  std::atomic<ProcessId> id;
  int inbox;  // a System V segment
  Identity identity;
  std::atomic<uint32_t> faults_taken;
};

struct FaultEntry {
  std::array<char, 496> text;
  Time given;
  std::atomic<uint64_t> fired;
};

// Starts as zeros.
struct Directory {
  std::array<ProcessEntry, kMaxProcesses> processes;
  std::atomic<uint32_t> faults_given;
  std::atomic<uint32_t> first_fault;  // the one after the last "clear"
  std::array<FaultEntry, kMaxLiveFaults> faults;
  std::atomic<uint32_t> next_block;
  std::array<std::atomic<ProcessId>, kQpnBlocks> block_owners;  // QP numbers are unique on the fabric

  ProcessEntry& process(ProcessId id) { return processes[id % kMaxProcesses]; }
  FaultEntry& fault(uint32_t number) { return faults[number % kMaxLiveFaults]; }
};

class Fabric {
 public:
  // Keeps other processes out of the folder for as long as it lives.
  class Gate {
   public:
    explicit Gate(const File& file);
    Gate(const Gate&) = delete;
    Gate& operator=(const Gate&) = delete;
    ~Gate();

   private:
    const File& file_;
  };

  explicit Fabric(std::string_view name);
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric() { leave(); }

  const std::string& folder() const { return folder_; }
  Directory& directory() const { return *directory_; }
  Gate close_gate() const { return Gate(locks_); }

  ProcessId add_process(const Identity& identity, int inbox);
  bool is_alive(ProcessId id) const;

  // Gives up the claim on the folder. What is mapped keeps working.
  void leave() noexcept;

  // In a forked child, whose copy of the locks would keep a dead parent alive.
  void disown() { locks_ = File(); }

 private:
  bool try_join();

  std::string folder_;
  File locks_;
  File file_;  // a mapping would hold the locks of its file description, so it has its own
  Mapping<Directory> directory_;
};

}  // namespace belfry::sim
