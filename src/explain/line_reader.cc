#include "explain/line_reader.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "explain/record_json.h"

namespace belfry::explain {
namespace {

constexpr size_t kMaxLine = 8192;

constexpr unsigned kWrappedLines = 3;  // an error may go on for this long without a trigger
constexpr unsigned kReportLines = 24;  // and one of Belfry's reports for this long

// A key is three characters of five bits each: a letter, a zero, or anything else.
constexpr unsigned kCodeBits = 5;
constexpr uint32_t kKeyMask = (1U << 3 * kCodeBits) - 1;
constexpr uint8_t kZeroCode = 27;

constexpr auto kCodes = [] {
  std::array<uint8_t, 256> codes{};
  for (uint8_t letter = 0; letter < 26; ++letter) {
    codes['a' + letter] = codes['A' + letter] = letter + 1;
  }
  codes['0'] = kZeroCode;
  return codes;
}();

constexpr uint32_t roll(uint32_t key, char next) {
  return (key << kCodeBits | kCodes[static_cast<uint8_t>(next)]) & kKeyMask;
}

constexpr uint32_t key_of(std::string_view text) { return roll(roll(roll(0, text[0]), text[1]), text[2]); }

// Finds the phrases that can start with three characters in one look-up.
class PhraseIndex {
 public:
  PhraseIndex() {
    for (const auto& list :
         {ucx_phrases(), belfry_phrases(), completion_phrases(), dump_phrases(), event_phrases()}) {
      phrases_.insert(phrases_.end(), list.begin(), list.end());
    }
    std::ranges::stable_sort(
        phrases_, [](const Phrase& a, const Phrase& b) { return key_of(a.pattern) < key_of(b.pattern); });
    for (size_t i = 0; i < phrases_.size(); ++i) {
      uint8_t& first = first_[key_of(phrases_[i].pattern)];
      first = first != 0 ? first : i + 1;
      ++counts_[first - 1];
    }
    first_[key_of("000")] = first_[key_of("00 ")] = phrases_.size() + 1;
  }

  bool has(uint32_t key) const { return first_[key] != 0; }

  std::span<const Phrase> starting_with(uint32_t key) const {
    return std::span(phrases_).subspan(first_[key] - 1, counts_[first_[key] - 1]);
  }

