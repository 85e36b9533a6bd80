// The simulator inside one process: when it starts, which thread moves the adapter, and fork and exit.
//
// With few cores a spinning adapter thread would starve the program. So the program's own polling calls move
// the adapter, and a thread that mostly sleeps steps in when the program computes, sleeps or spins on memory.
#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include <atomic>
#include <map>
#include <span>

#include "sim/driver.h"

namespace belfry::sim {

class Runtime {
 public:
  // Starts it if need be. Null if it cannot start, which the user has been told.
  static Runtime* get();
  static Runtime* if_started() { return instance.load(std::memory_order_acquire); }

  // Without a lock: every write() and close() asks.
  static bool owns(int fd) {
    return fd >= 0 && fd < kMaxFiles && owned_files[fd].load(std::memory_order_relaxed);
  }

  const Settings& settings() const { return settings_; }
  const std::string& root() const { return root_; }

  // These stand in for system calls, and throw std::system_error.
  int open_device(unsigned device);
  void execute(int fd, std::span<const std::byte> bytes);
  void control(int fd, ib_uverbs_ioctl_hdr& request);
  static void close(int fd);

  // From the program's polling loop.
  void poll();

  // The program is about to wait for an event.
  void expect_sleep();

  bool step();
  void add_faults(const std::vector<FaultSpec>& faults);
  std::optional<uint64_t> counter(std::string_view name);
  void at_exit();

 private:
  static constexpr int kMaxFiles = 1 << 20;
  static inline std::atomic<Runtime*> instance;
  // What a fork leaves behind cannot be destroyed. Kept in a list, it is no leak to a program's leak checker.
  static inline Runtime* inherited;
  static inline std::array<std::atomic<bool>, kMaxFiles> owned_files;

  explicit Runtime(const SettingsText& text);

  static void watch_forks();
  static void own(int fd);
  Adapter& adapter();
  DeviceFile& device_file(int fd);
  void catch_up();
  [[noreturn]] void stand_in();

  const Settings settings_;
  const pid_t pid_ = getpid();
  Runtime* forebear_ = nullptr;
  Fabric fabric_;
  const std::string root_;
  Lock lock_;
  std::unique_ptr<Adapter> adapter_;  // from the first use of a device
  std::map<int, DeviceFile> device_files_;
  std::atomic<uint64_t> polls_;

  std::atomic<bool> sleep_expected_;
};

}  // namespace belfry::sim
