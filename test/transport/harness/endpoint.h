// An endpoint, and one way to describe each of UCT's operations on it.
#pragma once

#include <uct/api/uct.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transport/harness/domain.h"

namespace belfry::test {

class Node;
struct Completion;

inline constexpr uint8_t kMessageId = 7;

// All that one side tells the other.
struct Card {
  std::string device{};
  std::string iface{};
  std::string endpoint{};
  Grant memory{};

  const uct_device_addr_t* device_address() const {
    return reinterpret_cast<const uct_device_addr_t*>(device.data());
  }
  const uct_iface_addr_t* iface_address() const {
    return reinterpret_cast<const uct_iface_addr_t*>(iface.data());
  }
  const uct_ep_addr_t* endpoint_address() const {
    return reinterpret_cast<const uct_ep_addr_t*>(endpoint.data());
  }
};

enum class Kind {
  kAmShort,
  kAmShortIov,
  kAmBcopy,
  kAmZcopy,
  kPutShort,
  kPutBcopy,
  kPutZcopy,
  kGetBcopy,
  kGetZcopy,
  kAtomicPost,
  kAtomicFetch,
};

constexpr bool is_message(Kind kind) { return kind <= Kind::kAmZcopy; }
constexpr bool is_get(Kind kind) { return kind == Kind::kGetBcopy || kind == Kind::kGetZcopy; }

// Moves `length` bytes between offsets in the node's memory and its peer's. A fetching atomic leaves its
// result at `local`.
struct Operation {
  Kind kind;
  size_t length = 8;
  size_t local = 0;
  size_t remote = 0;
  size_t pieces = 1;  // of the gather list
  size_t header = 0;  // how many of a zero-copy message's bytes are its header
  uct_atomic_op_t atomic = UCT_ATOMIC_OP_ADD;
  uint64_t value = 1;
  uint64_t compare = 0;
  uint8_t id = kMessageId;
  unsigned flags = 0;
  Completion* completion = nullptr;
  const Region* region = nullptr;  // in place of the node's memory
  const Target* target = nullptr;  // in place of the peer's
};

std::string describe(const Operation& operation);

// The lengths and gather lists that an interface allows.
struct Limits {
  size_t shortest;
  size_t longest;
  size_t pieces;
};
Limits limits_of(const uct_iface_attr_t& attributes, Kind kind);

// The layouts of messages, puts and gets that an interface has.
std::vector<Kind> transfers_of(const uct_iface_attr_t& attributes);

uint64_t number_in(std::span<const char> message);
std::vector<uint64_t> numbers_below(uint64_t end);

class Endpoint {
 public:
  Endpoint(Node& node, const Card* peer);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() { destroy(); }

  uct_ep_h get() const { return handle_.get(); }
  Card card() const;
  void connect(const Card& peer);
  // Purges the pending queue, and tells what it held.
  std::vector<uct_pending_req_t*> purge() const;
  void destroy();

  // The try_ forms return what UCT did. The others wait for resources and throw on an error.
  ucs_status_t try_post(const Operation& operation) const;
  ucs_status_t post(const Operation& operation) const;
  // Also waits for the operation's completion, if it has one, and returns the outcome.
  ucs_status_t complete(Operation operation) const;

  // Messages that count 0, 1, 2...
  ucs_status_t try_send();
  void send(size_t count = 1);
  // Sends until the endpoint has no resources.
  void fill();
  // Sends until only a grant is missing. The receiver must be paused.
  void use_up_credits();
  uint64_t sent() const { return sent_; }

  // Waits for the flush, and returns the outcome.
  ucs_status_t flush(unsigned flags = UCT_FLUSH_FLAG_LOCAL) const;

  Endpoint* other_end = nullptr;  // of two endpoints connected in this process

 private:
  Node& node_;
  Owned<uct_ep, uct_ep_destroy> handle_;
  std::optional<Target> target_;
  uint64_t sent_ = 0;
};

}  // namespace belfry::test
