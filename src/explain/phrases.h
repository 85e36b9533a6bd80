// The phrases that errors are made of. Each has its first words and a function that reads the rest.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "explain/cursor.h"
#include "explain/part.h"

namespace belfry::explain {

// Where phrases put what they read.
class Parts {
 public:
  virtual ~Parts() = default;

  // The part that is being read.
  Part& part() {
    used_ = true;
    return part_;
  }
  Record& record() { return part().record; }
  const Part& peek() const { return part_; }

  // Ends that part, and starts another with this phrase.
  Part& start(Role role, Format format) {
    finish();
    part_.role = role;
    part_.record.format = format;
    return part();
  }

 protected:
  void finish() {
    if (used_) {
      deliver(part_);
      std::destroy_at(&part_);  // cheaper than assigning an empty one
      std::construct_at(&part_);
      used_ = false;
    }
  }
  bool used() const { return used_; }

 private:
  virtual void deliver(Part& part) = 0;

  Part part_;
  bool used_ = false;
};

struct Phrase {
  std::string pattern;  // starts with two letters
  // Returns false, having changed nothing but the cursor, if the text is something else after all.
  bool (*read)(Cursor& cursor, Parts& parts, uint32_t argument);
  uint32_t argument = 0;
};

std::vector<Phrase> ucx_phrases();
std::vector<Phrase> belfry_phrases();
std::vector<Phrase> completion_phrases();
std::vector<Phrase> dump_phrases();
std::vector<Phrase> event_phrases();

// Reads "mlx5_0:1".
bool read_device_port(Cursor& cursor, Record& record, std::string_view follow);

// Reads "mlx5_0:1/IB", and starts an error there.
bool open_at_interface(Cursor& cursor, Parts& parts, Format format);

// Reads what follows the name of an error in one of Belfry's summary lines.
bool read_summary(Cursor& cursor, Parts& parts, Record kind);

}  // namespace belfry::explain
