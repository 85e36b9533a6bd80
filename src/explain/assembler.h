// Puts the parts of each error together, and hands the errors on in the order in which they began.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

#include "explain/hex_rows.h"
#include "explain/origin.h"
#include "explain/part.h"

namespace belfry::explain {

using RecordSink = std::function<void(Record&)>;

class Assembler {
 public:
  explicit Assembler(RecordSink sink) : sink_(std::move(sink)) {}

  void add(Part&& part);
  void add_row(const Row& row, std::optional<uint32_t> offset, const Origin& origin, uint64_t line);

  bool expects_rows(uint64_t line) const { return line <= rows_expected_until_; }

  // Hands on the errors that nothing on this or a later line can add to.
  void release(uint64_t line);

  // Hands on, whole or not, the errors that began before this line.
  void release_before(uint64_t line);

 private:
  struct Draft : Part {
    explicit Draft(Part&& part) : Part(std::move(part)), last_line(record.line) {}
    uint64_t last_line;
    unsigned rows = 0;
    bool has_cqe = false;
    bool dropped = false;
  };

  Draft& open(Part&& part);
  Draft* find_wrapped_owner(const Part& part);
  Draft* find_owner(const Part& part);
  Draft* find_dump(const Origin& origin, uint64_t line, bool last_row);
  void absorb_echo(Draft& draft);
  void release_first();

  RecordSink sink_;
  std::deque<Draft> drafts_;
  Draft* latest_ = nullptr;  // the one last added to, which a wrapped line continues
  std::optional<Part> lead_;
  uint64_t rows_expected_until_ = 0;
  uint64_t wqe_rows_until_ = 0;
  uint64_t last_stray_row_ = 0;
};

}  // namespace belfry::explain
