// Reads the phrases and hex rows of one line, and gives them to the assembler.
#pragma once

#include <cstdint>
#include <string_view>

#include "explain/assembler.h"
#include "explain/phrases.h"

namespace belfry::explain {

class LineReader : private Parts {
 public:
  explicit LineReader(Assembler& assembler) : assembler_(assembler) {}

  struct Result {
    const char* next;    // past the line, or past the later one that its last phrase was wrapped onto
    uint64_t number;     // of the line that `next` is on
    unsigned alert;      // how many of the next lines may hold more of what it found
    bool whole = false;  // or it ended a message
  };

  // The text after the line must be there too, and end at `text_end` with a NUL. Of a very long line, one
  // call reads only the start.
  Result read(const char* line, const char* text_end, uint64_t number);

 private:
  bool read_phrase();
  bool read_rows(const char* line, const char* line_end, uint64_t number);
  bool try_phrases(const char* word, uint32_t key);
  void move_to(const Cursor& cursor);
  void find_line_end(const char* from);
  void deliver(Part& part) override;

  Assembler& assembler_;
  const char* text_end_ = nullptr;
  const char* line_ = nullptr;
  const char* line_end_ = nullptr;
  const char* position_ = nullptr;  // past the last phrase
  uint64_t number_ = 0;

  // Where the part that is being read began.
  std::string_view part_prefix_;
  uint64_t part_line_ = 0;
  std::string_view phrase_prefix_;

  bool has_zeros_ = false;
  unsigned alert_ = 0;
  bool whole_ = false;
};

}  // namespace belfry::explain
