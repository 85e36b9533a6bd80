#include "explain/assembler.h"

#include <algorithm>
#include <cstring>

#include "diag/syndrome.h"

namespace belfry::explain {
namespace {

// How many lines may lie between the parts of one error.
constexpr uint64_t kWrapDistance = 4;        // when nothing but their nearness connects them
constexpr uint64_t kReportDistance = 24;     // when they could belong to no other
constexpr uint64_t kDumpDistance = 64;       // between a dump's rows
constexpr uint64_t kProcessDistance = 8192;  // when they name the same process
constexpr size_t kMaxDrafts = 4096;

constexpr unsigned kCqeRows = sizeof(mlx5::Cqe) / sizeof(Row);
constexpr uint32_t kLastRowOffset = sizeof(mlx5::Cqe) - sizeof(Row);

bool differ(const Number& a, const Number& b) { return a && b && a != b; }

// One program prints a host's short name and another its full name.
bool differ(std::string_view a, std::string_view b) {
  return !a.empty() && !b.empty() && a != b && a.substr(0, a.find('.')) != b.substr(0, b.find('.'));
}

bool other_process(const Part& part, const Origin& origin) {
  const Record& record = part.record;
  return differ(record.pid, origin.pid) || differ(part.thread, origin.thread) ||
         differ(record.rank, origin.rank) || differ(record.host, origin.host) ||
         differ(part.collector, origin.collector);
}

Origin origin_of(const Part& part) {
  return {part.record.host, part.record.pid, part.thread, part.record.rank, part.collector};
}

// A field that comes twice belongs to two errors.
bool repeats(const Record& a, const Record& b) {
  const bool has_code = a.syndrome || a.wc_status;
  return (has_code && (b.syndrome || b.wc_status)) ||
         (b.vendor && (a.vendor || (!has_code && (a.event || a.software)))) || (a.qpn && b.qpn) ||
         (a.remote_qpn && b.remote_qpn) || (a.peer_pid && b.peer_pid) || (a.event && b.event);
}

bool has_ucx_shape(const Part& part) {
  return !part.is_event && (part.record.format == Format::kUcx || part.record.format == Format::kBelfry);
}

bool is_error(const Part& part) {
  const Record& record = part.record;
  return part.certain || record.event || record.software || (record.syndrome && record.vendor) ||
         (record.wc_status && (part.verbs_status || record.vendor));
}

void merge(Part& part, Part&& other) {
  fill_gaps(part.record, std::move(other.record));
  part.thread = part.thread ? part.thread : other.thread;
  part.verbs_status |= other.verbs_status;
  part.has_dump |= other.has_dump;
}

bool prints_vendor_code(Format format) { return format != Format::kOther && format != Format::kUcxVerbs; }

}  // namespace

Assembler::Draft& Assembler::open(Part&& part) {
  if (drafts_.size() == kMaxDrafts) {
    release_first();
  }
  latest_ = &drafts_.emplace_back(std::move(part));
  return *latest_;
}

Assembler::Draft* Assembler::find_wrapped_owner(const Part& part) {
  // The path is the end of a long line.
  const uint64_t distance = part.record.remote_qpn ? kReportDistance : kWrapDistance;
  const bool fits = latest_ != nullptr && part.record.line - latest_->last_line <= distance &&
                    !latest_->is_event && !other_process(*latest_, origin_of(part)) &&
                    !repeats(latest_->record, part.record);
  return fits ? latest_ : nullptr;
}

Assembler::Draft* Assembler::find_owner(const Part& part) {
  const Origin origin = origin_of(part);
  const uint64_t line = part.record.line;
  const bool names_process = origin.pid || origin.rank;
  const bool follows_up = part.role == Role::kFollowUp;
  if (!follows_up && !names_process) {
    return find_wrapped_owner(part);
  }
  // A line with a prefix of its own is another message, but for the path that UCX's verbs transports add.
  if (!follows_up && origin.pid && !part.record.remote_qpn) {
    return nullptr;
  }
  const uint64_t reach = names_process && follows_up ? kProcessDistance : kDumpDistance;
  const uint64_t distance = follows_up ? kReportDistance : kWrapDistance;
  for (auto draft = drafts_.rbegin(); draft != drafts_.rend() && line - draft->record.line <= reach;
       ++draft) {
    if (other_process(*draft, origin) || draft->is_event || (follows_up && !has_ucx_shape(*draft))) {
      continue;
    }
    const bool same_process = (origin.pid && draft->record.pid) || (origin.rank && draft->record.rank);
    if ((same_process || line - draft->last_line <= distance) && !repeats(draft->record, part.record)) {
      return &*draft;
    }
    // Only a QP line that names no process may belong to an error before the latest.
    if (same_process || !part.record.qpn) {
      break;
    }
  }
  return nullptr;
}

void Assembler::add(Part&& part) {
  const uint64_t line = part.record.line;
  if (part.role == Role::kWqeDump) {
    wqe_rows_until_ = line + kWrapDistance;
    return;
  }
  if (part.role == Role::kLead) {
    if (!part.record.wc_status && !part.record.syndrome) {
      lead_ = std::move(part);
      return;
    }
    part.role = Role::kDetail;
  }
  if (part.has_dump) {
    rows_expected_until_ = line + kDumpDistance;
    wqe_rows_until_ = 0;
  }
  if (part.needs_dump && !part.record.wc_status && latest_ != nullptr && latest_->needs_dump &&
      latest_->record.wc_status && latest_->rows == 0 && line - latest_->last_line <= kWrapDistance) {
    return;  // some kernels announce one dump twice, first with its status
  }
  if (part.role == Role::kOpener) {
    if (lead_ && line - lead_->record.line <= 2 && !other_process(*lead_, origin_of(part))) {
      part.record.format = part.record.format == Format::kOther ? lead_->record.format : part.record.format;
      merge(part, std::move(*lead_));
    }
    lead_.reset();
    open(std::move(part));
  } else if (Draft* owner = find_owner(part)) {
    merge(*owner, std::move(part));
    owner->last_line = line;
    latest_ = owner;
  } else if (part.certain || part.record.syndrome || part.record.wc_status || part.verbs_status) {
    open(std::move(part));
  } else {
    latest_ = nullptr;
  }
}

// Only a dump's last row holds anything of an error. So rows that interleave with no prefix can at worst
// confuse two hosts, and a missing row costs nothing unless it is the last.
Assembler::Draft* Assembler::find_dump(const Origin& origin, uint64_t line, bool last_row) {
  Draft* fallback = nullptr;
  for (auto draft = drafts_.rbegin();
       draft != drafts_.rend() && line - draft->record.line <= 4 * kDumpDistance; ++draft) {
    if (!draft->has_dump || draft->has_cqe || line - draft->last_line > kDumpDistance ||
        other_process(*draft, origin)) {
      continue;
    }
    if ((draft->rows >= kCqeRows - 1) == last_row) {
      return &*draft;
    }
    fallback = fallback != nullptr ? fallback : &*draft;
  }
  return fallback;
}

void Assembler::add_row(const Row& row, std::optional<uint32_t> offset, const Origin& origin, uint64_t line) {
  if (line <= wqe_rows_until_) {
    wqe_rows_until_ = line + kWrapDistance;
    return;
  }
  mlx5::Cqe cqe{};
  std::memcpy(reinterpret_cast<char*>(&cqe) + kLastRowOffset, row.data(), row.size());
  const bool plausible = cqe.is_error() && offset.value_or(kLastRowOffset) == kLastRowOffset;
  const bool known = plausible && diag::is_known(cqe.syndrome);
  Draft* draft = find_dump(origin, line, known);
  const bool last_row = known || (plausible && draft != nullptr && (offset || draft->rows >= kCqeRows - 1));

  if (draft == nullptr) {
    // With no heading, it takes a row of zeros just before to tell a CQE from other hex.
    if (known && last_stray_row_ != 0 && line - last_stray_row_ <= 3 * kWrapDistance) {
      draft = &open(
          {.record = {.line = line, .pid = origin.pid, .rank = origin.rank, .host = std::string(origin.host)},
           .collector = std::string(origin.collector)});
    } else {
      last_stray_row_ = row == Row{} ? line : last_stray_row_;
      return;
    }
  }
  ++draft->rows;
  draft->last_line = line;
  rows_expected_until_ = line + (last_row && drafts_.size() == 1 ? 0 : kDumpDistance);
  if (last_row) {
    take_cqe(draft->record, cqe);
    draft->has_cqe = true;
  }
}

// libmlx5 and the kernel dump a CQE, and then the program that polled it prints the same error again.
void Assembler::absorb_echo(Draft& draft) {
  if (has_ucx_shape(draft)) {
    return;
  }
  const size_t reach = std::min<size_t>(drafts_.size(), 4);
  for (size_t i = 1; i < reach && drafts_[i].record.line <= draft.last_line + 2 * kWrapDistance; ++i) {
    Draft& other = drafts_[i];
    if (other.has_cqe == draft.has_cqe || other.dropped || other.has_dump == draft.has_dump ||
        has_ucx_shape(other) || !is_error(other)) {
      continue;
    }
    derive_codes(other.record);
    if (other.record.syndrome == draft.record.syndrome && !differ(other.record.vendor, draft.record.vendor) &&
        !differ(other.record.qpn, draft.record.qpn) && !other_process(draft, origin_of(other))) {
      other.dropped = true;
      merge(draft, std::move(other));
      return;
    }
  }
}

void Assembler::release_first() {
  Draft& draft = drafts_.front();
  if (!draft.dropped && is_error(draft)) {
    Record& record = draft.record;
    if (!record.syndrome && draft.named_syndrome) {
      record.syndrome = draft.named_syndrome;
    }
    derive_codes(record);
    absorb_echo(draft);
    if (record.host.empty()) {
      record.host = std::move(draft.collector);
    }

    const bool is_completion = !draft.is_event && !record.software && (record.wc_status || !record.event);
    if (draft.needs_dump && !draft.has_cqe) {
      record.missing.emplace_back("the dump's last row, which holds the error");
    } else if (draft.needs_dump && draft.rows < kCqeRows) {
      record.missing.emplace_back("an early row of the dump, which holds nothing of the error");
    } else if (draft.is_event && !record.event) {
      record.missing.emplace_back("a known name for the event");
    } else if (is_completion && !record.wc_status) {
      record.missing.emplace_back("the syndrome or status");
    } else if (is_completion && !record.vendor && prints_vendor_code(record.format)) {
      record.missing.emplace_back("the vendor code");
    }
    if (draft.needs_qp_line && !record.qpn) {
      record.missing.emplace_back("the second line, with the QP, the WQE and the peer");
    }
    sink_(record);
  }
  latest_ = latest_ == &draft ? nullptr : latest_;
  drafts_.pop_front();
}

void Assembler::release(uint64_t line) {
  while (!drafts_.empty()) {
    const Draft& draft = drafts_.front();
    uint64_t distance = kReportDistance;
    if ((draft.needs_qp_line && !draft.record.qpn) ||
        (draft.record.format == Format::kBelfry && draft.needs_qp_line)) {
      distance = kProcessDistance;
    } else if (draft.has_dump && !draft.has_cqe) {
      distance = kDumpDistance;
    }
    if (line - draft.last_line <= distance) {
      return;
    }
    release_first();
  }
}

void Assembler::release_before(uint64_t line) {
  while (!drafts_.empty() && drafts_.front().record.line < line) {
    release_first();
  }
}

}  // namespace belfry::explain
