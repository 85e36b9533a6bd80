// Seeded random datagrams at a ud_belfry interface on the simulator. The protocol has state, so they are
// generated to look like packets of a few streams, and come from a plain verbs QP in the same process.
#include <infiniband/verbs.h>

#include <cstring>
#include <random>

#include "mlx5/segments.h"
#include "transport/address.h"
#include "transport/base/header.h"
#include "transport/harness/fixture.h"
#include "verbs/handles.h"

namespace belfry::test {
namespace {

namespace header = transport::header;

class RawSender {
 public:
  explicit RawSender(const transport::PeerAddress& target) : target_(target) {
    ibv_qp_init_attr wishes{};
    wishes.send_cq = wishes.recv_cq = cq_.get();
    wishes.cap = {
        .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = 256};
    wishes.qp_type = IBV_QPT_UD;
    wishes.sq_sig_all = 1;
    qp_.reset(ibv_create_qp(domain_.get(), &wishes));
    for (const auto& [state, mask] :
         {std::pair(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY), std::pair(IBV_QPS_RTR, 0),
          std::pair(IBV_QPS_RTS, int{IBV_QP_SQ_PSN})}) {
      ibv_qp_attr attributes{};
      attributes.qp_state = state;
      attributes.port_num = 1;
      EXPECT_EQ(ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE | mask), 0);
    }
    ibv_ah_attr path{};
    path.dlid = target.device.lid.get();
    path.port_num = 1;
    path_.reset(ibv_create_ah(domain_.get(), &path));
  }

  void send(uint32_t word, const std::string& payload) {
    ibv_sge piece{reinterpret_cast<uintptr_t>(payload.data()), static_cast<uint32_t>(payload.size()), 0};
    ibv_send_wr request{};
    request.sg_list = &piece;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND_WITH_IMM;
    request.send_flags = IBV_SEND_INLINE;
    request.imm_data = mlx5::Be32(word).raw();
    request.wr.ud = {path_.get(), target_.queue.qpn.get(), target_.queue.access_key.get()};
    ibv_send_wr* refused = nullptr;
    ASSERT_EQ(ibv_post_send(qp_.get(), &request, &refused), 0);
    ibv_wc done{};
    await("the datagram to leave", [&] { return ibv_poll_cq(cq_.get(), 1, &done) == 1; });
    ASSERT_EQ(done.status, IBV_WC_SUCCESS);
  }

 private:
  transport::PeerAddress target_;
  verbs::DeviceList devices_{ibv_get_device_list(nullptr)};
  verbs::Context context_{ibv_open_device(*devices_)};
  verbs::ProtectionDomain domain_{ibv_alloc_pd(context_.get())};
  verbs::CqHandle cq_{ibv_create_cq(context_.get(), 1, nullptr, nullptr, 0)};
  verbs::QpHandle qp_;
  verbs::AddressHandle path_;
};

transport::PeerAddress address_of(const Node& node) {
  const Card card = node.card();
  return {mlx5::load<transport::QueueAddress>(card.iface.data()),
          mlx5::load<transport::DeviceAddress>(card.device.data()), 0};
}

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

class RandomDatagrams : public TransportTest {};

TEST_P(RandomDatagrams, LeaveTheInterfaceWorking) {
  Pair pair(transport());
  pair.warm_up();
  size_t delivered = 0;
  pair.receiver.on_message = [&delivered](std::span<char>, unsigned) {
    ++delivered;
    return UCS_OK;
  };
  RawSender raw(address_of(pair.receiver));
  const std::string reply_address = bytes_of(address_of(pair.sender));
  std::mt19937 random(1);
  for (uint32_t i = 0; i < 20000; ++i) {
    std::string payload = bytes_of(uint64_t{i / 50 + random() % 3});
    uint32_t word = random() % 12 << header::kPsnShift | (random() & (header::kRequest | header::kFragment));
    if (const unsigned kind = random() % 16; kind < 2) {
      word = header::of(header::Kind::kOpen);
      payload += reply_address;
    } else if (kind < 4) {
      word |= header::kControl | random() % 8;
    } else if (kind == 4) {
      word = random();
    } else {
      word |= random() % UCT_AM_ID_MAX;
      payload.append(random() % 200, 'x');
    }
    if (random() % 10 == 0) {
      payload[random() % payload.size()] = static_cast<char>(random());
    } else if (random() % 20 == 0) {
      payload.resize(random() % payload.size());
    }
    ASSERT_NO_FATAL_FAILURE(raw.send(word, payload));
  }
  settle();
  EXPECT_GT(delivered, 10U) << "hardly a stream was opened";
  log_.take();

  pair.receiver.on_message = nullptr;
  EXPECT_TRUE(delivers(pair, kZeroCopy));
  EXPECT_TRUE(pair.sender.failures.empty());
}

BELFRY_RUN_OVER(Sim, RandomDatagrams, kUd);

}  // namespace
}  // namespace belfry::test
