// WQEs as one line of text, with UCX's field names. Payload bytes never appear.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "diag/wqe_decoder.h"

namespace belfry::diag {

struct OpcodeName {
  uint8_t opcode;
  std::string_view name;
};

// Some of these are only named: Belfry posts none of them, but other programs' logs hold them.
inline constexpr auto kOpcodeNames = std::to_array<OpcodeName>({
    {0x00, "NOP"},
    {0x01, "SEND_INV"},
    {0x08, "RDMA_WRITE"},
    {0x09, "RDMA_WRITE_IMM"},
    {0x0a, "SEND"},
    {0x0b, "SEND_IMM"},
    {0x0e, "TSO"},
    {0x10, "RDMA_READ"},
    {0x11, "CSWAP"},
    {0x12, "FETCH_ADD"},
    {0x14, "MASKED_CSWAP"},
    {0x15, "MASKED_FETCH_ADD"},
    {0x1b, "LOCAL_INV"},
    {0x25, "UMR"},
    {0x28, "TAG_MATCHING"},
    {0x2f, "MMO"},
});

// "RDMA_WRITE", or "UNKNOWN(0x3f)".
std::string opcode_text(mlx5::Opcode opcode);

// "RDMA_WRITE s-- [rva 0x1000 rkey 0x22] [va 0x2000 len 4096 lkey 0x33]". The flags are signalled, fenced
// and solicited. The end of a very long gather list is summed up, to fit a line of UCX's log.
std::string wqe_text(const SendWqe& wqe);

// "RECV next_wqe 2 [byte_count 8256 lkey 0x33 addr 0x2000]"
std::string wqe_text(const ReceiveWqe& wqe);

// "wqe[16]: SEND --- [inl len 8]" for each index.
std::vector<std::string> wqe_lines(const SendRing& ring, std::span<const uint16_t> indices);

}  // namespace belfry::diag
