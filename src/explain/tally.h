// Counts names in bounded memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace belfry::explain {

// Past its capacity it forgets the rarest names. A frequent one survives, with a count that may be too low.
class Tally {
 public:
  void add(const std::string& name, uint64_t count, size_t capacity);

  uint64_t total() const { return total_; }
  size_t distinct() const { return counts_.size(); }
  bool exact() const { return exact_; }

  // The most frequent first, and equals by name.
  std::vector<std::pair<std::string, uint64_t>> top(size_t most) const;

 private:
  std::unordered_map<std::string, uint64_t> counts_;
  uint64_t total_ = 0;
  bool exact_ = true;
};

}  // namespace belfry::explain
