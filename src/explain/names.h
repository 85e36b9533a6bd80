// The names that programs give to completion statuses, events and opcodes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "explain/cursor.h"

namespace belfry::explain {

inline constexpr uint32_t kMaxStatus = 23;

// What ibv_wc_status_str gives.
std::string_view status_text(uint32_t status);

// A Cursor pattern that matches this text.
std::string pattern_of(std::string_view text);

std::optional<uint32_t> take_status_name(Cursor& cursor);
std::optional<uint32_t> take_event_name(Cursor& cursor);
std::optional<uint32_t> take_opcode_name(Cursor& cursor);

}  // namespace belfry::explain
