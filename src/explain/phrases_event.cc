// Asynchronous events:
//
//   IB Async event on mlx5_0: port error on port 1
//   NET/IB : mlx5_0:1 async fatal event on QP (0x7f00): local access violation work queue error
//   Event number: 3 (IBV_EVENT_QP_ACCESS_ERR)
#include "diag/event.h"
#include "explain/names.h"
#include "explain/phrases.h"

namespace belfry::explain {
namespace {

void read_subject(Cursor& cursor, Record& record) {
  if (cursor.take(" on port ") || cursor.take(" port ")) {
    record.port = cursor.number(UINT8_MAX, "(|$");
  } else if (cursor.take(" on qpn ")) {
    record.qpn = cursor.number(mlx5::kQpnMask, "(|$");
  }
}

bool read_async(Cursor& cursor, Parts& parts, uint32_t from_ucx) {
  static_cast<void>(cursor.take("fatal ") || cursor.take("error "));
  if (!cursor.take_word("event")) {
    return false;
  }
  Record found;
  if (cursor.take(" on qp (") || cursor.take(" on cq (") || cursor.take(" on srq (")) {
    cursor.name(")");
    cursor.take(")");
  } else if (!cursor.take(" on qp:") && cursor.take(" on ") && !read_device_port(cursor, found, ":")) {
    found.device = cursor.name(":");
  }
  Cursor name = cursor;
  name.skip_gap();
  found.event = take_event_name(name);
  if (name.sees("srq-attached")) {
    return false;  // UCX's debug note of a QP that it closes
  }
  if (!found.event && (from_ucx == 0 || found.device.empty())) {
    return false;
  }
  if (found.event) {
    cursor = name;
    read_subject(cursor, found);
  }
  Part& part = parts.start(Role::kOpener, from_ucx != 0 ? Format::kUcx : Format::kOther);
  part.certain = part.is_event = true;
  fill_gaps(part.record, std::move(found));
  return true;
}

bool read_event_constant(Cursor& cursor, Parts& parts, uint32_t type) {
  if (is_alnum(cursor.peek()) || cursor.peek() == '_') {
    return false;
  }
  Part& part = parts.start(Role::kOpener, Format::kOther);
  part.is_event = true;
  part.record.event = type;
  if (cursor.take(" (") && cursor.number(UINT8_MAX, ")")) {
    cursor.take(")");
  }
  read_subject(cursor, part.record);
  return true;
}

// "CQ error on CQN 0x40a, syndrom 0x1": the kernel's note of the event. That syndrome is no CQE's.
bool read_kernel_cq_error(Cursor& cursor, Parts& parts, uint32_t) {
  Part& part = parts.start(Role::kOpener, Format::kKernel);
  part.is_event = true;
  part.record.event = 0;
  static_assert(diag::kEvents[0].name == "IBV_EVENT_CQ_ERR");
  cursor.take_rest_of_line();
  return true;
}

}  // namespace

std::vector<Phrase> event_phrases() {
  std::vector<Phrase> phrases{
      {"ib async ", read_async, 1}, {"async ", read_async, 0}, {"cq error on cqn 0x", read_kernel_cq_error}};
  for (uint32_t type = 0; type < diag::kEvents.size(); ++type) {
    phrases.push_back({pattern_of(diag::kEvents[type].name), read_event_constant, type});
  }
  return phrases;
}

}  // namespace belfry::explain
