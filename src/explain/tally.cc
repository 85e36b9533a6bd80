#include "explain/tally.h"

#include <algorithm>

namespace belfry::explain {

void Tally::add(const std::string& name, uint64_t count, size_t capacity) {
  total_ += count;
  counts_[name] += count;
  if (counts_.size() <= capacity) {
    return;
  }
  std::vector<uint64_t> counts;
  counts.reserve(counts_.size());
  for (const auto& entry : counts_) {
    counts.push_back(entry.second);
  }
  const auto median = counts.begin() + counts.size() / 2;
  std::nth_element(counts.begin(), median, counts.end());
  std::erase_if(counts_, [&](const auto& entry) { return entry.second <= *median; });
  exact_ = false;
}

std::vector<std::pair<std::string, uint64_t>> Tally::top(size_t most) const {
  std::vector<std::pair<std::string, uint64_t>> entries(std::min(most, counts_.size()));
  std::ranges::partial_sort_copy(counts_, entries, [](const auto& a, const auto& b) {
    return a.second != b.second ? a.second > b.second : a.first < b.first;
  });
  return entries;
}

}  // namespace belfry::explain
