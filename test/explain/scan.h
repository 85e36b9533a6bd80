#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "explain/record_json.h"
#include "explain/scanner.h"

namespace belfry::test {

inline std::vector<explain::Record> scan(std::string_view log, size_t piece = SIZE_MAX) {
  std::vector<explain::Record> records;
  explain::Scanner scanner([&records](explain::Record& record) { records.push_back(record); });
  for (; !log.empty(); log.remove_prefix(std::min(piece, log.size()))) {
    scanner.feed(log.substr(0, piece));
  }
  scanner.finish();
  return records;
}

inline std::string json_of(const explain::Record& record) {
  std::string json;
  explain::JsonWriter().append(record, json);
  return json;
}

}  // namespace belfry::test
