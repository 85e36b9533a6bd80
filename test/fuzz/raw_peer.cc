#include "fuzz/raw_peer.h"

#include <bit>

#include "fuzz/targets.h"
#include "mlx5/segments.h"
#include "transport/base/header.h"

namespace belfry::fuzz {

transport::PeerAddress address_in(const test::Card& card) {
  return {mlx5::load<transport::QueueAddress>(card.iface.data()),
          mlx5::load<transport::DeviceAddress>(card.device.data()), 0};
}

RawPeer::RawPeer(const test::Node& target)
    : target_card_(target.card()), target_(address_in(target_card_)), own_(target_) {
  ibv_qp_init_attr wishes{};
  wishes.send_cq = wishes.recv_cq = cq_.get();
  wishes.cap.max_send_wr = wishes.cap.max_recv_wr = wishes.cap.max_send_sge = wishes.cap.max_recv_sge = 1;
  wishes.qp_type = IBV_QPT_UD;
  wishes.sq_sig_all = 1;
  qp_.reset(ibv_create_qp(domain_.get(), &wishes));
  require(qp_ != nullptr, "ibv_create_qp failed");
  for (const auto& [state, mask] : {std::pair(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
                                    std::pair(IBV_QPS_RTR, 0), std::pair(IBV_QPS_RTS, int{IBV_QP_SQ_PSN})}) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    attributes.port_num = 1;
    attributes.qkey = own_.queue.access_key.get();
    require(ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE | mask) == 0, "ibv_modify_qp failed");
  }
  ibv_ah_attr path{};
  path.dlid = target_.device.lid.get();
  path.port_num = 1;
  path_.reset(ibv_create_ah(domain_.get(), &path));

  own_.queue.qpn = mlx5::Be32(qp_->qp_num);
  own_.queue = sealed(own_.queue);
}

test::Card RawPeer::card() const {
  test::Card card = target_card_;
  card.iface = bytes_of(own_.queue);
  return card;
}

void RawPeer::send(uint32_t word, std::string_view payload) {
  const auto length = static_cast<uint32_t>(payload.copy(buffer_.data(), kMtu));
  ibv_sge piece{reinterpret_cast<uintptr_t>(buffer_.data()), length, region_->lkey};
  ibv_send_wr request{};
  request.sg_list = &piece;
  request.num_sge = length != 0 ? 1 : 0;
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.imm_data = mlx5::Be32(word).raw();
  request.wr.ud = {path_.get(), target_.queue.qpn.get(), target_.queue.access_key.get()};
  ibv_send_wr* refused = nullptr;
  require(ibv_post_send(qp_.get(), &request, &refused) == 0, "ibv_post_send failed");
  await_completion();
}

// At other times no receive is posted, so the adapter drops what comes.
uint64_t RawPeer::await_stream() {
  for (;;) {
    ibv_sge piece{reinterpret_cast<uintptr_t>(buffer_.data()), static_cast<uint32_t>(buffer_.size()),
                  region_->lkey};
    ibv_recv_wr request{.wr_id = 0, .next = nullptr, .sg_list = &piece, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    require(ibv_post_recv(qp_.get(), &request, &refused) == 0, "ibv_post_recv failed");
    if (transport::header::is(std::byteswap(await_completion().imm_data), transport::header::Kind::kOpen)) {
      return mlx5::load<uint64_t>(&buffer_[mlx5::kGrhSize]);
    }
  }
}

ibv_wc RawPeer::await_completion() {
  ibv_wc done{};
  test::await("a datagram", [&] { return ibv_poll_cq(cq_.get(), 1, &done) == 1; });
  require(done.status == IBV_WC_SUCCESS, ibv_wc_status_str(done.status));
  return done;
}

}  // namespace belfry::fuzz
