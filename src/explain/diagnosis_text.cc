#include <fmt/format.h>

#include "diag/text.h"
#include "diag/wqe_text.h"
#include "explain/diagnosis.h"

namespace belfry::explain {
namespace {

constexpr size_t kMaxGroupsShown = 5;
constexpr size_t kMaxGroupsListed = 12;
constexpr size_t kMaxNamesShown = 3;

void add(Paragraph& paragraph, std::string_view label, const std::string& text) {
  if (!text.empty()) {
    paragraph.lines.push_back(fmt::format("{:<13}{}", std::string(label) + ":", text));
  }
}

std::string heading(const Record& record) {
  std::vector<std::string> codes;
  if (record.syndrome) {
    codes.push_back(fmt::format("syndrome {:#x}", *record.syndrome));
  }
  if (record.wc_status) {
    codes.push_back(fmt::format("status {}", *record.wc_status));
  }
  if (record.event) {
    codes.emplace_back(diag::event_info(*record.event).name);
  }
  return codes.empty() ? title(record) : fmt::format("{} ({})", title(record), fmt::join(codes, ", "));
}

std::string vendor_text(const Record& record) {
  if (!record.vendor) {
    return "";
  }
  if (is_other_adapter(record)) {
    return fmt::format("{:#x}: unknown; {} is not an mlx5 adapter", *record.vendor, record.device);
  }
  return diag::vendor_text(static_cast<diag::Syndrome>(record.syndrome.value_or(0)), *record.vendor);
}

std::string place_text(const Record& record) {
  std::vector<std::string> facts;
  if (record.line != 0) {
    facts.push_back(record.file.empty() ? fmt::format("line {}", record.line)
                                        : fmt::format("{}:{}", diag::printable(record.file), record.line));
  }
  if (!record.host.empty()) {
    facts.push_back(diag::process_text({record.host, record.pid.value_or(0), record.rank}));
  }
  if (!record.device.empty()) {
    facts.push_back(record.device + (record.port ? fmt::format(":{}", *record.port) : ""));
  }
  if (record.qpn) {
    facts.push_back(fmt::format("{}QP {:#x}{}",
                                record.qp_type ? std::string(name(*record.qp_type)) + " " : "", *record.qpn,
                                record.wqe_index ? fmt::format(" wqe[{}]", *record.wqe_index) : ""));
  }
  if (record.opcode) {
    facts.push_back(diag::opcode_text(static_cast<mlx5::Opcode>(*record.opcode)));
  } else if (record.receive.value_or(false)) {
    facts.emplace_back("a receive");
  }
  if (const std::string peer = peer_name(record); !peer.empty()) {
    facts.push_back("towards " + (record.peer_pid
                                      ? diag::process_text({peer, *record.peer_pid, record.peer_rank})
                                      : peer));
    if (!record.remote_gid.empty() && !peer.ends_with(record.remote_gid)) {
      facts.push_back("GID " + record.remote_gid);
    }
  }
  return fmt::format("{}", fmt::join(facts, ", "));
}

std::string spread_text(const Tally& tally, std::string_view noun) {
  std::vector<std::string> names;
  for (const auto& [name, count] : tally.top(kMaxNamesShown)) {
    names.push_back(fmt::format("{} ({})", name, count));
  }
  if (names.empty()) {
    return "";
  }
  const size_t others = tally.distinct() - names.size();
  const std::string more =
      fmt::format(" and {}{}", tally.exact() ? "" : "over ", diag::counted(others, noun));
  return fmt::format("{}{}", fmt::join(names, ", "), others != 0 || !tally.exact() ? more : "");
}

// The name that most of a group's errors share.
std::optional<std::pair<std::string, uint64_t>> majority(const Tally& tally) {
  const auto top = tally.top(1);
  return !top.empty() && top[0].second > 1 && 2 * top[0].second > tally.total() ? std::optional(top[0])
                                                                                : std::nullopt;
}

std::string common_text(const Group& group) {
  const bool timeout = group.first.syndrome == static_cast<uint32_t>(diag::Syndrome::kRetriesExceeded) ||
                       group.first.software == diag::Origin::kPeerTimeout;
  const auto share = [&](const Tally& tally, uint64_t count) {
    return fmt::format("{}{} of {} {}", tally.exact() ? "" : "at least ", count, group.count,
                       timeout ? "timeouts" : "errors");
  };
  if (const auto peer = majority(group.peers); peer && group.standing != Standing::kOwnFault) {
    return fmt::format("{} are towards {}: start there", share(group.peers, peer->second), peer->first);
  }
  // One host that fails with many peers is more likely at fault than they are.
  if (const auto host = majority(group.hosts);
      host && (group.standing == Standing::kOwnFault || group.peers.distinct() > 2)) {
    return fmt::format("{} are reported by {}: start there", share(group.hosts, host->second), host->first);
  }
  return "";
}

void add_explanation(Paragraph& paragraph, const Record& record) {
  const diag::Advice advice = advise(record);
  add(paragraph, "meaning", advice.cause);
  add(paragraph, "vendor code", vendor_text(record));
  add(paragraph, "evidence", record.evidence);
  add(paragraph, "at fault", std::string(name(advice.blame)));
  add(paragraph, "check", advice.check);
}

std::string brief_text(const Group& group) {
  const std::string vendor =
      group.first.vendor ? fmt::format(", vendor code {:#x}", *group.first.vendor) : "";
  const std::string common = common_text(group);
  return fmt::format("{}{}, {}{}{}", heading(group.first), vendor, diag::counted(group.count, "time"),
                     common.empty() ? "" : "; ", common);
}

Paragraph describe_group(const Group& group, size_t number, bool after_a_cause) {
  const Record& first = group.first;
  Paragraph paragraph{fmt::format("{}. {}, {}", number, heading(first), diag::counted(group.count, "time"))};
  if (const std::string common = common_text(group); !common.empty()) {
    paragraph.lines.push_back(common);
  }
  if (after_a_cause && group.standing == Standing::kInvolvesPeer) {
    paragraph.lines.emplace_back(
        "This may only follow from 1: a process that fails makes its peers fail too.");
  }
  add(paragraph, group.count == 1 ? "where" : "first", place_text(first));
  if (group.count > 1) {
    add(paragraph, "peers", spread_text(group.peers, "other"));
    add(paragraph, "reported by", spread_text(group.hosts, "other"));
  }
  if (group.had_worked != 0 && group.never_worked != 0) {
    add(paragraph, "connection",
        fmt::format("{} had worked before, {} never worked", group.had_worked, group.never_worked));
  } else if (first.ever_worked) {
    add(paragraph, "connection", *first.ever_worked ? "had worked before" : "never worked");
  }
  add_explanation(paragraph, first);
  if (group.cut_short != 0) {
    add(paragraph, "cut short",
        fmt::format("{} missing {}",
                    diag::counted(group.cut_short, "record") + (group.cut_short == 1 ? " is" : " are"),
                    fmt::join(group.missing, "; or ")));
  }
  return paragraph;
}

}  // namespace

Paragraph describe(const Record& record) {
  Paragraph paragraph{heading(record)};
  add(paragraph, "where", place_text(record));
  if (record.hw_syndrome) {
    add(paragraph, "hw syndrome",
        fmt::format("{:#x}, of type {}: no public source gives its meaning", *record.hw_syndrome,
                    record.hw_syndrome_type.value_or(0)));
  }
  add_explanation(paragraph, record);
  return paragraph;
}

std::vector<Paragraph> describe(const Diagnosis& diagnosis) {
  std::vector<Paragraph> paragraphs;
  const Group* first_flush = nullptr;
  uint64_t flushes = 0;
  uint64_t unshown = diagnosis.ungrouped();
  Paragraph others{"Other kinds"};
  Paragraph harmless{"Harmless, unless they came just before a failure"};
  for (const Group* group : diagnosis.groups()) {
    if (group->standing == Standing::kFlush) {
      first_flush = first_flush != nullptr ? first_flush : group;
      flushes += group->count;
    } else if (group->standing == Standing::kHarmless && harmless.lines.size() < kMaxGroupsShown) {
      harmless.lines.push_back(fmt::format("{}, {}: {}", heading(group->first),
                                           diag::counted(group->count, "time"), advise(group->first).cause));
    } else if (group->standing < Standing::kFlush && paragraphs.size() < kMaxGroupsShown) {
      paragraphs.push_back(describe_group(*group, paragraphs.size() + 1, !paragraphs.empty()));
    } else if (group->standing < Standing::kFlush && others.lines.size() < kMaxGroupsListed) {
      others.lines.push_back(brief_text(*group));
    } else {
      unshown += group->count;
    }
  }
  const bool has_cause = !paragraphs.empty();
  if (unshown != 0) {
    others.lines.push_back(fmt::format("and {}, which --json lists", diag::counted(unshown, "more error")));
  }
  if (!others.lines.empty()) {
    paragraphs.push_back(std::move(others));
  }
  if (flushes != 0) {
    Paragraph& paragraph = paragraphs.emplace_back(
        Paragraph{fmt::format("{} flushed (syndrome 0x5, status 5)", diag::counted(flushes, "operation"))});
    if (has_cause) {
      paragraph.lines.emplace_back("A flush is a consequence: an earlier error had stopped its QP.");
    } else {
      paragraph.lines.emplace_back("The error that stopped the QP is not in this log.");
      add(paragraph, "first", place_text(first_flush->first));
      add_explanation(paragraph, first_flush->first);
    }
  }
  if (!harmless.lines.empty()) {
    paragraphs.push_back(std::move(harmless));
  }
  return paragraphs;
}

}  // namespace belfry::explain
