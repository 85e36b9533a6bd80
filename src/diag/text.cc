#include "diag/text.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <array>

namespace belfry::diag {

std::string printable(std::string_view text, size_t max_bytes) {
  const std::string quoted = fmt::format("{:?}", text.substr(0, max_bytes));
  return quoted.substr(1, quoted.size() - 2) + (text.size() > max_bytes ? "..." : "");
}

std::string gid_text(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
  return text.data();
}

std::string duration_text(std::chrono::duration<double> duration) {
  const double seconds = duration.count();
  if (seconds >= 100) {
    return fmt::format("{:.0f} s", seconds);
  }
  if (seconds >= 0.9995) {
    return fmt::format("{:.3g} s", seconds);
  }
  if (seconds >= 0.9995e-3) {
    return fmt::format("{:.3g} ms", seconds * 1e3);
  }
  return fmt::format("{:.3g} us", seconds * 1e6);
}

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string process_text(const Process& process) {
  constexpr size_t kMaxHostName = 64;
  std::string text = process.host.empty() ? "unknown host" : printable(process.host, kMaxHostName);
  if (process.pid != 0) {
    text += fmt::format(" pid {}", process.pid);
  }
  if (process.rank) {
    text += fmt::format(" rank {}", *process.rank);
  }
  return text;
}

}  // namespace belfry::diag
