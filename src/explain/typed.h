// Codes and hex as a person types them. Bad input throws std::invalid_argument, with the reason.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "mlx5/cqe.h"

namespace belfry::explain {

// Decimal, unless it has 0x in front or a letter in it.
uint32_t parse_code(std::string_view text, uint32_t max);

// A number, or a name such as IBV_WC_RETRY_EXC_ERR.
uint32_t parse_status(std::string_view text);

// Bytes or words, in any grouping, with or without 0x and a dump's offsets.
std::vector<std::byte> parse_hex(std::string_view text);

// A whole CQE of 64 or 128 bytes, or its last rows.
mlx5::Cqe parse_cqe(std::string_view text);

}  // namespace belfry::explain
