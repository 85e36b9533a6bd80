#pragma once

#include <string>

namespace belfry::transport {

// One write, so that the lines of many processes do not mix. `path` may be "stderr". A new file is its
// owner's alone. A failure is logged once, under the name of the setting.
void append_line(const char* setting, const std::string& path, std::string line) noexcept;

}  // namespace belfry::transport
