#include "sim/devx.h"

#include <rdma/mlx5_user_ioctl_cmds.h>
#include <sys/eventfd.h>

#include "sim/driver.h"

namespace belfry::sim {
namespace {

// In a mailbox, counted in bits from the most significant one of its first byte.
struct Field {
  unsigned offset;
  unsigned width;
};

constexpr Field kOpcode{0, 16};
constexpr Field kOpcodeModifier{48, 16};

enum FirmwareCommand : uint32_t {
  kQueryCapabilities = 0x100,
  kResetToInit = 0x502,
  kInitToRtr = 0x503,
  kRtrToRts = 0x504,
  kToError = 0x507,
  kToReset = 0x50a,
  kQueryQp = 0x50b,
  kQueryLag = 0x842,
};

constexpr unsigned kGeneralCapabilities = 0;
constexpr unsigned kAtomicCapabilities = 3;
constexpr unsigned kCapabilities = 128;
constexpr Field kLogMaxQps{kCapabilities + 155, 5};
constexpr Field kLogMaxDcReads{kCapabilities + 298, 6};
constexpr Field kLogMaxMessage{kCapabilities + 451, 5};
constexpr Field kCqeVersion{kCapabilities + 508, 4};
constexpr Field kShortAddressVectors{kCapabilities + 512, 1};
constexpr Field kNoIndirectAtomics{kCapabilities + 520, 1};
constexpr Field kHasDc{kCapabilities + 538, 1};
constexpr Field kHasAtomics{kCapabilities + 542, 1};
constexpr Field kHostOrderReplies{kCapabilities + 64, 2};
constexpr Field kAtomicOperations{kCapabilities + 144, 16};
constexpr Field kRcAtomicSizes{kCapabilities + 176, 16};
constexpr Field kDcAtomicSizes{kCapabilities + 208, 16};

constexpr unsigned kQp = 192;
constexpr Field kMtu{kQp + 64, 3};
constexpr Field kRemoteQpn{kQp + 168, 24};
constexpr Field kLogReads{kQp + 904, 3};
constexpr Field kRetryCount{kQp + 909, 3};
constexpr Field kRnrRetryCount{kQp + 912, 3};
constexpr Field kLogServedReads{kQp + 1160, 3};
constexpr Field kServesReads{kQp + 1168, 1};
constexpr Field kServesWrites{kQp + 1169, 1};
constexpr Field kServesAtomics{kQp + 1170, 1};
constexpr Field kRnrTimer{kQp + 1187, 5};
constexpr unsigned kPath = kQp + 192;
constexpr Field kPkeyIndex{kPath + 16, 16};
constexpr Field kGlobal{kPath + 40, 1};
constexpr Field kRemoteLid{kPath + 48, 16};
constexpr Field kTimeout{kPath + 64, 5};
constexpr Field kSourceGid{kPath + 72, 8};
constexpr unsigned kRemoteGid = kPath + 128;
constexpr Field kServiceLevel{kPath + 292, 4};
constexpr Field kPort{kPath + 296, 8};

class Mailbox {
 public:
  explicit Mailbox(std::span<uint8_t> bytes) : bytes_(bytes) {}

  uint32_t get(Field field) const {
    uint32_t value = 0;
    for (unsigned bit = field.offset; bit < field.offset + field.width; ++bit) {
      value = value << 1 | (byte(bit) >> (7 - bit % 8) & 1);
    }
    return value;
  }

  // The field is still zero.
  void set(Field field, uint32_t value) const {
    for (unsigned bit = field.offset + field.width; bit-- > field.offset; value >>= 1) {
      byte(bit) |= (value & 1) << (7 - bit % 8);
    }
  }

  uint8_t& byte(unsigned bit) const {
    require(bit / 8 < bytes_.size());
    return bytes_[bit / 8];
  }

