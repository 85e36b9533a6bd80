// Remote keys on their way to a peer. They carry their region's bounds, as evidence for that peer's reports.
#pragma once

#include <infiniband/verbs.h>
#include <uct/api/uct.h>

#include <optional>

#include "diag/evidence.h"
#include "mlx5/big_endian.h"

namespace belfry::transport {

inline constexpr size_t kPackedKeySize = 24;

void pack_remote_key(const ibv_mr& region, unsigned access, void* buffer);
ucs_status_t unpack_remote_key(const void* buffer, uct_rkey_t* key) noexcept;

// An unpacked key is the WQE's field, ready to store.
inline mlx5::Be32 wire_key(uct_rkey_t key) { return mlx5::Be32::from_raw(static_cast<uint32_t>(key)); }

// The region that a peer described under this key near this address, if it is still remembered.
std::optional<diag::KeyFacts> remote_key_facts(uint32_t key, uint64_t address);

}  // namespace belfry::transport
