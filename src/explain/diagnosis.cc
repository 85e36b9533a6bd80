#include "explain/diagnosis.h"

#include <algorithm>

namespace belfry::explain {
namespace {

// Together these keep the tallies under 40 MB.
constexpr size_t kMaxGroups = 256;
constexpr size_t kLargeGroups = 4;
constexpr size_t kLargeTally = 16384;
constexpr size_t kSmallTally = 128;

Standing standing_of(const Record& record) {
  switch (advise(record).blame) {
    case diag::Blame::kLocal:
      return Standing::kOwnFault;
    case diag::Blame::kEarlierError:
      return Standing::kFlush;
    case diag::Blame::kNobody:
      return Standing::kHarmless;
    case diag::Blame::kUnknown:
      return record.wc_status ? Standing::kInvolvesPeer : Standing::kUnknown;
    default:
      return Standing::kInvolvesPeer;
  }
}

}  // namespace

std::string peer_name(const Record& record) {
  if (!record.peer_host.empty()) {
    return record.peer_host;
  }
  if (!record.peer_address.empty()) {
    return record.peer_address;
  }
  // On RoCE the LID field holds zero or a UDP port.
  constexpr uint32_t kFirstMulticastLid = 0xc000;
  const uint32_t lid = record.remote_lid.value_or(0);
  if (lid != 0 && lid < kFirstMulticastLid && record.link != diag::Link::kRoce) {
    return "LID " + std::to_string(lid);
  }
  return record.remote_gid.empty() ? "" : "GID " + record.remote_gid;
}

void Diagnosis::add(const Record& record) {
  const uint64_t key = kind_key(record);
  auto entry = index_.find(key);
  if (entry == index_.end()) {
    if (groups_.size() == kMaxGroups) {
      ungrouped_ += record.count;
      return;
    }
    entry = index_.emplace(key, groups_.size()).first;
    groups_.push_back({.first = record, .standing = standing_of(record)});
  }
  Group& group = groups_[entry->second];
  group.count += record.count;
  if (record.ever_worked) {
    ++(*record.ever_worked ? group.had_worked : group.never_worked);
    if (record.ever_worked != group.first.ever_worked) {
      group.first.ever_worked.reset();  // the advice must suit both
    }
  }
  if (!record.missing.empty()) {
    ++group.cut_short;
    for (const std::string_view part : record.missing) {
      if (!std::ranges::contains(group.missing, part)) {
        group.missing.push_back(part);
      }
    }
  }
  if (group.standing >= Standing::kFlush) {
    return;
  }
  const size_t capacity = entry->second < kLargeGroups ? kLargeTally : kSmallTally;
  if (const std::string peer = peer_name(record); !peer.empty()) {
    group.peers.add(peer, record.count, capacity);
  }
  if (!record.host.empty()) {
    group.hosts.add(record.host, record.count, capacity);
  }
}

std::vector<const Group*> Diagnosis::groups() const {
  std::vector<const Group*> groups;
  groups.reserve(groups_.size());
  for (const Group& group : groups_) {
    groups.push_back(&group);
  }
  std::ranges::stable_sort(groups, [](const Group* a, const Group* b) { return a->standing < b->standing; });
  return groups;
}

}  // namespace belfry::explain
