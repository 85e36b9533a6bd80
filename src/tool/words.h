// Taking text apart, and putting it together.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace belfry::tool {

// The pieces between any of the separators, without the empty ones.
std::vector<std::string> split(std::string_view text, std::string_view separators);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);

}  // namespace belfry::tool