 private:
  std::vector<Phrase> phrases_;
  std::array<uint8_t, kKeyMask + 1> first_{};  // counted from one
  std::array<uint8_t, UINT8_MAX> counts_{};
};

inline const PhraseIndex& phrase_index() {
  static const PhraseIndex index;
  return index;
}

// The key of a word whose first three characters may be wrapped.
uint32_t wrapped_key(Cursor cursor) {
  uint32_t key = 0;
  for (int i = 0; i < 3; ++i) {
    if (cursor.peek() == '\n' || cursor.peek() == '=') {
      cursor.cross_break();
    }
    key = roll(key, cursor.peek());
    cursor.advance(cursor.peek() != '\0' ? 1 : 0);
  }
  return key;
}

}  // namespace

void LineReader::deliver(Part& part) {
  const Origin origin = find_origin(part_prefix_);
  Record& record = part.record;
  record.line = part_line_;
  if (record.host.empty()) {
    record.host = origin.host;
  }
  record.pid = record.pid ? record.pid : origin.pid;
  record.rank = record.rank ? record.rank : origin.rank;
  part.thread = origin.thread;
  if (!origin.collector.empty()) {  // most lines have none, and even an empty assignment is a call
    part.collector = origin.collector;
  }
  alert_ = std::max(alert_, record.format == Format::kBelfry ? kReportLines : kWrappedLines);
  // The peer's path is the last thing of use in UCX's message.
  whole_ = record.remote_qpn && line_end_ != line_ && line_end_[-1] == ']';
  assembler_.add(std::move(part));
  // The phrase that ended this part starts the next.
  part_prefix_ = phrase_prefix_;
  part_line_ = number_;
}

void LineReader::find_line_end(const char* from) {
  const size_t most = std::min<size_t>(text_end_ - from, kMaxLine);
  const void* end = std::memchr(from, '\n', most);
  line_end_ = end != nullptr ? static_cast<const char*>(end) : from + most;
}

void LineReader::move_to(const Cursor& cursor) {
  position_ = cursor.position();
  if (cursor.breaks() != 0) {
    number_ += cursor.breaks();
    line_ = cursor.line();
    find_line_end(position_);
  }
}

bool LineReader::try_phrases(const char* word, uint32_t key) {
  if (word != line_ && is_letter(word[-1]) && !follows_markup(line_, word)) {
    return false;
  }
  if (*word == '0') {
    has_zeros_ |= word == line_ || (!is_digit(word[-1]) && word[-1] != '.');
    return false;
  }
  phrase_prefix_ = {line_, word};
  if (!used()) {
    part_prefix_ = phrase_prefix_;
    part_line_ = number_;
  }
  for (const Phrase& phrase : phrase_index().starting_with(key)) {
    Cursor cursor(line_, word);
    if (cursor.take(phrase.pattern) && phrase.read(cursor, *this, phrase.argument)) {
      move_to(cursor);
      return true;
    }
  }
  return false;
}

// Returns false if the rest of the line holds none.
bool LineReader::read_phrase() {
  const char* const from = position_;
  const PhraseIndex& index = phrase_index();
  const char* const end = line_end_;
  uint32_t key = roll(roll(0, from[0]), from[1]);
  for (const char* word = from; word < end; ++word) {
    key = roll(key, word[2]);
    if (index.has(key) && try_phrases(word, key)) {
      return true;
    }
  }
  for (const char* word = std::max(from, end - std::min<size_t>(end - line_, 3)); word < end; ++word) {
    if (is_letter(*word) && (word == line_ || !is_letter(word[-1]))) {
      key = wrapped_key(Cursor(line_, word));
      if (index.has(key) && try_phrases(word, key)) {
        return true;
      }
    }
  }
  return false;
}

// Returns whether a row was wrapped, and reading has moved to the line where it ends.
bool LineReader::read_rows(const char* line, const char* line_end, uint64_t number) {
  for (const char* from = line; has_zeros_ || assembler_.expects_rows(number);) {
    const auto found = find_hex_rows(line, from, line_end);
    if (!found) {
      break;
    }
    const Origin origin = find_origin({line, found->start});
    for (const Row& row : found->rows) {
      assembler_.add_row(row, found->rows.size() == 1 ? found->offset : std::nullopt, origin, number_);
    }
    alert_ = std::max(alert_, kWrappedLines);
    from = found->end.position();
    if (found->end.breaks() != 0 && line == line_) {
      move_to(found->end);
      return true;
    }
  }
  return false;
}

LineReader::Result LineReader::read(const char* line, const char* text_end, uint64_t number) {
  text_end_ = text_end;
  position_ = line_ = line;
  number_ = number;
  has_zeros_ = false;
  alert_ = 0;
  whole_ = false;
  find_line_end(line);
  const char* const first_line_end = line_end_;

  if (auto report = read_report_json({line, line_end_})) {
    report->line = number;
    assembler_.add({.role = Role::kOpener, .record = std::move(*report), .certain = true});
    position_ = line_end_;
  }
  while (position_ < line_end_ && read_phrase()) {
  }
  finish();

  if (line != line_) {
    read_rows(line, first_line_end, number);
  }
  if (read_rows(line_, line_end_, number_)) {
    return {position_, number_, alert_};
  }
  if (position_ > line_end_ || *line_end_ != '\n') {
    return {std::max(position_, line_end_), number_, alert_};
  }
  return {line_end_ + 1, number_ + 1, alert_, whole_};
}

}  // namespace belfry::explain
