// What a peer sends to describe itself and its memory.
#include <array>

#include "diag/text.h"
#include "fuzz/targets.h"
#include "mlx5/segments.h"
#include "transport/address.h"
#include "transport/memory/remote_key.h"
#include "ucx/boundary.h"
#include "ucx/log.h"

namespace belfry::fuzz {
namespace {

using transport::PeerAddress;

bool reads_address(const PeerAddress& address) {
  try {
    const auto device = transport::read_device_address(&address.device);
    const auto queue = transport::read_queue_address(&address.queue, 0);
    require_one_line(diag::process_text(queue.owner.process()));
    require_one_line(obstacle({}, device).value_or("") + obstacle(device, device).value_or(""));
    return true;
  } catch (const ucx::StatusError& refusal) {
    require_one_line(refusal.what());
    return false;
  }
}

// The bytes as a packed key, and as the region that an honest peer packs.
void read_keys(std::string_view input) {
  uct_rkey_t key = 0;
  transport::unpack_remote_key(input.data(), &key);

  const auto region = mlx5::load<ibv_mr>(input.data());
  std::array<std::byte, transport::kPackedKeySize> packed{};
  transport::pack_remote_key(region, region.handle, packed.data());
  require(transport::unpack_remote_key(packed.data(), &key) == UCS_OK &&
              transport::wire_key(key).get() == region.rkey,
          "a key changes on its way");
  const auto address = reinterpret_cast<uintptr_t>(region.addr) + region.lkey;
  if (const auto facts = transport::remote_key_facts(region.rkey, address)) {
    require_one_line(
        buffer_evidence({address, region.handle, region.rkey, diag::kRemoteAtomic}, *facts).value_or(""));
  }
}

bool peers(std::string_view input) {
  if (input.size() < sizeof(PeerAddress)) {
    return false;
  }
  ucx::set_log_level(UCS_LOG_LEVEL_FATAL);
  read_keys(input);
  const auto address = mlx5::load<PeerAddress>(input.data());
  reads_address(address);
  // Random bytes seldom have the right checksum.
  return reads_address({sealed(address.queue), sealed(address.device), 0});
}

}  // namespace

Target peer_target() {
  PeerAddress address{};
  address.device.mtu = IBV_MTU_1024;
  address.queue.owner.host = {'n', '7'};
  return {"peers", peers, {std::string(reinterpret_cast<const char*>(&address), sizeof(address)) + "spare"}};
}

}  // namespace belfry::fuzz
