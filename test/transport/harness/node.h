// One end of a conversation: an interface with its own worker, memory domain and registered memory.
#pragma once

#include <uct/api/uct.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <string>
#include <thread>
#include <vector>

#include "transport/harness/domain.h"
#include "transport/harness/endpoint.h"

namespace belfry::test {

inline constexpr size_t kMemorySize = size_t{256} << 10;

enum class ErrorHandler { kAccepts, kDeclines, kNone };

struct NodeOptions {
  std::string device{};
  Settings settings{};  // in force while the node opens
  ErrorHandler error_handler = ErrorHandler::kAccepts;
  size_t memory = kMemorySize;
  size_t headroom = 0;
  size_t alignment = 0;
  size_t alignment_offset = 0;
  double keepalive_seconds = 0;
  unsigned callback_flags = 0;
  ucs_thread_mode_t thread_mode = UCS_THREAD_MODE_SINGLE;
};

// One call of the error handler.
struct Failure {
  uct_ep_h endpoint;
  ucs_status_t status;
  std::thread::id thread;
};

struct Completion : uct_completion_t {
  explicit Completion(int operations);
  bool done() const { return calls > 0; }

  int calls = 0;
  std::function<void()> then;
};

struct Pending : uct_pending_req_t {
  explicit Pending(std::function<ucs_status_t()> retry);

  std::function<ucs_status_t()> retry;
};

class Node {
 public:
  explicit Node(const std::string& transport, const NodeOptions& options = {});
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  const Domain& domain() const { return domain_; }
  const Region& memory() const { return memory_; }  // scrambled, unlike any other node's
  uct_worker_h worker() const { return worker_.get(); }
  uct_iface_h iface() const { return iface_.get(); }
  const uct_iface_attr_t& attributes() const { return attributes_; }
  bool has(uint64_t flags) const { return (attributes_.cap.flags & flags) == flags; }
  Card card() const;

  // The node owns what these make, so that nothing the transport still points to dies with a failing test.
  Endpoint& endpoint();                  // to be connected to another endpoint
  Endpoint& endpoint(const Card& peer);  // connected to an interface
  Completion& completion(int operations = 1) { return completions_.emplace_back(operations); }
  Pending& pending(std::function<ucs_status_t()> retry) { return pendings_.emplace_back(std::move(retry)); }

  // To the peer's interface, or else to an endpoint that is made for it.
  Endpoint& connect(Node& peer);

  // The first eight bytes of each message in the inbox.
  std::vector<uint64_t> numbers() const;

  // Messages go to the inbox, unless `on_message` takes them.
  std::vector<std::string> inbox;
  std::function<ucs_status_t(std::span<char> data, unsigned flags)> on_message;
  std::vector<Failure> failures;
  std::function<void(Endpoint&)> on_failure;
  bool paused = false;  // `progress` passes it by

 private:
  static ucs_status_t handle_message(void* self, void* data, size_t length, unsigned flags);
  static ucs_status_t handle_error(void* self, uct_ep_h handle, ucs_status_t status);
  void open_interface(const std::string& transport, const NodeOptions& options);

  ErrorHandler error_handler_;
  Domain domain_;
  Pages pages_;
  Region memory_;
  std::deque<Completion> completions_;
  std::deque<Pending> pendings_;
  Owned<ucs_async_context_t, ucs_async_context_destroy> async_;
  Owned<uct_worker, uct_worker_destroy> worker_;
  Owned<uct_iface, uct_iface_close> iface_;
  uct_iface_attr_t attributes_{};
  std::list<Endpoint> endpoints_;
};

// Steps the simulator and progresses this thread's nodes, once. Tells whether anything happened.
bool progress();

// Progresses until nothing more happens, or for a while.
void settle();
void progress_for(std::chrono::milliseconds duration);

// Progresses until `condition` holds, and throws when that takes absurdly long.
void await(std::string_view what, const std::function<bool()>& condition);
ucs_status_t await(const Completion& completion);
void await_messages(const Node& node, size_t count);
Failure await_failure(const Node& node);

// Repeats `attempt` while it has no resources.
ucs_status_t with_resources(const std::function<ucs_status_t()>& attempt);

}  // namespace belfry::test
