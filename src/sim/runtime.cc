#include "sim/runtime.h"

#include <fcntl.h>
#include <pthread.h>
#include <sysexits.h>

#include <csignal>
#include <thread>

#include "sim/idling.h"
#include "sim/incidents.h"
#include "sim/sysfs.h"
#include "sim/text.h"

namespace belfry::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration kShortestNap = 50us;
constexpr Duration kLongestNapBesidePolling = 1ms;
constexpr Duration kLongNap = 4ms;
constexpr Duration kLongestNap = 16ms;

// Waking costs a virtual machine up to 50 us, so naps go on growing, slowly, in a process that stays idle.
Duration nap_after(Duration nap, bool alone) {
  const Duration longer = nap < kLongNap ? std::min(nap * 2, kLongNap) : nap + nap / 16;
  return std::min(longer, alone ? kLongestNap : kLongestNapBesidePolling);
}

// A step is bounded; this many carry out whatever a program could have posted.
constexpr unsigned kStepsToCatchUp = 1024;

std::mutex starting;
bool start_failed = false;
int highest_file = -1;

template <typename Work>
void start_thread_without_signals(Work work) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);
  sigdelset(&all, SIGTRAP);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> restorer(&previous);
  std::thread thread(work);
  pthread_setname_np(thread.native_handle(), "belfry-sim");
  thread.detach();
}

}  // namespace

Runtime::Runtime(const SettingsText& text)
    : settings_(parse_settings(text)),
      fabric_(settings_.fabric),
      root_(publish_host(fabric_, settings_.host, text.link + "\n" + text.host)) {}

// It is never destroyed: other libraries close their devices in their own destructors.
Runtime* Runtime::get() {
  if (Runtime* runtime = if_started()) {
    return runtime;
  }
  const std::scoped_lock guard(starting);
  if (instance == nullptr && !start_failed) {
    try {
      watch_forks();
      instance = new Runtime(read_environment());
    } catch (const std::bad_alloc&) {
      return nullptr;
    } catch (const std::exception& error) {
      tell_user(error.what());
      start_failed = true;
    }
  }
  return instance;
}

void Runtime::watch_forks() {
  // A child starts afresh. The files that it inherits are its parent's devices, so they stop working.
  const auto in_child = [] {
    if (Runtime* parent = instance.exchange(nullptr)) {
      parent->forebear_ = std::exchange(inherited, parent);
      parent->fabric_.disown();
      const File dead(open("/dev/null", O_RDONLY | O_CLOEXEC));
      for (int fd = 0; fd <= highest_file; ++fd) {
        if (owned_files[fd].exchange(false)) {
          dup3(dead.get(), fd, O_CLOEXEC);
        }
      }
    }
    counters = {};
    starting.unlock();
  };
  [[maybe_unused]] static const int once =
      pthread_atfork([] { starting.lock(); }, [] { starting.unlock(); }, in_child);
}

void Runtime::own(int fd) {
  highest_file = std::max(highest_file, fd);
  owned_files[fd] = true;
}

Adapter& Runtime::adapter() {
  if (!adapter_) {
    auto adapter = std::make_unique<Adapter>(settings_, fabric_, lock_);
    if (!settings_.manual) {
      start_thread_without_signals([this] { stand_in(); });
    }
    adapter_ = std::move(adapter);
  }
  return *adapter_;
}

int Runtime::open_device(unsigned device) {
  require(device < settings_.host.devices, ENOENT);
  require(settings_.host.node_error == 0, settings_.host.node_error);
  const std::scoped_lock guard(lock_);
  try {
    adapter();
  } catch (const std::runtime_error& error) {
    tell_user(error.what());
    throw;
  }
  File file(checked(open("/dev/null", O_RDWR | O_CLOEXEC), "/dev/null"));
  require(file.get() < kMaxFiles, EMFILE);
  device_files_.try_emplace(file.get(), *adapter_, file.get(), device);
  own(file.get());
  return file.release();
}

DeviceFile& Runtime::device_file(int fd) {
  const auto found = device_files_.find(fd);
  require(found != device_files_.end(), EINVAL);
  return found->second;
}

// A real adapter is done with a doorbell long before the next system call is.
void Runtime::catch_up() {
  for (unsigned steps = 0; !settings_.manual && steps < 2 && adapter_->step(false); ++steps) {
  }
}

void Runtime::execute(int fd, std::span<const std::byte> bytes) {
  const std::scoped_lock guard(lock_);
  DeviceFile& file = device_file(fd);
  catch_up();
  Command command(bytes);
  if (const int channel = file.execute(command); channel >= 0 && channel < kMaxFiles) {
    own(channel);
  }
}

