// What one stretch of a line says. Ranks interleave and lines wrap, so an error arrives in parts.
#pragma once

#include <cstdint>

#include "explain/record.h"

namespace belfry::explain {

enum class Role : uint8_t {
  kDetail,    // adds to the error that came just before
  kLead,      // names the device or host of an error whose opening words follow
  kOpener,    // starts an error
  kFollowUp,  // a later line of a message, which other processes' lines may have parted from the first
  kWqeDump,   // the hex rows that follow are no CQE
};

struct Part {
  Role role = Role::kDetail;
  Record record{};
  Number thread{};
  std::string collector{};
  Number named_syndrome{};  // from the message's words, for when its number is cut off

  bool certain = false;       // the words are an error's even if all its codes are cut off
  bool verbs_status = false;  // the status is a completion's, not an exit status or the like
  bool hex_vendor = false;    // this program prints the vendor code in hex, without saying so
  bool has_dump = false;      // the rows of the CQE may follow
  bool needs_dump = false;    // and they are all that tells the error
  bool needs_qp_line = false;
  bool is_event = false;
};

}  // namespace belfry::explain
