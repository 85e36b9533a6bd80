// Small files and folders, read with the libc calls that libibverbs uses: the simulated adapter answers
// those, and not all of <filesystem>'s.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace belfry::tool {

// The last part of a path.
std::string_view file_name(std::string_view path);

// All are empty for what cannot be read.
std::string file_start(const std::string& path);  // one page, which is all of a file in sysfs
std::string first_line(const std::string& path);
std::vector<std::string> folder_entries(const std::string& path);

}  // namespace belfry::tool
