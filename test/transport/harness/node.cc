#include "transport/harness/node.h"

#include <algorithm>

#include "transport/harness/simulator.h"

// Exported by libucs, and declared in no installed header.
extern "C" double ucs_get_cpu_clocks_per_sec();

namespace belfry::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kPatience = std::chrono::seconds(30);
constexpr unsigned kIdleRounds = 50;

thread_local std::vector<Node*> nodes;

Domain open_domain(const std::string& transport, const NodeOptions& options) {
  const Environment environment(options.settings);
  return Domain(transport, options.device);
}

}  // namespace

Completion::Completion(int operations) : uct_completion_t{nullptr, operations, UCS_OK} {
  func = [](uct_completion_t* base) {
    auto& self = *static_cast<Completion*>(base);
    ++self.calls;
    if (self.then) {
      self.then();
    }
  };
}

Pending::Pending(std::function<ucs_status_t()> retry) : uct_pending_req_t{}, retry(std::move(retry)) {
  func = [](uct_pending_req_t* base) { return static_cast<Pending*>(base)->retry(); };
}

Node::Node(const std::string& transport, const NodeOptions& options)
    : error_handler_(options.error_handler),
      domain_(open_domain(transport, options)),
      pages_(options.memory),
      memory_(domain_, pages_.bytes()) {
  static std::atomic<uint64_t> seed;
  scramble(memory_.bytes(), ++seed);

  ucs_async_context_t* async = nullptr;
  check(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async), "ucs_async_context_create");
  async_.reset(async);
  uct_worker_h worker = nullptr;
  check(uct_worker_create(async, options.thread_mode, &worker), "uct_worker_create");
  worker_.reset(worker);

  open_interface(transport, options);
  check(uct_iface_query(iface(), &attributes_), "uct_iface_query");
  check(uct_iface_set_am_handler(iface(), kMessageId, handle_message, this, options.callback_flags),
        "uct_iface_set_am_handler");
  uct_iface_progress_enable(iface(), UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
  nodes.push_back(this);
}

Node::~Node() {
  std::erase(nodes, this);
  // Closing may still call back, when what the test's callbacks refer to is gone.
  on_message = nullptr;
  on_failure = nullptr;
  for (Completion& completion : completions_) {
    completion.then = nullptr;
  }
}

void Node::open_interface(const std::string& transport, const NodeOptions& options) {
  uct_iface_params_t params{};
  params.field_mask =
      UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE | UCT_IFACE_PARAM_FIELD_RX_HEADROOM;
  params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
  params.mode.device = {transport.c_str(), domain_.device().c_str()};
  params.rx_headroom = options.headroom;
  if (options.error_handler != ErrorHandler::kNone) {
    params.field_mask |= UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
    params.err_handler = handle_error;
    params.err_handler_arg = this;
  }
  if (options.alignment != 0) {
    params.field_mask |= UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT | UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET;
    params.am_alignment = options.alignment;
    params.am_align_offset = options.alignment_offset;
  }
  if (options.keepalive_seconds > 0) {
    params.field_mask |= UCT_IFACE_PARAM_FIELD_KEEPALIVE_INTERVAL;
    params.keepalive_interval =
        static_cast<ucs_time_t>(options.keepalive_seconds * ucs_get_cpu_clocks_per_sec());
  }

  const Environment environment(options.settings);
  uct_iface_config_t* config = nullptr;
  check(uct_md_iface_config_read(domain_.get(), transport.c_str(), nullptr, nullptr, &config),
        "uct_md_iface_config_read");
  const Owned<uct_iface_config_t, uct_config_release> owner(config);
  uct_iface_h iface = nullptr;
  check(uct_iface_open(domain_.get(), worker(), &params, config, &iface), "uct_iface_open");
  iface_.reset(iface);
}

