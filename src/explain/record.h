// One error that a log holds. A field that the text does not give stays empty.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diag/advice.h"
#include "diag/types.h"
#include "mlx5/cqe.h"

namespace belfry::explain {

// Who printed it.
enum class Format : uint8_t {
  kOther,
  kUcx,
  kUcxVerbs,
  kBelfry,
  kLibmlx5,
  kKernel,
  kNccl,
  kPerftest,
  kOpenib,
};

std::string_view name(Format format);

using Number = std::optional<uint32_t>;

struct Record {
  Format format = Format::kOther;
  std::string_view file{};
  uint64_t line = 0;
  uint64_t count = 1;  // more for a line that sums up many failures

  Number syndrome{}, wc_status{}, vendor{}, hw_syndrome{}, hw_syndrome_type{};
  Number qpn{}, wqe_index{}, opcode{}, port{}, remote_qpn{}, remote_lid{};
  Number pid{}, rank{}, peer_pid{}, peer_rank{};
  Number event{};  // enum ibv_event_type
  std::optional<bool> receive{};
  std::optional<bool> ever_worked{};
  std::optional<diag::Link> link{};
  std::optional<diag::QpType> qp_type{};
  std::optional<diag::Origin> software{};  // a failure of Belfry's that no CQE stands behind

  // All printable.
  std::string host{}, device{}, remote_gid{}, peer_host{}, peer_address{}, evidence{};

  std::vector<std::string_view> missing{};  // what a whole record of this format would also hold
};

template <typename T>
struct Field {
  std::string_view name;  // in JSON
  T Record::* member;
};

inline constexpr auto kNumberFields = std::to_array<Field<Number>>({
    {"syndrome", &Record::syndrome},
    {"ibv_wc_status", &Record::wc_status},
    {"vendor_syndrome", &Record::vendor},
    {"hw_syndrome", &Record::hw_syndrome},
    {"hw_syndrome_type", &Record::hw_syndrome_type},
    {"qpn", &Record::qpn},
    {"wqe_index", &Record::wqe_index},
    {"opcode", &Record::opcode},
    {"port", &Record::port},
    {"remote_qpn", &Record::remote_qpn},
    {"remote_lid", &Record::remote_lid},
    {"pid", &Record::pid},
    {"rank", &Record::rank},
    {"peer_pid", &Record::peer_pid},
    {"peer_rank", &Record::peer_rank},
});

inline constexpr auto kTextFields = std::to_array<Field<std::string>>({
    {"host", &Record::host},
    {"device", &Record::device},
    {"remote_gid", &Record::remote_gid},
    {"peer_host", &Record::peer_host},
    {"peer_address", &Record::peer_address},
    {"evidence", &Record::evidence},
});

// Gives `record` the fields that only `other` has.
void fill_gaps(Record& record, Record&& other);

void take_cqe(Record& record, const mlx5::Cqe& cqe);

// Derives the syndrome from the status, or the status from the syndrome.
void derive_codes(Record& record);

// Other makers' adapters appear in the same formats, with vendor codes of their own.
bool is_other_adapter(const Record& record);

// What happened, in a few words.
std::string title(const Record& record);

diag::Advice advise(const Record& record);

// Records with one key are errors of one kind.
uint64_t kind_key(const Record& record);

}  // namespace belfry::explain
