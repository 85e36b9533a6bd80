// Small values as text.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "diag/types.h"

namespace belfry::diag {

// Untrusted text, made safe for one line of a log or terminal: control characters, invalid UTF-8, quotes and
// backslashes are escaped as in C. What lies past `max_bytes` of the input becomes "...".
std::string printable(std::string_view text, size_t max_bytes = 256);

std::string gid_text(const Gid& gid);

// Three digits and a unit: "8.59 s", "1.28 ms".
std::string duration_text(std::chrono::duration<double> duration);

// "1 byte", "40 bytes".
std::string counted(uint64_t count, std::string_view noun);

// "node7 pid 4242 rank 3", with the parts that are known.
std::string process_text(const Process& process);

}  // namespace belfry::diag