 private:
  std::span<uint8_t> bytes_;
};

void query_capabilities(const Host& host, const Mailbox& in, const Mailbox& out) {
  if (in.get(kOpcode) == kQueryLag) {
    return;  // no ports are bonded
  }
  const unsigned group = in.get(kOpcodeModifier) >> 1;
  require(in.get(kOpcode) == kQueryCapabilities &&
              (group == kGeneralCapabilities || group == kAtomicCapabilities),
          EREMOTEIO);
  if (group == kAtomicCapabilities) {
    out.set(kHostOrderReplies, 1);
    out.set(kAtomicOperations, host.atomics == Atomics::kMasked ? 0xf : 0x3);
    out.set(kRcAtomicSizes, sizeof(uint32_t) | sizeof(uint64_t));
    out.set(kDcAtomicSizes, sizeof(uint32_t) | sizeof(uint64_t));
    return;
  }
  out.set(kLogMaxQps, std::bit_width(host.max_qps / 2));
  out.set(kLogMaxDcReads, std::countr_zero(kMaxReadsInFlight));
  out.set(kLogMaxMessage, std::countr_zero(kMaxMessage));
  out.set(kHasAtomics, host.atomics == Atomics::kNone ? 0 : 1);
  for (const Field flag : {kCqeVersion, kShortAddressVectors, kNoIndirectAtomics, kHasDc}) {
    out.set(flag, 1);
  }
}

ib_uverbs_modify_qp read_attributes(const Mailbox& in) {
  ib_uverbs_modify_qp change{};
  change.pkey_index = in.get(kPkeyIndex);
  change.port_num = change.dest.port_num = in.get(kPort);
  change.path_mtu = in.get(kMtu);
  change.dest_qp_num = in.get(kRemoteQpn);
  change.dest.is_global = in.get(kGlobal);
  change.dest.dlid = in.get(kRemoteLid);
  change.dest.sgid_index = in.get(kSourceGid);
  change.dest.sl = in.get(kServiceLevel);
  for (unsigned index = 0; index < sizeof(Gid); ++index) {
    change.dest.dgid[index] = in.byte(kRemoteGid + 8 * index);
  }
  change.qp_access_flags = in.get(kServesReads) * IBV_ACCESS_REMOTE_READ |
                           in.get(kServesWrites) * IBV_ACCESS_REMOTE_WRITE |
                           in.get(kServesAtomics) * IBV_ACCESS_REMOTE_ATOMIC;
  change.max_dest_rd_atomic = 1 << in.get(kLogServedReads);
  change.max_rd_atomic = 1 << in.get(kLogReads);
  change.min_rnr_timer = in.get(kRnrTimer);
  change.timeout = in.get(kTimeout);
  change.retry_cnt = in.get(kRetryCount);
  change.rnr_retry = in.get(kRnrRetryCount);
  return change;
}

void modify(Adapter& adapter, QueuePair& qp, const Mailbox& in) {
  const uint32_t command = in.get(kOpcode);
  const bool has_context = command != kToError && command != kToReset;
  ib_uverbs_modify_qp change = has_context ? read_attributes(in) : ib_uverbs_modify_qp{};
  const auto go = [&](ibv_qp_state state, uint32_t mask, uint32_t rc_mask = 0) {
    change.qp_state = state;
    change.attr_mask = IBV_QP_STATE | mask | (qp.type == QpType::kRc ? rc_mask : 0);
    change_state(adapter, qp, change);
  };
  switch (command) {
    case kResetToInit:
      return go(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT, IBV_QP_ACCESS_FLAGS);
    case kInitToRtr:
      change.dest.is_global |= adapter.host.ports[qp.port].roce ? 1 : 0;
      return go(IBV_QPS_RTR, IBV_QP_PATH_MTU,
                IBV_QP_AV | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                    IBV_QP_MIN_RNR_TIMER | IBV_QP_ACCESS_FLAGS);
    case kRtrToRts:
      return go(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                 IBV_QP_MAX_QP_RD_ATOMIC);
    default:
      require(!has_context, EREMOTEIO);
      go(command == kToError ? IBV_QPS_ERR : IBV_QPS_RESET, 0);
  }
}

void describe_peer(const QueuePair& qp, const Mailbox& in, const Mailbox& out) {
  require(in.get(kOpcode) == kQueryQp, EREMOTEIO);
  const ib_uverbs_qp_dest& peer = qp.attributes->dest;
  out.set(kRemoteQpn, qp.attributes->dest_qp_num);
  out.set(kPort, qp.attributes->port_num);
  out.set(kGlobal, peer.is_global);
  out.set(kRemoteLid, peer.dlid);
  out.set(kSourceGid, peer.sgid_index);
  out.set(kServiceLevel, peer.sl);
  for (unsigned index = 0; index < sizeof(Gid); ++index) {
    out.byte(kRemoteGid + 8 * index) = peer.dgid[index];
  }
}

}  // namespace

void execute_devx(Adapter& adapter, Context& context, const Ioctl& call) {
  const auto qp = [&](uint16_t id) -> QueuePair& { return context.qps.at(call.word(id)); };
  const auto input = [&](uint16_t id) { return Mailbox(call.input(id)); };
  const auto output = [&](uint16_t id) { return Mailbox(call.output(id)); };
  switch (call.method()) {
    case Ioctl::method(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER):
      return query_capabilities(adapter.host, input(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN),
                                output(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT));
    case Ioctl::method(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_MODIFY):
      output(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT);
      return modify(adapter, qp(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE),
                    input(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN));
    case Ioctl::method(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_QUERY):
      return describe_peer(qp(MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE), input(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN),
                           output(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT));
    // UCX asks for the rest before it trusts DEVX, and uses them only with DEVX objects.
    case Ioctl::method(MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG):
      output(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID);
      return;
    case Ioctl::method(MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG):
      return;
    case Ioctl::method(MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD, MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC):
      call.word(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE) = checked(eventfd(0, EFD_CLOEXEC), "eventfd");
      return;
    default:
      require(false, ENOTTY);
  }
}

}  // namespace belfry::sim
