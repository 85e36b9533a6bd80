#include "explain/triggers.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "explain/lanes.h"

namespace belfry::explain {
namespace {

// The quick pass looks only for a word's mark, a part of it that is rare in other text.
struct Trigger {
  std::string_view word;
  std::string_view mark;
  size_t offset = word.find(mark);
};

// Every form holds two of these, since a wrapped line may split one. They are long enough to leave out the
// lines of a debug log, which speak of completions and CQEs all the time.
constexpr auto kTriggers = std::to_array<Trigger>({
    {"synd", "yn"},         {"async ", "yn"},        {"async\n", "yn"},       {"c event", "ven"},
    {"l event", "ven"},     {"ibv_event", "ven"},    {"vend", "ven"},         {"r cqe", "qe"},
    {"dump_cqe", "qe"},     {"wqe[", "qe"},          {"got comp", "ot c"},    {"mlx5: ", "5: "},
    {"letion from", "eti"}, {"letion with", "eti"},  {"letion fail", "eti"},  {"letion[", "eti"},
    {"for wr_id", "wr_"},   {": wr_id", "wr_"},      {"ibv_wc", "v_w"},       {"prov_err", "v_e"},
    {"retry count", "y c"}, {"dlid=", "dli"},        {"by peer", "eer"},      {"peer: ", "eer"},
    {"at_fault", "t_f"},    {"00000000 00", "0 00"}, {"00 00 00 00", "0 00"},
});

// Setting this bit makes a letter lower case. Other characters may collide, which costs only a closer look.
constexpr char kFold = 0x20;

// Tests sixteen positions. The compiler shares the comparisons that marks have in common.
template <size_t kIndex>
[[gnu::always_inline]] inline Lanes has_mark(const char* text) {
  constexpr std::string_view kMark = kTriggers[kIndex].mark;
  return [&]<size_t... kAt>(std::index_sequence<kAt...>) {
    return (((load_lanes(text + kAt) | kFold) == static_cast<int8_t>(kMark[kAt] | kFold)) & ...);
  }(std::make_index_sequence<kMark.size()>());
}

template <size_t kIndex>
bool has_word(const char* begin, const char* mark) {
  constexpr Trigger kTrigger = kTriggers[kIndex];
  const auto same = [](char a, char b) { return (a | kFold) == (b | kFold); };
  return same(*mark, kTrigger.mark[0]) &&
         (static_cast<size_t>(mark - begin) < kTrigger.offset ||
          std::equal(kTrigger.word.begin(), kTrigger.word.end(), mark - kTrigger.offset, same));
}

template <size_t... kIndices>
const char* find(const char* begin, const char* end, std::index_sequence<kIndices...>) {
  for (const char* text = begin; text < end; text += kLanes) {
    Lanes hits = (has_mark<kIndices>(text) | ...);
    while (any_lane(hits)) [[unlikely]] {
      const size_t lane = first_lane(hits);
      if ((has_word<kIndices>(begin, text + lane) || ...)) {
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
