#include "explain/triggers.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "explain/lanes.h"

namespace belfry::explain {
namespace {

// Every form holds at least two of these, since a wrapped line may split one.
constexpr auto kTriggers = std::to_array<std::string_view>({
    "synd",
    "vend",
    "completion",
    "cqe",
    "wqe[",
    " qp 0x",
    "qpn",
    "wr_id",
    "retry count",
    "ibv_wc",
    "ibv_ev",
    "async ",
    "c event",
    "l event",
    "by peer",
    "00000000 0",
    "00 00 00 00",
});

// Setting this bit makes a letter lower case. Other characters may collide, which costs only a closer look.
constexpr char kFold = 0x20;

// Tests three of a trigger's characters at each of sixteen positions.
template <size_t kIndex>
Lanes candidates(const char* text) {
  constexpr std::string_view kWord = kTriggers[kIndex];
  const auto has = [&](size_t offset) {
    return (load_lanes(text + offset) | kFold) == static_cast<int8_t>(kWord[offset] | kFold);
  };
  return has(0) & has(kWord.size() - 2) & has(kWord.size() - 1);
}

bool starts_trigger(const char* text) {
  return std::any_of(kTriggers.begin(), kTriggers.end(), [text](std::string_view word) {
    return std::equal(word.begin(), word.end(), text,
                      [](char a, char b) { return (a | kFold) == (b | kFold); });
  });
}

template <size_t... kIndices>
const char* find(const char* begin, const char* end, std::index_sequence<kIndices...>) {
  for (const char* text = begin; text < end; text += kLanes) {
    Lanes hits = (candidates<kIndices>(text) | ...);
    while (any_lane(hits)) {
      const size_t lane = first_lane(hits);
      if (starts_trigger(text + lane)) {
        return std::min(text + lane, end);
      }
      hits[lane] = 0;
    }
  }
  return end;
}

}  // namespace

const char* find_trigger(const char* begin, const char* end) {
  return find(begin, end, std::make_index_sequence<kTriggers.size()>());
}

size_t count_lines(const char* begin, const char* end) {
  constexpr size_t kMaxRounds = INT8_MAX;
  size_t lines = 0;
  while (const size_t rounds = std::min(static_cast<size_t>(end - begin) / kLanes, kMaxRounds)) {
    Lanes sums{};
    for (size_t round = 0; round < rounds; ++round, begin += kLanes) {
      sums -= load_lanes(begin) == '\n';
    }
    for (size_t lane = 0; lane < kLanes; ++lane) {
      lines += sums[lane];
    }
  }
  return lines + std::count(begin, end, '\n');
}

}  // namespace belfry::explain
