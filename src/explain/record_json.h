// Records as JSON lines.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "explain/record.h"

namespace belfry::explain {

class JsonWriter {
 public:
  // Appends one object and a line feed.
  void append(const Record& record, std::string& out);

 private:
  const std::string& explanation(const Record& record);

  // Most of a line is its explanation, and a log has few kinds of error.
  struct Explanation {
    Format format;
    std::optional<diag::Link> link;
    std::optional<bool> ever_worked;
    std::string json;
  };
  std::unordered_multimap<uint64_t, Explanation> explanations_;
};

// Reads a line of the file that UCX_BELFRY_REPORT_FILE names, behind any prefix.
std::optional<Record> read_report_json(std::string_view line);

}  // namespace belfry::explain