Card Node::card() const {
  Card card{.device = std::string(attributes_.device_addr_len, '\0'),
            .iface = std::string(attributes_.iface_addr_len, '\0'),
            .memory = memory_.grant()};
  check(uct_iface_get_device_address(iface(), reinterpret_cast<uct_device_addr_t*>(card.device.data())),
        "uct_iface_get_device_address");
  if (!card.iface.empty()) {
    check(uct_iface_get_address(iface(), reinterpret_cast<uct_iface_addr_t*>(card.iface.data())),
          "uct_iface_get_address");
  }
  return card;
}

Endpoint& Node::endpoint() { return endpoints_.emplace_back(*this, nullptr); }

Endpoint& Node::endpoint(const Card& peer) { return endpoints_.emplace_back(*this, &peer); }

Endpoint& Node::connect(Node& peer) {
  if (has(UCT_IFACE_FLAG_CONNECT_TO_IFACE)) {
    return endpoint(peer.card());
  }
  Endpoint& near = endpoint();
  Endpoint& far = peer.endpoint();
  near.connect(far.card());
  far.connect(near.card());
  near.other_end = &far;
  far.other_end = &near;
  return near;
}

std::vector<uint64_t> Node::numbers() const {
  std::vector<uint64_t> numbers;
  numbers.reserve(inbox.size());
  for (const std::string& message : inbox) {
    numbers.push_back(number_in(message));
  }
  return numbers;
}

ucs_status_t Node::handle_message(void* self, void* data, size_t length, unsigned flags) {
  auto& node = *static_cast<Node*>(self);
  if (node.on_message) {
    return node.on_message({static_cast<char*>(data), length}, flags);
  }
  node.inbox.emplace_back(static_cast<char*>(data), length);
  return UCS_OK;
}

ucs_status_t Node::handle_error(void* self, uct_ep_h handle, ucs_status_t status) {
  auto& node = *static_cast<Node*>(self);
  node.failures.push_back({handle, status, std::this_thread::get_id()});
  if (node.on_failure) {
    const auto failed = std::ranges::find_if(
        node.endpoints_, [&](const Endpoint& endpoint) { return endpoint.get() == handle; });
    if (failed == node.endpoints_.end()) {
      return UCS_ERR_NO_ELEM;  // an error for an endpoint that is gone: let the transport abort
    }
    node.on_failure(*failed);
  }
  return node.error_handler_ == ErrorHandler::kAccepts ? UCS_OK : status;
}

bool progress() {
  bool happened = simulator::step();
  for (const Node* node : nodes) {
    happened |= !node->paused && uct_worker_progress(node->worker()) != 0;
  }
  return happened;
}

void settle() {
  for (unsigned idle_rounds = 0; idle_rounds < kIdleRounds;) {
    idle_rounds = progress() ? 0 : idle_rounds + 1;
  }
}

void progress_for(std::chrono::milliseconds duration) {
  const auto end = Clock::now() + duration;
  await("time to pass", [&] { return Clock::now() >= end; });
}

void await(std::string_view what, const std::function<bool()>& condition) {
  const auto deadline = Clock::now() + kPatience;
  for (unsigned idle_rounds = 0; !condition(); idle_rounds = progress() ? 0 : idle_rounds + 1) {
    // Only a peer or a timer can make something happen now.
    if (idle_rounds > kIdleRounds) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    if (Clock::now() > deadline) {
      throw std::runtime_error("gave up waiting for " + std::string(what));
    }
  }
}

ucs_status_t await(const Completion& completion) {
  await("a completion", [&] { return completion.done(); });
  return completion.status;
}

void await_messages(const Node& node, size_t count) {
  await(std::to_string(count) + " messages", [&] { return node.inbox.size() >= count; });
}

Failure await_failure(const Node& node) {
  await("the error handler", [&] { return !node.failures.empty(); });
  return node.failures.front();
}

ucs_status_t with_resources(const std::function<ucs_status_t()>& attempt) {
  ucs_status_t status = UCS_OK;
  await("send resources", [&] { return (status = attempt()) != UCS_ERR_NO_RESOURCE; });
  return status;
}

}  // namespace belfry::test
