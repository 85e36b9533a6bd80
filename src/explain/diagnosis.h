// Groups the errors of a log, and tells a person which came first and where to start.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "explain/record.h"
#include "explain/tally.h"

namespace belfry::explain {

// The order in which groups are shown. Within one, the log's order holds.
enum class Standing : uint8_t {
  kOwnFault,  // no failure elsewhere could have caused it
  kInvolvesPeer,
  kUnknown,
  kFlush,
  kHarmless,
};

struct Group {
  Record first;
  Standing standing = Standing::kUnknown;
  uint64_t count = 0;
  uint64_t had_worked = 0;
  uint64_t never_worked = 0;
  uint64_t cut_short = 0;
  std::vector<std::string_view> missing{};
  Tally peers{};
  Tally hosts{};
};

class Diagnosis {
 public:
  void add(const Record& record);

  // Causes before their consequences.
  std::vector<const Group*> groups() const;
  uint64_t ungrouped() const { return ungrouped_; }

 private:
  std::vector<Group> groups_;
  std::unordered_map<uint64_t, size_t> index_;
  uint64_t ungrouped_ = 0;  // errors of yet more kinds, past the limit
};

// "node7", "192.0.2.1", "LID 19352", "GID fe80::1", or nothing.
std::string peer_name(const Record& record);

struct Paragraph {
  std::string heading;
  std::vector<std::string> lines{};
};

std::vector<Paragraph> describe(const Diagnosis& diagnosis);

// One error that comes from no log.
Paragraph describe(const Record& record);

}  // namespace belfry::explain
