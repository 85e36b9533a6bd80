#include "tool/explain_input.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

#include "tool/failure.h"
#include "tool/terminal.h"
#include "transport/control/channel.h"

namespace belfry::tool {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr size_t kReadSize = size_t{128} << 10;
constexpr milliseconds kCatchUpInterval(400);

class ProgressBar {
 public:
  ProgressBar(bool wanted, uint64_t total) : wanted_(wanted), total_(total) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (width_ != 0) {
      std::fputs(fmt::format("\r{:{}}\r", "", width_).c_str(), stderr);
    }
  }

  void advance(size_t bytes) {
    done_ += bytes;
    if (!wanted_ || Clock::now() < next_) {
      return;
    }
    next_ = Clock::now() + kInterval;
    constexpr size_t kCells = 30;
    const uint64_t done = std::min(done_, total_);
    const std::string text =
        total_ == 0 ? fmt::format("{} MB read", done_ / 1'000'000)
                    : fmt::format("[{:<{}}] {:3}% of {} MB", std::string(kCells * done / total_, '#'), kCells,
                                  100 * done / total_, total_ / 1'000'000);
    width_ = text.size();
    std::fputs(("\r" + text).c_str(), stderr);
  }

 private:
  static constexpr milliseconds kInterval{100};

  bool wanted_;
  uint64_t total_;  // 0 for a pipe
  uint64_t done_ = 0;
  size_t width_ = 0;
  Clock::time_point next_ = Clock::now() + kInterval;
};

// Scanning these would find nothing, and look like a clean log.
bool is_compressed(std::string_view start) {
  // gzip, xz, zstd, lz4 and zip. bzip2 has its block size in the middle.
  constexpr std::array kMagic{"\x1f\x8b\x08", "\xfd\x37zXZ", "\x28\xb5\x2f\xfd", "\x04\x22\x4d\x18",
                              "PK\x03\x04"};
  return std::ranges::any_of(kMagic, [&](const char* magic) { return start.starts_with(magic); }) ||
         (start.starts_with("BZh") && start.find("1AY&SY") == 4);
}

bool looks_like_a_code(std::string_view path) {
  return path.starts_with("0x") || path.starts_with("IBV_WC_") ||
         (!path.empty() && std::ranges::all_of(path, explain::is_digit));
}

}  // namespace

void scan_log(const std::string& path, explain::Scanner& scanner, const std::function<void()>& flush) {
  const auto failure = [&path](std::string_view reason) {
    return Failure(fmt::format("cannot read {}: {}", path == "-" ? "standard input" : path, reason),
                   kBadUsage);
  };
  const control::Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY));
  if (!file && errno == ENOENT && looks_like_a_code(path)) {
    throw failure("there is no such file; a code goes after --syndrome, --status or --vendor");
  }
  const int fd = file.get();
  struct stat status{};
  if (!file || fstat(fd, &status) != 0) {
    throw failure(std::strerror(errno));
  }
  if (isatty(fd)) {
    note("paste a log, then press Ctrl-D");
  }
  const bool is_file = S_ISREG(status.st_mode);
  const bool lines_on_terminal = flush && isatty(STDOUT_FILENO);
  ProgressBar bar(isatty(STDERR_FILENO) && !isatty(fd) && !lines_on_terminal, is_file ? status.st_size : 0);

  std::vector<char> buffer(kReadSize);
  auto next_catch_up = Clock::now() + kCatchUpInterval;
  for (bool first = true;;) {
    pollfd input{.fd = fd, .events = POLLIN, .revents = 0};
    if (flush && !is_file && poll(&input, 1, 0) == 0) {
      if (Clock::now() >= next_catch_up) {
        scanner.catch_up();
        flush();
        next_catch_up = Clock::now() + kCatchUpInterval;
      }
      poll(&input, 1, kCatchUpInterval.count());
      continue;
    }
    const ssize_t size = read(fd, buffer.data(), buffer.size());
    if (size == 0) {
      return;
    }
    if (size < 0) {
      throw failure(std::strerror(errno));
    }
    const std::string_view bytes(buffer.data(), size);
    if (std::exchange(first, false) && is_compressed(bytes)) {
      throw failure("it is compressed; pipe it through zcat or the like");
    }
    scanner.feed(bytes);
    bar.advance(size);
  }
}

}  // namespace belfry::tool
