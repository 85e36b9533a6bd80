// Reads a log into a scanner, with a progress bar on a terminal.
#pragma once

#include <functional>
#include <string>

#include "explain/scanner.h"

namespace belfry::tool {

// "-" is standard input. If there is a `flush`, it is called whenever a pipe makes us wait, after the errors
// so far have been handed on. Throws Failure.
void scan_log(const std::string& path, explain::Scanner& scanner, const std::function<void()>& flush);

}  // namespace belfry::tool
