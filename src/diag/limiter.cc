#include "diag/limiter.h"

#include <fmt/core.h>

#include <algorithm>

#include "diag/text.h"

namespace belfry::diag {
namespace {

// Fourteen delays that triple from a quarter of a second last a week, which is longer than 1,000 failures
// can keep one storm alive. One more line is the final summary.
constexpr Limiter::Time kFirstDelay = std::chrono::milliseconds(250);
constexpr Limiter::Time kLongestDelay = std::chrono::hours(24 * 7);
constexpr int kDelayGrowth = 3;
static_assert(Limiter::kFullReports * kMaxReportLines + 14 + 1 <= 60);

constexpr size_t kMaxLineLength = 600;  // before the last peer, so well within a line of UCX's log

}  // namespace

bool Limiter::admit(const Cause& cause, const Process& peer, Time now) {
  std::erase_if(storms_,
                [now](const Storm& storm) { return storm.unreported.empty() && now - storm.last >= kQuiet; });
  auto storm = std::ranges::find_if(storms_, [&](const Storm& candidate) {
    return candidate.cause == cause && now - candidate.last < kQuiet;
  });
  if (storm == storms_.end()) {
    storm = storms_.insert(storm, {.cause = cause, .delay = kFirstDelay});
  }
  storm->last = now;
  if (++storm->total <= kFullReports) {
    return true;
  }

  if (storm->unreported.empty()) {
    storm->due = now + storm->delay;
  }
  auto host = storm->unreported.find(peer.host);
  if (host == storm->unreported.end()) {
    host = storm->unreported.try_emplace(std::string(peer.host)).first;
  }
  Tally& tally = host->second[peer.pid];
  ++tally.count;
  tally.rank = peer.rank;
  return false;
}

std::vector<Summary> Limiter::take_summary(Time now) {
  std::vector<Summary> summaries;
  for (Storm& storm : storms_) {
    if (!storm.unreported.empty() && now >= storm.deadline()) {
      summaries.push_back(summarise(storm));
      storm.unreported.clear();
      storm.delay = std::min(storm.delay * kDelayGrowth, kLongestDelay);
    }
  }
  return summaries;
}

Summary Limiter::summarise(const Storm& storm) {
  struct Entry {
    Process peer;
    uint64_t count;
  };
  std::vector<Entry> entries;
  uint64_t count = 0;
  for (const auto& [host, processes] : storm.unreported) {
    for (const auto& [pid, tally] : processes) {
      entries.push_back({{host, pid, tally.rank}, tally.count});
      count += tally.count;
    }
  }
  std::ranges::stable_sort(entries, [](const Entry& a, const Entry& b) { return a.count > b.count; });

  std::string line = fmt::format("{}: {}, {} in all; by peer:", cause_text(storm.cause),
                                 counted(count, "more failure"), storm.total);
  uint64_t rest = count;
  size_t named = 0;
  for (; named < entries.size() && line.size() < kMaxLineLength; ++named) {
    line += fmt::format("{} {} with {}", named == 0 ? "" : ",", entries[named].count,
                        process_text(entries[named].peer));
    rest -= entries[named].count;
  }
  if (rest != 0) {
    line += fmt::format(", {} with {}", rest, counted(entries.size() - named, "other peer"));
  }
  return {.cause = storm.cause, .line = std::move(line)};
}

}  // namespace belfry::diag
