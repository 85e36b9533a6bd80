// A plain verbs QP that stands where a ud_belfry peer would, and sends whatever it is told to.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "mlx5/wqe.h"
#include "transport/address.h"
#include "transport/harness/node.h"
#include "verbs/handles.h"

namespace belfry::fuzz {

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

transport::PeerAddress address_in(const test::Card& card);

class RawPeer {
 public:
  static constexpr size_t kMtu = verbs::mtu_bytes(IBV_MTU_4096);

  explicit RawPeer(const test::Node& target);

  // As a stream's packet 0 gives it, and as an endpoint is made from it.
  const transport::PeerAddress& address() const { return own_; }
  test::Card card() const;

  // Progresses this thread's nodes until the packet has left.
  void send(uint32_t word, std::string_view payload);

  // Progresses them until one opens a stream to us, and returns its name.
  uint64_t await_stream();

 private:
  ibv_wc await_completion();

  test::Card target_card_;
  transport::PeerAddress target_;
  transport::PeerAddress own_;
  std::array<char, mlx5::kGrhSize + kMtu> buffer_{};
  verbs::DeviceList devices_{ibv_get_device_list(nullptr)};
  verbs::Context context_{ibv_open_device(*devices_)};
  verbs::ProtectionDomain domain_{ibv_alloc_pd(context_.get())};
  verbs::MemoryRegion region_{
      ibv_reg_mr(domain_.get(), buffer_.data(), buffer_.size(), int{IBV_ACCESS_LOCAL_WRITE})};
  verbs::CqHandle cq_{ibv_create_cq(context_.get(), 1, nullptr, nullptr, 0)};
  verbs::QpHandle qp_;
  verbs::AddressHandle path_;
};

}  // namespace belfry::fuzz
