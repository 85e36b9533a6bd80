#include "transport/memory/remote_key.h"

#include <array>
#include <atomic>
#include <bit>

#include "mlx5/segments.h"
#include "transport/address.h"
#include "ucx/log.h"

namespace belfry::transport {
namespace {

struct PackedKey {
  uint8_t protocol;
  uint8_t access;
  mlx5::Be16 checksum;
  mlx5::Be32 key;
  mlx5::Be64 address;
  mlx5::Be64 length;
};

static_assert(sizeof(PackedKey) == kPackedKeySize);

// Every rendezvous packs and unpacks a key, so this is a multiplication and not a CRC.
mlx5::Be16 checksum_of(const PackedKey& packed) {
  const uint64_t head = uint64_t{packed.key.raw()} << 8 | packed.access;
  const uint64_t mixed = head + 3 * packed.address.get() + 5 * packed.length.get() + 1;
  return mlx5::Be16(mixed * 0x9e3779b97f4a7c15 >> 48);
}

bool is_sound(const PackedKey& packed) {
  return packed.protocol == kProtocol && packed.checksum == checksum_of(packed);
}

// The keys last unpacked, with no lock: one that two threads tore fails its checksum.
using Words = std::array<uint64_t, kPackedKeySize / sizeof(uint64_t)>;
using Memo = std::array<std::atomic<uint64_t>, std::tuple_size_v<Words>>;

Memo& memo_for(uint32_t key) {
  static std::array<Memo, 1024> memos;
  return memos[key * 0x9e3779b1 >> 22];
}

}  // namespace

void pack_remote_key(const ibv_mr& region, unsigned access, void* buffer) {
  PackedKey packed{.protocol = kProtocol,
                   .access = static_cast<uint8_t>(access),
                   .checksum = {},
                   .key = mlx5::Be32(region.rkey),
                   .address = mlx5::Be64(reinterpret_cast<uintptr_t>(region.addr)),
                   .length = mlx5::Be64(region.length)};
  packed.checksum = checksum_of(packed);
  mlx5::store(static_cast<std::byte*>(buffer), packed);
}

ucs_status_t unpack_remote_key(const void* buffer, uct_rkey_t* key) noexcept {
  const auto packed = mlx5::load<PackedKey>(buffer);
  if (!is_sound(packed)) [[unlikely]] {
    ucx::log(UCS_LOG_LEVEL_ERROR,
             "the peer's remote key is garbled, or from an incompatible version of Belfry");
    return UCS_ERR_INVALID_PARAM;
  }
  const auto words = std::bit_cast<Words>(packed);
  Memo& memo = memo_for(packed.key.get());
  for (size_t i = 0; i < words.size(); ++i) {
    memo[i].store(words[i], std::memory_order_relaxed);
  }
  *key = packed.key.raw();
  return UCS_OK;
}

std::optional<diag::KeyFacts> remote_key_facts(uint32_t key, uint64_t address) {
  const Memo& memo = memo_for(key);
  const auto packed = std::bit_cast<PackedKey>(Words{memo[0], memo[1], memo[2]});
  // Two peers may well use one key, but hardly at one address too.
  constexpr uint64_t kNear = 1 << 20;
  const bool is_near = address - (packed.address.get() - kNear) <= packed.length.get() + 2 * kNear;
  if (!is_sound(packed) || packed.key.get() != key || !is_near) {
    return std::nullopt;
  }
  return diag::KeyFacts{.state = diag::KeyState::kPackedByPeer,
                        .address = packed.address.get(),
                        .length = packed.length.get(),
                        .access = packed.access};
}

}  // namespace belfry::transport
