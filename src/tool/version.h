#pragma once

#include <string>

namespace belfry::tool {

// The module works with UCX 1.x for this x, and no other.
unsigned built_for_ucx_minor();

// "belfry 0.1.0 for UCX 1.13"
std::string version_text();

}  // namespace belfry::tool
