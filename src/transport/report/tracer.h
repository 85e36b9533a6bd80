// The log's lines about single queues, WQEs and CQEs. The data path gets here only while tracing is on.
#pragma once

#include <span>
#include <string>

#include "transport/report/readable.h"

namespace belfry::transport {

class Interface;

class Tracer {
 public:
  explicit Tracer(const Interface& interface) : interface_(interface) {}

  // Whether the log level and mask ask for anything from the data path.
  bool is_wanted() const;

  void qp(const verbs::QueuePair& qp, const char* what) const noexcept;
  void wqe(const SendQueue& queue, uint16_t index) const noexcept;
  void doorbell(const SendQueue& queue, bool with_copy) const noexcept;
  void cqe(const mlx5::Cqe& cqe) const noexcept;
  void empty_poll() const noexcept;
  void armed() const noexcept;

 private:
  std::string message_text(uct_am_trace_type_t direction, uint32_t word,
                           std::span<const std::byte> bytes) const;

  const Interface& interface_;
};

}  // namespace belfry::transport
