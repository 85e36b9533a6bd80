// Every operation that a transport offers, with its data checked. A failure is a std::runtime_error.
#pragma once

#include <string>

#include "tool/probe/loopback.h"

namespace belfry::tool {

// Returns how many kinds of operation it tried.
unsigned test_operations(Loopback& loopback);

// Makes the endpoint fail for real, checks how that is delivered, and returns what the error was.
std::string provoke_error(Loopback& loopback);

}  // namespace belfry::tool