void Runtime::control(int fd, ib_uverbs_ioctl_hdr& request) {
  const std::scoped_lock guard(lock_);
  DeviceFile& file = device_file(fd);
  catch_up();
  file.control(Ioctl(request));
}

void Runtime::close(int fd) {
  Runtime* runtime = if_started();
  if (runtime != nullptr && runtime->pid_ != getpid()) {
    return;  // a child of vfork(), which shares its parent's memory
  }
  owned_files[fd] = false;
  if (runtime == nullptr) {
    return;
  }
  const std::scoped_lock guard(runtime->lock_);
  runtime->device_files_.erase(fd);
  for (const auto& [number, file] : runtime->device_files_) {
    if (file.context() != nullptr) {
      file.context()->channels.erase(fd);
    }
  }
}

void Runtime::poll() {
  static thread_local Idling idling __attribute__((tls_model("initial-exec")));
  // Only whether this count moves matters, so threads may lose each other's updates.
  polls_.store(polls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  Alarm* alarm = nullptr;
  if (const std::unique_lock guard(lock_, std::try_to_lock); guard) {
    if (!adapter_ || adapter_->contexts.empty() || adapter_->step(false)) {
      idling.end();
      return;
    }
    alarm = &adapter_->network.poller_alarm();
  }
  idling.go_on(alarm);
}

void Runtime::expect_sleep() {
  const std::scoped_lock guard(lock_);
  if (adapter_ && !settings_.manual) {
    adapter_->step(true);
    sleep_expected_ = true;
    adapter_->network.alarm().wake();
  }
}

void Runtime::stand_in() {
  Duration nap = kShortestNap;
  uint64_t polls_seen = 0;
  std::unique_lock guard(lock_);
  Alarm& alarm = adapter_->network.alarm();
  for (;; guard.lock()) {
    const uint64_t polls = polls_.load(std::memory_order_relaxed);
    const bool sleeps = sleep_expected_.exchange(false);
    const bool alone = std::exchange(polls_seen, polls) == polls || sleeps;
    alarm.set(alone);
    const bool worked = adapter_->keep_house() | adapter_->step(alone);
    nap = sleeps || (worked && alone) ? kShortestNap : nap_after(nap, alone);
    const std::optional<Time> deadline = adapter_->next_deadline();
    if (worked) {
      adapter_->network.poller_alarm().wake_if_wanted();
    }
    guard.unlock();
    if (worked && alone) {
      sched_yield();  // to whoever waits for the lock or the core
    } else {
      alarm.sleep(alone, deadline && alone ? std::clamp(*deadline - Clock::now(), Duration(0), nap) : nap);
    }
  }
}

// Chaos counts its delays in steps. Otherwise one call does all that can be done.
bool Runtime::step() {
  const std::scoped_lock guard(lock_);
  if (!adapter_) {
    return false;
  }
  const bool worked = adapter_->keep_house() | adapter_->step(true);
  for (unsigned steps = 0; worked && !settings_.chaos && steps < kStepsToCatchUp && adapter_->step(true);
       ++steps) {
  }
  return worked;
}

void Runtime::add_faults(const std::vector<FaultSpec>& faults) {
  const std::scoped_lock guard(lock_);
  adapter();
  catch_up();
  sim::add_faults(*adapter_, faults);
}

std::optional<uint64_t> Runtime::counter(std::string_view name) {
  const std::scoped_lock guard(lock_);
  return read_counter(name);
}

void Runtime::at_exit() {
  // exit() may come from a signal handler that has interrupted the lock's holder.
  std::unique_lock guard(lock_, std::defer_lock);
  for (unsigned tries = 0; tries < 1000 && !guard.try_lock(); ++tries) {
    std::this_thread::sleep_for(1ms);
  }
  if (guard && adapter_) {
    for (unsigned steps = 0; !settings_.manual && steps < kStepsToCatchUp && adapter_->step(true); ++steps) {
    }
    adapter_->faults.report_unfired();
    if (adapter_->strict) {
      adapter_->strict->audit();
      adapter_->strict
          .reset();  // other libraries are about to take their signal handlers down, and ours with them
    }
  }
  fabric_.leave();
  if (guard && counters.strict_violations != 0) {
    tell_user("strict: " + std::to_string(counters.strict_violations) +
              " violations of the doorbell protocol");
    std::fflush(nullptr);
    _exit(EX_SOFTWARE);
  }
}

}  // namespace belfry::sim
