#include "explain/scanner.h"

#include <algorithm>
#include <cstring>

#include "explain/triggers.h"

namespace belfry::explain {
namespace {

constexpr size_t kChunk = size_t{128} << 10;     // stays in the cache through the passes over it
constexpr size_t kLookAhead = size_t{16} << 10;  // holds a line, and what it can be wrapped onto

// A trigger may be in the middle of a wrapped message, whose first words are this far back.
constexpr unsigned kLinesBefore = 3;
constexpr size_t kBytesBefore = 400;

const char* line_start(const char* floor, const char* position) {
  const void* previous = memrchr(floor, '\n', position - floor);
  return previous != nullptr ? static_cast<const char*>(previous) + 1 : floor;
}

}  // namespace

Scanner::Scanner(RecordSink sink)
    : assembler_(std::move(sink)), text_(kChunk + 2 * kLookAhead + kTextPadding) {}

void Scanner::feed(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view piece = bytes.substr(0, text_.size() - kTextPadding - size_);
    bytes.remove_prefix(piece.size());
    size_ = cleaner_.clean(piece, text_.data() + size_) - text_.data();
    if (size_ >= 2 * kLookAhead) {
      scan(size_ - kLookAhead);
    }
  }
}

// Returns where reading goes on. Before a trigger that is a few lines early.
const char* Scanner::skip_quiet_text(const char* from, const char* limit) {
  const char* trigger = find_trigger(std::max<const char*>(from, text_.data() + searched_), limit);
  searched_ = trigger - text_.data();
  const char* start = line_start(trigger - std::min<size_t>(trigger - from, 2 * kBytesBefore), trigger);
  const char* floor = start - std::min<size_t>(start - from, kBytesBefore);
  // A line that names its process starts a message.
  const unsigned most = find_origin({start, trigger}).pid ? 0 : kLinesBefore;
  unsigned lines = 0;
  for (; lines < most && start != floor; ++lines) {
    const char* earlier = line_start(floor, start - 1);
    if (earlier == floor && floor != from) {
      break;
    }
    start = earlier;
  }
  line_ += count_lines(from, start);
  alert_lines_ = trigger == limit ? 0 : lines + 1;
  return start;
}

void Scanner::scan(size_t limit) {
  const char* position = text_.data();
  const char* const stop = position + limit;
  const char* const end = position + size_;
  std::fill_n(text_.begin() + size_, kTextPadding, '\0');

  while (position < stop) {
    if (alert_lines_ == 0 && !assembler_.expects_rows(line_)) {
      position = skip_quiet_text(position, stop);
      if (alert_lines_ == 0) {
        break;
      }
    }
    assembler_.release(line_);
    const LineReader::Result result = reader_.read(position, end, line_);
    alert_lines_ = std::max(result.alert + 1, alert_lines_) - 1;
    if (result.whole && alert_lines_ <= result.alert) {
      alert_lines_ = 0;
    }
    position = result.next;
    line_ = result.number;
  }
  assembler_.release(line_);

  const size_t done = position - text_.data();
  std::memmove(text_.data(), position, size_ - done);
  size_ -= done;
  searched_ -= std::min(searched_, done);
}

void Scanner::catch_up() {
  // A line that has not ended yet waits.
  scan(line_start(text_.data(), text_.data() + size_) - text_.data());
  assembler_.release_before(caught_up_line_);
  caught_up_line_ = line_;
}

void Scanner::finish() {
  scan(size_);
  assembler_.release_before(UINT64_MAX);
}

}  // namespace belfry::explain
