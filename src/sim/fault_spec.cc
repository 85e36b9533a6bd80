#include "sim/fault_spec.h"

#include <infiniband/verbs.h>

#include <array>
#include <climits>
#include <stdexcept>

#include "sim/host.h"
#include "sim/packet.h"
#include "sim/text.h"

namespace belfry::sim {
namespace {

using mlx5::Opcode;

constexpr auto kEvents = std::to_array<Keyword>({
    {"cq_err", IBV_EVENT_CQ_ERR},
    {"qp_fatal", IBV_EVENT_QP_FATAL},
    {"qp_req_err", IBV_EVENT_QP_REQ_ERR},
    {"qp_access_err", IBV_EVENT_QP_ACCESS_ERR},
    {"comm_est", IBV_EVENT_COMM_EST},
    {"sq_drained", IBV_EVENT_SQ_DRAINED},
    {"path_mig", IBV_EVENT_PATH_MIG},
    {"path_mig_err", IBV_EVENT_PATH_MIG_ERR},
    {"device_fatal", IBV_EVENT_DEVICE_FATAL},
    {"port_active", IBV_EVENT_PORT_ACTIVE},
    {"port_err", IBV_EVENT_PORT_ERR},
    {"lid_change", IBV_EVENT_LID_CHANGE},
    {"pkey_change", IBV_EVENT_PKEY_CHANGE},
    {"sm_change", IBV_EVENT_SM_CHANGE},
    {"srq_err", IBV_EVENT_SRQ_ERR},
    {"srq_limit_reached", IBV_EVENT_SRQ_LIMIT_REACHED},
    {"qp_last_wqe_reached", IBV_EVENT_QP_LAST_WQE_REACHED},
    {"client_reregister", IBV_EVENT_CLIENT_REREGISTER},
    {"gid_change", IBV_EVENT_GID_CHANGE},
});

constexpr auto kCommands = std::to_array<Keyword>({
    {"any", kAnyCommand},
    {"get_context", IB_USER_VERBS_CMD_GET_CONTEXT},
    {"query_device", IB_USER_VERBS_CMD_QUERY_DEVICE},
    {"query_port", IB_USER_VERBS_CMD_QUERY_PORT},
    {"alloc_pd", IB_USER_VERBS_CMD_ALLOC_PD},
    {"reg_mr", IB_USER_VERBS_CMD_REG_MR},
    {"create_comp_channel", IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL},
    {"create_cq", IB_USER_VERBS_CMD_CREATE_CQ},
    {"create_srq", IB_USER_VERBS_CMD_CREATE_SRQ},
    {"modify_srq", IB_USER_VERBS_CMD_MODIFY_SRQ},
    {"query_srq", IB_USER_VERBS_CMD_QUERY_SRQ},
    {"create_qp", IB_USER_VERBS_CMD_CREATE_QP},
    {"modify_qp", IB_USER_VERBS_CMD_MODIFY_QP},
    {"query_qp", IB_USER_VERBS_CMD_QUERY_QP},
    {"create_ah", IB_USER_VERBS_CMD_CREATE_AH},
    {"dealloc_pd", IB_USER_VERBS_CMD_DEALLOC_PD},
    {"dereg_mr", IB_USER_VERBS_CMD_DEREG_MR},
    {"destroy_cq", IB_USER_VERBS_CMD_DESTROY_CQ},
    {"destroy_srq", IB_USER_VERBS_CMD_DESTROY_SRQ},
    {"destroy_qp", IB_USER_VERBS_CMD_DESTROY_QP},
    {"destroy_ah", IB_USER_VERBS_CMD_DESTROY_AH},
});

constexpr auto kErrors = std::to_array<Keyword>({
    {"enomem", ENOMEM},
    {"einval", EINVAL},
    {"eio", EIO},
    {"eperm", EPERM},
    {"eacces", EACCES},
    {"eagain", EAGAIN},
    {"ebusy", EBUSY},
    {"efault", EFAULT},
    {"enodev", ENODEV},
    {"enospc", ENOSPC},
    {"emfile", EMFILE},
    {"etimedout", ETIMEDOUT},
    {"eopnotsupp", EOPNOTSUPP},
});

constexpr Keyword named(std::string_view name, Opcode opcode) { return {name, static_cast<int>(opcode)}; }

constexpr int kAllSends = -1;
constexpr int kAllWrites = -2;
constexpr int kAllAtomics = -3;
constexpr auto kOpcodes = std::to_array<Keyword>({
    named("nop", Opcode::kNop),
    {"send", kAllSends},
    named("send_imm", Opcode::kSendImmediate),
    named("send_inv", Opcode::kSendInvalidate),
    {"write", kAllWrites},
    named("write_imm", Opcode::kWriteImmediate),
    named("read", Opcode::kRead),
    named("cswap", Opcode::kCompareSwap),
    named("fadd", Opcode::kFetchAdd),
    named("masked_cswap", Opcode::kMaskedCompareSwap),
    named("masked_fadd", Opcode::kMaskedFetchAdd),
    {"atomic", kAllAtomics},
});

int small_number(const Option& option, int lowest, int highest) {
  return static_cast<int>(option.number(lowest, highest));
}

std::string_view without(std::string_view prefix, std::string_view word) {
  return word.substr(word.starts_with(prefix) ? prefix.size() : 0);
}

// A keyword, with or without `prefix`, or its number.
int name_or_number(const Option& option, std::span<const Keyword> names, std::string_view prefix,
                   int lowest) {
  const std::string word = fold(option.value());
  if (!word.empty() && std::isdigit(static_cast<unsigned char>(word[0])) != 0) {
    return small_number(option, lowest, UINT8_MAX);
  }
  return Option(option.key(), without(prefix, word)).keyword(names);
}

// A family's name covers its variants.
void set_opcodes(FaultSpec& fault, const Option& option) {
  for (const Option& one : option.list()) {
    const int chosen = name_or_number(one, kOpcodes, "rdma_", 0);
    for (int code = 0; code <= UINT8_MAX; ++code) {
      const auto opcode = static_cast<Opcode>(code);
      if (code == chosen || (chosen == kAllSends && is_send(opcode)) ||
          (chosen == kAllWrites && is_write(opcode)) || (chosen == kAllAtomics && is_atomic(opcode))) {
        fault.opcodes.set(code);
      }
    }
  }
}

void set_device(FaultSpec& fault, const Option& option) {
  const std::string name = fold(option.value());
  const std::vector<std::string_view> parts = split(name, ':');
  if (!name.starts_with("mlx5_") || parts.size() > 2) {
    option.refuse("a name such as mlx5_0 or mlx5_0:1");
  }
  fault.device = Option("the device's number", parts[0].substr(5)).number(0, kMaxDevices - 1);
  if (parts.size() == 2) {
    fault.port = Option("the port", parts[1]).number(1, kMaxPortsPerDevice);
  }
}

std::optional<FaultKind> set_kind(FaultSpec& fault, const Option& option) {
  const std::string& key = option.key();
  if (key == "clear") {
    return FaultKind::kClear;
  }
  if (key == "syndrome" || key == "recv_syndrome") {
    fault.code = small_number(option, 0, UINT8_MAX);
    return key == "syndrome" ? FaultKind::kSendError : FaultKind::kReceiveError;
  }
  if (key == "event") {
    const std::string word = fold(option.value());
    fault.code = Option(key, without("ibv_event_", word)).keyword(kEvents);
    return FaultKind::kEvent;
  }
  if (key == "port") {
    fault.code = option.keyword({{"down", IBV_PORT_DOWN}, {"up", IBV_PORT_ACTIVE}});
    return FaultKind::kPort;
  }
  if (key == "loss" || key == "duplicate" || key == "reorder") {
    fault.probability = option.probability();
    return key == "loss"        ? FaultKind::kLoss
           : key == "duplicate" ? FaultKind::kDuplicate
                                : FaultKind::kReorder;
  }
  if (key == "partition") {
    const int ways = option.is_bare() ? 1 : option.keyword({{"out", 1}, {"in", 2}, {"both", 3}});
    fault.outgoing = (ways & 1) != 0;
    fault.incoming = (ways & 2) != 0;
    return FaultKind::kLoss;
  }
  if (key == "timescale") {
    fault.scale = option.factor();
    return FaultKind::kTimeScale;
  }
  if (key == "command") {
    fault.code = option.keyword(kCommands);
    return FaultKind::kCommand;
  }
  return std::nullopt;
}

bool set_filter(FaultSpec& fault, const Option& option) {
  const std::string& key = option.key();
  ProcessFilter& process = key.starts_with("peer") ? fault.peer : fault.self;
  if (key == "host" || key == "peer") {
    process.host = hash_text(option.value());
  } else if (key == "pid" || key == "peer_pid") {
    process.pid = small_number(option, 1, INT_MAX);
  } else if (key == "rank" || key == "peer_rank") {
    process.rank = small_number(option, 0, INT_MAX);
  } else if (key == "opcode") {
    set_opcodes(fault, option);
  } else if (key == "qp") {
    fault.qp_type = static_cast<QpType>(option.keyword({{"rc", 0}, {"ud", 1}, {"dc", 2}}));
  } else if (key == "qpn") {
    fault.qpn = option.number(0, mlx5::kQpnMask);
  } else if (key == "device") {
    set_device(fault, option);
  } else {
    return false;
  }
  return true;
}

void set_condition(FaultSpec& fault, const Option& option) {
  const std::string& key = option.key();
  if (key == "after") {
    fault.after = option.number(0, UINT64_MAX);
  } else if (key == "count") {
    fault.count = fold(option.value()) == "all" ? UINT64_MAX : option.number(1, UINT64_MAX);
  } else if (key == "at") {
    fault.at = option.duration();
  } else if (key == "for") {
    fault.lasts = option.duration();
  } else if (key == "vendor") {
    fault.vendor = option.number(0, UINT8_MAX);
  } else if (key == "errno") {
    fault.error = name_or_number(option, kErrors, "", 1);
  } else if (key == "seed") {
    fault.seed = option.number(0, UINT64_MAX);
  } else if (key == "quiet") {
    fault.quiet = option.flag();
  } else if (!set_filter(fault, option)) {
    throw std::invalid_argument(
        quote(key) +
        " is no kind (syndrome, recv-syndrome, event, port, loss, duplicate, reorder, "
        "partition, timescale, command, clear) and no condition (after, count, at, for, "
        "opcode, qp, qpn, peer, peer-pid, peer-rank, host, pid, rank, device, vendor, "
        "errno, seed, quiet)");
  }
}

FaultSpec parse_fault(std::string_view text) {
  FaultSpec fault;
  fault.text = text;
  fault.count = 0;
  unsigned kinds = 0;
  for (const auto part : split(text, ',')) {
    const Option option(part);
    if (const auto kind = set_kind(fault, option)) {
      fault.kind = *kind;
      ++kinds;
    } else {
      set_condition(fault, option);
    }
  }
  if (kinds != 1) {
    throw std::invalid_argument(kinds == 0 ? "it needs a kind, such as syndrome=0x13 or loss=10%"
                                           : "it has several kinds; join faults with ';'");
  }
  if (fault.count == 0) {
    const bool lasting = fault.kind == FaultKind::kLoss || fault.kind == FaultKind::kDuplicate ||
                         fault.kind == FaultKind::kReorder || fault.kind == FaultKind::kTimeScale;
    fault.count = lasting ? UINT64_MAX : 1;
  }
  return fault;
}

}  // namespace

std::vector<FaultSpec> parse_faults(std::string_view text) {
  std::vector<FaultSpec> faults;
  for (const auto one : split(text, ';')) {
    try {
      faults.push_back(parse_fault(one));
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument("fault " + quote(one) + ": " + error.what());
    }
  }
  return faults;
}

}  // namespace belfry::sim
