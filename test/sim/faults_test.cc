#include "sim/control.h"
#include "sim/rig.h"

namespace belfry::sim_test {
namespace {

using Events = std::vector<ibv_event_type>;

class Faults : public SimTest {
 protected:
  ibv_wc write(const Qp& qp) const { return qp.run(rdma(IBV_WR_RDMA_WRITE, source.part(0, 8), target)); }
  uint64_t fired() const { return counter("faults_fired") - fired_before; }

  Device device;
  Memory source{device, 100'000, 1};
  Memory target{device, 100'000};
  Srq srq{device};
  Pair pair{device, {.retries = 7}, {.srq = &srq}};
  uint64_t fired_before = counter("faults_fired");
};

TEST_F(Faults, ASyndromeStrikesTheChosenWqeAndSaysSo) {
  ASSERT_EQ(add_fault("Syndrome = 0X13, opcode=read, after=2"), 0);
  const Request read = rdma(IBV_WR_RDMA_READ, target.part(0, 8), source);
  for (int count = 0; count < 2; ++count) {
    EXPECT_EQ(write(pair.a).status, IBV_WC_SUCCESS);
    EXPECT_EQ(pair.a.run(read).status, IBV_WC_SUCCESS);
  }
  testing::internal::CaptureStderr();
  const ibv_wc failed = pair.a.run(read);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("after=2' fired"), std::string::npos);
  EXPECT_EQ(failed.status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(failed.vendor_err, 0x88);
  EXPECT_EQ(fired(), 1);
}

TEST_F(Faults, FaultsForOthersPassBy) {
  add_fault("syndrome=1,rank=12345; syndrome=1,host=other; syndrome=1,peer=other; syndrome=1,qp=ud");
  add_fault("syndrome=1,device=mlx5_1; syndrome=1,at=1000s; syndrome=1,qpn=" +
            std::to_string(pair.b.number()));
  EXPECT_EQ(write(pair.a).status, IBV_WC_SUCCESS);
  add_fault("syndrome=2,vendor=7,quiet,peer-pid=" + std::to_string(getpid()));
  EXPECT_EQ(write(pair.a).vendor_err, 7);
}

TEST_F(Faults, AnAbortedReceiveIsRoutineAndAnyOtherFatal) {
  add_fault("recv-syndrome=0x22,quiet");
  for (uint64_t id = 0; id < 3; ++id) {
    srq.post(target.all(), id);
  }
  EXPECT_EQ(pair.a.run({.local = {source.all()}}).status, IBV_WC_SUCCESS);
  EXPECT_EQ(pair.b.cq().next().vendor_err, 0x99);
  EXPECT_EQ(pair.b.cq().next().wr_id, 1);
  EXPECT_TRUE(target.bytes == source.bytes);
  add_fault("recv-syndrome=4,quiet");
  EXPECT_EQ(pair.a.run({}).status, IBV_WC_REM_OP_ERR);
  EXPECT_EQ(pair.b.cq().next().status, IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(device.events(), Events{IBV_EVENT_QP_LAST_WQE_REACHED});
}

TEST_F(Faults, FatalEventsBreakWhatTheyName) {
  add_fault("event=gid_change,quiet; event=IBV_EVENT_SRQ_ERR,quiet");
  EXPECT_EQ(device.events(), (Events{IBV_EVENT_GID_CHANGE, IBV_EVENT_SRQ_ERR, IBV_EVENT_QP_FATAL,
                                     IBV_EVENT_QP_LAST_WQE_REACHED}));
  EXPECT_EQ(pair.a.state(), IBV_QPS_RTS);
  add_fault("event=cq_err,quiet");
  EXPECT_EQ(device.events(), (Events{IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL}));
  EXPECT_EQ(pair.a.state(), IBV_QPS_ERR);
}

TEST_F(Faults, ADeadDeviceFallsSilentButCanBeClosed) {
  add_fault("event=device_fatal,after=1,quiet");
  EXPECT_EQ(device.events(), Events{});
  pair.a.post({});
  EXPECT_EQ(device.events(), Events{IBV_EVENT_DEVICE_FATAL});
  pair.a.post({});
  settle();
  EXPECT_FALSE(pair.a.cq().poll());
  EXPECT_THROW(Cq{device}, std::system_error);
  EXPECT_EQ(ibv_destroy_qp(pair.a.qp.release()), 0);
}

TEST_F(Faults, AShortPortFlapIsRiddenOutAndALongOneIsNot) {
  const Pair patient(device, {.timeout = 14, .retries = 7});
  add_fault("port=down,quiet");
  EXPECT_EQ(write(pair.a).status, IBV_WC_RETRY_EXC_ERR);
  add_fault("port=up,quiet; port=down,at=1ms,for=20ms,quiet");
  ASSERT_TRUE(eventually([&] { return fired() == 3; }));
  EXPECT_EQ(write(patient.a).status, IBV_WC_SUCCESS);
  EXPECT_EQ(device.events(),
            (Events{IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE}));
}

TEST_F(Faults, LossNeverLosesOrRepeatsAnRcOperation) {
  add_fault("loss=5%,quiet");
  Request add = rdma(IBV_WR_ATOMIC_FETCH_AND_ADD, source.part(0, 8), target);
  add.operand = 1;
  const Memory copy(device, 50'000);
  for (uint64_t round = 0; round < 300; ++round) {
    srq.post(target.part(8, 50'000));
    pair.a.post({.opcode = IBV_WR_SEND_WITH_IMM,
                 .local = {source.part(8 + round, 50'000)},
                 .immediate = static_cast<uint32_t>(round)});
    pair.a.post(add);
    pair.a.post(rdma(IBV_WR_RDMA_READ, copy.all(), target, 8));
    for (int count = 0; count < 3; ++count) {
      ASSERT_EQ(pair.a.cq().next().status, IBV_WC_SUCCESS);
    }
    ASSERT_EQ(pair.b.cq().next().imm_data, round);
    ASSERT_EQ(source.word(), round);
    ASSERT_TRUE(copy.bytes == source.copy(8 + round, 50'000));
  }
  EXPECT_GT(fired(), 50);
}

TEST_F(Faults, AOneWayPartitionDeliversAndStillTimesOut) {
  const Pair slow(device, {.timeout = 25});  // over two minutes a try
  add_fault("timescale=0.00001,quiet; partition=in,quiet,qpn=" + std::to_string(slow.a.number()));
  EXPECT_EQ(write(slow.a).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(target.word(), source.word());
}

TEST_F(Faults, EachCommandCanFailInTurnAndNothingLeaks) {
  const uint64_t objects = counter("live_objects");
  const uint64_t pinned = counter("pinned_bytes");
  unsigned failures = 0;
  for (unsigned after = 0; fired() == after; ++after) {
    add_fault("clear; command=any,errno=EIO,quiet,after=" + std::to_string(after));
    try {
      const Device other;
      const Memory memory(other, 64);
      const Srq shared(other);
      const Pair qps(other, {}, {.srq = &shared});
    } catch (const std::system_error& error) {
      EXPECT_EQ(error.code().value(), EIO);
      ++failures;
    }
    ASSERT_EQ(counter("live_objects"), objects);
    ASSERT_EQ(counter("pinned_bytes"), pinned);
  }
  EXPECT_GE(failures, 15);
}

TEST_F(Faults, ALiveFabricTakesFaultsAndCountsThem) {
  const std::string fabric = std::getenv("BELFRY_SIM_FABRIC");
  Child sender({},
               [&] { EXPECT_EQ(sim::send_fault(fabric, "syndrome=0x15,quiet; port=down,host=other"), 1); });
  ASSERT_TRUE(eventually([&] { return write(pair.a).status == IBV_WC_RETRY_EXC_ERR; }));
  EXPECT_EQ(sender.wait(), 0);
  const std::vector<sim::LiveFault> faults = sim::list_faults(fabric);
  ASSERT_EQ(faults.size(), 2);
  EXPECT_EQ(faults[0].fired, 1);
  EXPECT_EQ(faults[1].fired, 0);
  EXPECT_THROW(sim::send_fault(fabric + " with nobody on it", "clear"), std::runtime_error);
}

std::string complaint_about(const sim::SettingsText& text) {
  try {
    sim::validate_settings(text);
    return "";
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

TEST(Settings, AreTakenAsPeopleTypeThem) {
  EXPECT_EQ(
      complaint_about({"my fabric", " Manual\r\n", "RoCE", " b , MTU = 1024 , max_qps=0x10, memlock=64 KiB,",
                       "LOSS=10 %;; partition , at=1.5s;", "yes", "0"}),
      "");
}

TEST(Settings, ARefusalNamesTheCause) {
  using Member = std::string sim::SettingsText::*;
  for (const auto& [member, value, cause] :
       std::initializer_list<std::tuple<Member, const char*, const char*>>{
           {&sim::SettingsText::step, "fast", "step is 'fast', but must be one of auto, manual"},
           {&sim::SettingsText::link, "tcp", "one of ib, roce"},
           {&sim::SettingsText::chaos, "-1", "a whole number"},
           {&sim::SettingsText::host, "mtu=1500", "mtu is '1500'"},
           {&sim::SettingsText::host, "a,colour=red", "no setting 'colour'"},
           {&sim::SettingsText::host, "gids=300.1.1.1", "gids is '300.1.1.1'"},
           {&sim::SettingsText::fault, "after=3", "needs a kind"},
           {&sim::SettingsText::fault, "loss=1,syndrome=1", "several kinds"},
           {&sim::SettingsText::fault, "loss=10", "a probability such as 10%"},
           {&sim::SettingsText::fault, "loss=nan", "a probability"},
           {&sim::SettingsText::fault, "syndrome=0x100", "from 0 to 255"},
           {&sim::SettingsText::fault, "event=\x1b[2J", "'\\x1b[2j'"}}) {
    sim::SettingsText text;
    text.*member = value;
    EXPECT_NE(complaint_about(text).find(cause), std::string::npos) << complaint_about(text);
  }
}

}  // namespace
}  // namespace belfry::sim_test
