#include "explain/record.h"

#include <algorithm>

#include "diag/cause.h"
#include "explain/names.h"

namespace belfry::explain {
namespace {

template <typename T>
void fill(std::optional<T>& field, const std::optional<T>& other) {
  if (!field) {
    field = other;
  }
}

std::optional<diag::Cause> cause_of(const Record& record) {
  diag::Cause cause;
  if (record.event) {
    cause = diag::Cause::of_event(*record.event);
  }
  if (record.syndrome) {
    cause.origin = record.receive.value_or(false) ? diag::Origin::kReceiveCqe : diag::Origin::kSendCqe;
    cause.syndrome = static_cast<diag::Syndrome>(*record.syndrome);
    cause.vendor = record.vendor <= UINT8_MAX && !is_other_adapter(record) ? record.vendor.value_or(0) : 0;
  } else if (record.software) {
    cause.origin = *record.software;
  } else if (!record.event) {
    return std::nullopt;
  }
  return cause;
}

}  // namespace

std::string_view name(Format format) {
  constexpr std::array<std::string_view, 9> kNames{"other",  "ucx",  "ucx-verbs", "belfry", "libmlx5",
                                                   "kernel", "nccl", "perftest",  "openib"};
  return kNames[static_cast<size_t>(format)];
}

void fill_gaps(Record& record, Record&& other) {
  for (const auto& field : kNumberFields) {
    fill(record.*field.member, other.*field.member);
  }
  for (const auto& field : kTextFields) {
    if (!(other.*field.member).empty() && (record.*field.member).empty()) {
      record.*field.member = std::move(other.*field.member);
    }
  }
  fill(record.event, other.event);
  fill(record.receive, other.receive);
  fill(record.ever_worked, other.ever_worked);
  fill(record.link, other.link);
  fill(record.qp_type, other.qp_type);
  fill(record.software, other.software);
  if (record.format == Format::kOther || other.format == Format::kBelfry) {
    record.format = other.format;
  }
}

void take_cqe(Record& record, const mlx5::Cqe& cqe) {
  record.syndrome = static_cast<uint32_t>(cqe.syndrome);
  record.wc_status = diag::syndrome_info(cqe.syndrome).wc_status;
  record.vendor = cqe.vendor_syndrome;
  record.hw_syndrome = cqe.hw_syndrome;
  record.hw_syndrome_type = cqe.hw_syndrome_type >> 4;
  record.qpn = cqe.qpn();
  record.wqe_index = cqe.wqe_counter.get();
  record.receive = cqe.opcode() == mlx5::CqeOpcode::kReceiveError;
  record.opcode = *record.receive ? Number() : static_cast<uint32_t>(cqe.wqe_opcode());
}

void derive_codes(Record& record) {
  if (record.syndrome) {
    record.wc_status = diag::syndrome_info(static_cast<diag::Syndrome>(*record.syndrome)).wc_status;
  } else if (const auto syndrome = diag::syndrome_of_wc_status(record.wc_status.value_or(0))) {
    record.syndrome = static_cast<uint32_t>(*syndrome);
  }
}

bool is_other_adapter(const Record& record) {
  // Names such as rocep8s0f0 and ibp3s0 do not tell the maker.
  constexpr std::array<std::string_view, 13> kDrivers{"bnxt",  "cxgb", "efa",  "erdma", "hfi", "hns", "ionic",
                                                      "irdma", "mana", "mlx4", "qed",   "rxe", "siw"};
  return !record.device.empty() && !record.device.starts_with("mlx5") &&
         std::ranges::any_of(kDrivers,
                             [&](std::string_view driver) { return record.device.starts_with(driver); });
}

std::string title(const Record& record) {
  if (const auto cause = cause_of(record)) {
    if (record.event && cause->origin == diag::Origin::kEvent) {
      return "Async event: " + std::string(diag::event_info(*record.event).text);
    }
    return std::string(diag::headline(*cause));
  }
  if (record.wc_status) {
    return "Completion error: " + std::string(status_text(*record.wc_status));
  }
  return "Error of unknown kind";
}

diag::Advice advise(const Record& record) {
  if (const auto cause = cause_of(record)) {
    diag::Situation situation{.cause = *cause, .ever_worked = record.ever_worked, .link = record.link};
    if (record.format == Format::kNccl) {
      situation.gid_setting = "NCCL_IB_GID_INDEX";
    } else if (record.format == Format::kPerftest) {
      situation.gid_setting = "--gid-index";
    } else if (record.format > Format::kBelfry) {
      situation.gid_setting = "the program's GID index";
    }
    return diag::advise(situation);
  }
  if (record.wc_status == diag::kGeneralErrorStatus) {
    return {.cause = "the driver did not know the syndrome, or the adapter is another maker's",
            .check = std::string(diag::kCheckKernelLog)};
  }
  if (record.wc_status) {
    return {
        .cause = "no mlx5 syndrome gives this status: the driver made it, or the adapter is another maker's",
        .check = std::string(diag::kCheckKernelLog)};
  }
  return {.cause = "the log is cut short before it tells which error this was",
          .check = "the complete log, or the kernel log of that host"};
}

uint64_t kind_key(const Record& record) {
  uint64_t key = 0;
  // Zero stands for a field that is absent.
  const auto add = [&key](const auto& field, unsigned bits) {
    const uint64_t most = (uint64_t{1} << bits) - 1;
    key = key << bits | (field ? std::min(static_cast<uint64_t>(*field) + 1, most) : 0);
  };
  add(record.syndrome, 9);
  add(record.wc_status, 6);
  add(record.vendor, 33);
  add(record.event, 6);
  add(record.software, 3);

  return key << 2 | (record.receive.value_or(false) ? 2 : 0) | (is_other_adapter(record) ? 1 : 0);
}

}  // namespace belfry::explain
