// Our declarations of the adapter's formats, against rdma-core's.
#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>

#include <bit>

#include "mlx5/cqe.h"
#include "mlx5/wqe.h"

namespace belfry::mlx5 {
namespace {

// Every byte differs, so a field at the wrong offset or in the wrong order reads differently.
template <typename T>
T numbered() {
  std::array<uint8_t, sizeof(T)> bytes{};
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = i + 1;
  }
  return std::bit_cast<T>(bytes);
}

TEST(Layout, Cqe) {
  const auto ours = numbered<Cqe>();
  const auto theirs = numbered<mlx5_cqe64>();
  EXPECT_EQ(ours.source_lid.get(), be16toh(theirs.slid));
  EXPECT_EQ(ours.flags_source_qpn.get(), be32toh(theirs.flags_rqpn));
  EXPECT_EQ(ours.user_index.get(), be32toh(theirs.srqn_uidx));
  EXPECT_EQ(ours.immediate.get(), be32toh(theirs.imm_inval_pkey));
  EXPECT_EQ(ours.byte_count.get(), be32toh(theirs.byte_cnt));
  EXPECT_EQ(ours.wqe_opcode_qpn.get(), be32toh(theirs.sop_drop_qpn));
  EXPECT_EQ(ours.wqe_counter.get(), be16toh(theirs.wqe_counter));
  EXPECT_EQ(ours.opcode_owner, theirs.op_own);
  EXPECT_EQ(static_cast<uint8_t>(ours.syndrome), numbered<mlx5_err_cqe>().syndrome);
  EXPECT_EQ(ours.vendor_syndrome, numbered<mlx5_err_cqe>().vendor_err_synd);
}

TEST(Layout, Segments) {
  EXPECT_EQ(numbered<ControlSegment>().flags, numbered<mlx5_wqe_ctrl_seg>().fm_ce_se);
  EXPECT_EQ(numbered<DataSegment>().lkey.get(), be32toh(numbered<mlx5_wqe_data_seg>().lkey));
  EXPECT_EQ(numbered<DataSegment>().address.get(), be64toh(numbered<mlx5_wqe_data_seg>().addr));
  EXPECT_EQ(numbered<RemoteSegment>().rkey.get(), be32toh(numbered<mlx5_wqe_raddr_seg>().rkey));
  EXPECT_EQ(numbered<AtomicSegment>().compare.get(), be64toh(numbered<mlx5_wqe_atomic_seg>().compare));
  EXPECT_EQ(numbered<SrqLinkSegment>().next.get(), be16toh(numbered<mlx5_wqe_srq_next_seg>().next_wqe_index));
}

TEST(Layout, AddressVector) {
  const auto ours = numbered<AddressVector>();
  const auto theirs = numbered<mlx5_wqe_av>();
  EXPECT_EQ(ours.base.key.get(), be64toh(theirs.key.dc_key));
  EXPECT_EQ(ours.base.destination.get(), be32toh(theirs.dqp_dct));
  EXPECT_EQ(ours.base.lid.get(), be16toh(theirs.rlid));
  EXPECT_EQ(ours.route.mac[0], theirs.rmac[0]);
  EXPECT_EQ(ours.route.traffic_class, theirs.tclass);
  EXPECT_EQ(ours.route.grh_gid_flow.get(), be32toh(theirs.grh_gid_fl));
  EXPECT_EQ(ours.route.gid[0], theirs.rgid[0]);
}

TEST(Layout, Flags) {
  EXPECT_EQ(kSignalled, MLX5_WQE_CTRL_CQ_UPDATE);
  EXPECT_EQ(kSolicited, MLX5_WQE_CTRL_SOLICITED);
  EXPECT_EQ(kFence, MLX5_WQE_CTRL_FENCE);
  EXPECT_EQ(kSmallFence, MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE);
  EXPECT_EQ(kInlineFlag, MLX5_INLINE_SEG);
  EXPECT_EQ(kTerminatorKey, MLX5_INVALID_LKEY);
  EXPECT_EQ(kExtendedAddress, MLX5_EXTENDED_UD_AV);
}

}  // namespace
}  // namespace belfry::mlx5
