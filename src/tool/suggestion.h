// Guesses which name a person meant to type.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace belfry::tool {

// Empty when no name is close.
std::string closest_name(std::string_view typed, const std::vector<std::string>& names);

}  // namespace belfry::tool
