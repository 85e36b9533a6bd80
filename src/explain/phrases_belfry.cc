// What Belfry's reports add to UCX's two lines, and the lines that sum up a storm of failures.
#include "diag/cause.h"
#include "explain/names.h"
#include "explain/phrases.h"

namespace belfry::explain {
namespace {

constexpr std::string_view kAfterProcess = "pid|rank|,|$";

void read_process_text(Cursor& cursor, std::string& host, Number& pid, Number& rank) {
  if (!cursor.take("unknown host") && !cursor.take_word("unknown")) {
    host = cursor.name(kAfterProcess);
  }
  if (cursor.take(" pid ")) {
    pid = cursor.number(UINT32_MAX, kAfterProcess);
  }
  if (cursor.take(" rank ")) {
    rank = cursor.number(UINT32_MAX, kAfterProcess);
  }
}

bool read_own_headline(Cursor& cursor, Parts& parts, uint32_t argument) {
  const auto origin = static_cast<diag::Origin>(argument);
  const auto software = origin == diag::Origin::kEvent ? std::nullopt : std::optional(origin);
  if (!cursor.take(" on ")) {
    return read_summary(cursor, parts, {.software = software});
  }
  if (!open_at_interface(cursor, parts, Format::kBelfry)) {
    return false;
  }
  parts.record().software = software;
  if (cursor.take(" (")) {
    parts.record().event = take_event_name(cursor);
  }
  return true;
}

bool read_peer(Cursor& cursor, Parts& parts, uint32_t) {
  Record peer;
  const bool unknown = cursor.sees("unknown");
  read_process_text(cursor, peer.peer_host, peer.peer_pid, peer.peer_rank);
  if (!peer.peer_pid && !unknown) {
    return false;
  }
  fill_gaps(parts.start(Role::kFollowUp, Format::kBelfry).record, std::move(peer));
  return true;
}

bool read_self(Cursor& cursor, Parts& parts, uint32_t) {
  Record& record = parts.start(Role::kFollowUp, Format::kBelfry).record;
  read_process_text(cursor, record.host, record.pid, record.rank);
  return true;
}

bool read_history(Cursor&, Parts& parts, uint32_t worked) {
  parts.start(Role::kFollowUp, Format::kBelfry).record.ever_worked = worked != 0;
  return true;
}

bool read_event_behind(Cursor& cursor, Parts& parts, uint32_t) {
  parts.start(Role::kFollowUp, Format::kBelfry).record.event = take_event_name(cursor);
  cursor.take_rest_of_line();
  return true;
}

bool read_evidence(Cursor& cursor, Parts& parts, uint32_t) {
  parts.start(Role::kFollowUp, Format::kBelfry).record.evidence = cursor.take_rest_of_line();
  return true;
}

// Advice speaks of errors and the raw CQE repeats one, but neither is another error.
bool skip_line(Cursor& cursor, Parts& parts, uint32_t) {
  parts.start(Role::kFollowUp, Format::kOther);
  cursor.take_rest_of_line();
  return true;
}

bool read_raw_cqe(Cursor&, Parts& parts, uint32_t) {
  parts.start(Role::kFollowUp, Format::kBelfry).has_dump = true;
  return true;
}

bool read_unknown_headline(Cursor& cursor, Parts& parts, uint32_t) { return read_summary(cursor, parts, {}); }

}  // namespace

// " (syndrome 0x15/0x81): 9 more failures, 12 in all; by peer: 7 with node1 pid 4, 2 with 2 other peers"
bool read_summary(Cursor& cursor, Parts& parts, Record kind) {
  kind.receive = cursor.take(" (receive syndrome ");
  if (*kind.receive || cursor.take(" (syndrome ")) {
    kind.syndrome = cursor.number(UINT8_MAX, "/");
    kind.vendor = cursor.take("/") ? cursor.number(UINT8_MAX, ")") : Number();
    cursor.take(")");
  } else {
    kind.receive.reset();
  }
  if (cursor.take(" (")) {
    kind.event = take_event_name(cursor);
    cursor.take(")");
  }
  uint32_t unread = cursor.take(": ") ? cursor.number(UINT32_MAX, "more").value_or(0) : 0;
  if (unread == 0 || !cursor.take(" more failure")) {
    return false;
  }
  const auto add = [&](uint32_t count) -> Record& {
    Part& part = parts.start(Role::kOpener, Format::kBelfry);
    fill_gaps(part.record, Record(kind));
    part.record.count = count;
    unread -= count;
    return part.record;
  };
  cursor.take("s");
  if (cursor.take(" ") && cursor.number(UINT32_MAX, "in") && cursor.take(" in all; by peer:")) {
    for (Cursor next = cursor; unread != 0 && next.take(" "); cursor = next) {
      const Number count = next.number(unread, "with");
      if (!count || *count == 0 || !next.take(" with ")) {
        break;
      }
      if (Cursor rest = next; rest.number(UINT32_MAX, "other") && rest.take(" other peer")) {
        break;
      }
      Record& record = add(*count);
      read_process_text(next, record.peer_host, record.peer_pid, record.peer_rank);
    }
  }
  if (unread != 0) {
    add(unread);
  }
  return true;
}

std::vector<Phrase> belfry_phrases() {
  std::vector<Phrase> phrases{
      {"unknown error", read_unknown_headline},
      {"peer: ", read_peer},
      {"this process: ", read_self},
      {"connection: worked before", read_history, 1},
      {"connection: never worked", read_history, 0},
      {"after async event: ", read_event_behind},
      {"evidence: ", read_evidence},
      {"likely cause:", skip_line},
      {"vendor code:", skip_line},
      {"before: wqe[", skip_line},
      {"raw cqe:", read_raw_cqe},
  };
  for (const diag::Origin origin :
       {diag::Origin::kEvent, diag::Origin::kInvalidated, diag::Origin::kPeerTimeout}) {
    phrases.push_back(
        {pattern_of(diag::headline({.origin = origin})), read_own_headline, static_cast<uint32_t>(origin)});
  }
  return phrases;
}

}  // namespace belfry::explain
