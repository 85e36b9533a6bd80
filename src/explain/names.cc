#include "explain/names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "diag/event.h"
#include "diag/wqe_text.h"

namespace belfry::explain {
namespace {

// By enum ibv_wc_status: libibverbs' text, the constant after IBV_WC_, and the kernel's and Open MPI's texts
// where they differ. Open MPI's "LOCAL PROTOCOL ERROR" is its name for a protection error.
constexpr std::array<std::array<std::string_view, 4>, kMaxStatus + 1> kStatusNames{{
    {"success", "SUCCESS"},
    {"local length error", "LOC_LEN_ERR"},
    {"local QP operation error", "LOC_QP_OP_ERR"},
    {"local EE context operation error", "LOC_EEC_OP_ERR"},
    {"local protection error", "LOC_PROT_ERR", "", "LOCAL PROTOCOL ERROR"},
    {"Work Request Flushed Error", "WR_FLUSH_ERR", "WR flushed"},
    {"memory management operation error", "MW_BIND_ERR", "memory bind operation error",
     "MEMORY WINDOW BIND ERROR"},
    {"bad response error", "BAD_RESP_ERR"},
    {"local access error", "LOC_ACCESS_ERR"},
    {"remote invalid request error", "REM_INV_REQ_ERR", "invalid request error"},
    {"remote access error", "REM_ACCESS_ERR"},
    {"remote operation error", "REM_OP_ERR"},
    {"transport retry counter exceeded", "RETRY_EXC_ERR", "", "RETRY EXCEEDED ERROR"},
    {"RNR retry counter exceeded", "RNR_RETRY_EXC_ERR", "", "RECEIVER NOT READY RETRY EXCEEDED ERROR"},
    {"local RDD violation error", "LOC_RDD_VIOL_ERR"},
    {"remote invalid RD request", "REM_INV_RD_REQ_ERR", "", "INVALID READ REQUEST ERROR"},
    {"aborted error", "REM_ABORT_ERR", "operation aborted", "REMOTE ABORT ERROR"},
    {"invalid EE context number", "INV_EECN_ERR", "", "INVALID EECN ERROR"},
    {"invalid EE context state", "INV_EEC_STATE_ERR", "", "INVALID EEC STATE ERROR"},
    {"fatal error", "FATAL_ERR"},
    {"response timeout error", "RESP_TIMEOUT_ERR"},
    {"general error", "GENERAL_ERR"},
    {"TM error", "TM_ERR"},
    {"TM software rendezvous", "TM_RNDV_INCOMPLETE"},
}};

class NameTable {
 public:
  void add(std::string_view text, uint32_t value) {
    if (!text.empty()) {
      // The longest first, because one name can start another.
      const auto shorter = [&](const Entry& entry) { return entry.pattern.size() < text.size(); };
      entries_.insert(std::ranges::find_if(entries_, shorter), {pattern_of(text), value});
    }
  }

  std::optional<uint32_t> take(Cursor& cursor) const {
    const char first = static_cast<char>(cursor.peek() | 0x20);
    for (const Entry& entry : entries_) {
      if (entry.pattern.front() == first && cursor.take_word(entry.pattern)) {
        return entry.value;
      }
    }
    return std::nullopt;
  }

 private:
  struct Entry {
    std::string pattern;
    uint32_t value;
  };
  std::vector<Entry> entries_;
};

}  // namespace

std::string_view status_text(uint32_t status) {
  return status <= kMaxStatus ? kStatusNames[status][0] : "unknown";
}

std::string pattern_of(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    pattern += c == '_' ? ' ' : static_cast<char>(std::tolower(c));
  }
  return pattern;
}

std::optional<uint32_t> take_status_name(Cursor& cursor) {
  static const NameTable names = [] {
    NameTable table;
    for (uint32_t status = 0; status <= kMaxStatus; ++status) {
      for (const std::string_view text : kStatusNames[status]) {
        table.add(text, status);
      }
    }
    return table;
  }();
  Cursor name = cursor;
  static_cast<void>(name.take("ibv wc ") || name.take("ib wc "));
  const auto status = names.take(name);
  if (status) {
    cursor = name;
  }
  return status;
}

std::optional<uint32_t> take_event_name(Cursor& cursor) {
  static const NameTable names = [] {
    NameTable table;
    for (uint32_t type = 0; type < diag::kEvents.size(); ++type) {
      table.add(diag::kEvents[type].name, type);
      table.add(diag::kEvents[type].text, type);
    }
    return table;
  }();
  return names.take(cursor);
}

std::optional<uint32_t> take_opcode_name(Cursor& cursor) {
  static const NameTable names = [] {
    NameTable table;
    for (const diag::OpcodeName& entry : diag::kOpcodeNames) {
      table.add(entry.name, entry.opcode);
    }
    return table;
  }();
  return names.take(cursor);
}

}  // namespace belfry::explain
