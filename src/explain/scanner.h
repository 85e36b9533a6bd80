// Finds the errors in one log, which arrives in pieces of any size. Its memory does not grow with the log.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "explain/assembler.h"
#include "explain/cleaner.h"
#include "explain/line_reader.h"

namespace belfry::explain {

class Scanner {
 public:
  explicit Scanner(RecordSink sink);

  void feed(std::string_view bytes);

  // For a log that is still being written: hands on the errors that had begun by the previous call.
  void catch_up();

  void finish();

 private:
  void scan(size_t limit);
  const char* skip_quiet_text(const char* from, const char* limit);

  Cleaner cleaner_;
  Assembler assembler_;
  LineReader reader_{assembler_};
  std::vector<char> text_;
  size_t size_ = 0;
  uint64_t line_ = 1;
  unsigned alert_lines_ = 0;  // how many more lines are read without waiting for a trigger
  size_t searched_ = 0;       // no trigger starts before this
  uint64_t caught_up_line_ = 0;
};

}  // namespace belfry::explain
