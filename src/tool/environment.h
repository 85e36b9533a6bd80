// This process's environment, which the command that it runs inherits.
#pragma once

#include <string>

namespace belfry::tool {

// Empty when the variable is not set.
std::string variable(const char* name);

// An empty value removes the variable.
void set_variable(const char* name, const std::string& value);

}  // namespace belfry::tool
