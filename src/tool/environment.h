// This process's environment, which the command that it runs inherits.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace belfry::tool {

// Empty when the variable is not set.
std::string variable(const char* name);

// An empty value removes the variable.
void set_variable(const char* name, const std::string& value);

// The pieces between any of the separators, without the empty ones.
std::vector<std::string> split(std::string_view text, std::string_view separators);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);

// The last part of a path.
std::string_view file_name(std::string_view path);

}  // namespace belfry::tool
