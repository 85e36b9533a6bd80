// What only shows under UCP: wire-up, keepalive, rendezvous in peer-error mode, and its decoding of messages.
#include <ucp/api/ucp.h>

#include "transport/harness/fixture.h"

namespace belfry::test {
namespace {

constexpr size_t kRendezvousLength = size_t{1} << 20;

// A worker with one endpoint, in peer-error mode.
class Ucp {
 public:
  explicit Ucp(const std::string& transport, const Settings& settings = {}) {
    // RC is wired up over UD.
    const Environment environment(
        Settings{{"UCX_TLS", transport == kRc ? "rc_belfry,ud_belfry" : transport}} + settings);
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG | UCP_FEATURE_STREAM;
    ucp_context_h context = nullptr;
    check(ucp_init(&params, nullptr, &context), "ucp_init");
    context_.reset(context);
    const ucp_worker_params_t worker_params{};
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &worker_params, &worker), "ucp_worker_create");
    worker_.reset(worker);
    workers.push_back(worker);
  }
  Ucp(const Ucp&) = delete;
  Ucp& operator=(const Ucp&) = delete;
  ~Ucp() {
    if (endpoint_ != nullptr) {
      ucp_request_param_t params{};
      params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
      params.flags = UCP_EP_CLOSE_FLAG_FORCE;
      EXPECT_NO_THROW(finish(ucp_ep_close_nbx(endpoint_, &params)));
    }
    std::erase(workers, worker_.get());
  }

  std::string address() const {
    ucp_address_t* packed = nullptr;
    size_t length = 0;
    check(ucp_worker_get_address(worker_.get(), &packed, &length), "ucp_worker_get_address");
    std::string address(reinterpret_cast<const char*>(packed), length);
    ucp_worker_release_address(worker_.get(), packed);
    return address;
  }

  void connect(const std::string& address) {
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.arg = this;
    params.err_handler.cb = [](void* self, ucp_ep_h /*endpoint*/, ucs_status_t status) {
      static_cast<Ucp*>(self)->failures.push_back(status);
    };
    check(ucp_ep_create(worker_.get(), &params, &endpoint_), "ucp_ep_create");
  }

  void connect(const Channel& other) {
    other.say(address());
    connect(other.hear());
  }

  ucs_status_ptr_t send(std::span<const char> bytes) {
    return ucp_tag_send_nbx(endpoint_, bytes.data(), bytes.size(), 0, &kPlain);
  }
  ucs_status_ptr_t receive(std::span<char> bytes) {
    return ucp_tag_recv_nbx(worker_.get(), bytes.data(), bytes.size(), 0, 0, &kPlain);
  }
  // Unlike a tagged one, this belongs to the endpoint and so ends with it.
  ucs_status_ptr_t receive_from_stream(std::span<char> bytes) {
    size_t length = 0;
    return ucp_stream_recv_nbx(endpoint_, bytes.data(), bytes.size(), &length, &kPlain);
  }
  ucs_status_t flush() { return finish(ucp_ep_flush_nbx(endpoint_, &kPlain)); }

  static void await_with_progress(std::string_view what, const std::function<bool()>& condition) {
    await(what, [&] {
      for (ucp_worker_h worker : workers) {
        ucp_worker_progress(worker);
      }
      return condition();
    });
  }

  static ucs_status_t finish(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) {
      return UCS_PTR_STATUS(request);
    }
    const Owned<void, ucp_request_free> owner(request);
    await_with_progress("a UCP request", [&] { return ucp_request_check_status(request) != UCS_INPROGRESS; });
    return ucp_request_check_status(request);
  }

  std::vector<ucs_status_t> failures;

 private:
  static constexpr ucp_request_param_t kPlain{};
  static inline std::vector<ucp_worker_h> workers;

  Owned<ucp_context, ucp_cleanup> context_;
  Owned<ucp_worker, ucp_worker_destroy> worker_;
  ucp_ep_h endpoint_ = nullptr;
};

testing::AssertionResult transfers(Ucp& sender, Ucp& receiver, std::span<char> from, std::span<char> to) {
  static uint64_t seed = 0;
  scramble(from, ++seed);
  ucs_status_ptr_t receiving = receiver.receive(to);
  check(Ucp::finish(sender.send(from)), "sending");
  check(Ucp::finish(receiving), "receiving");
  return same_bytes({to.data(), to.size()}, {from.data(), from.size()});
}

// Returns one message, and then computes until it is killed.
void receive_one_and_compute(const Channel& parent) {
  Ucp ucp(parent.transport());
  ucp.connect(parent);
  std::string message(kRendezvousLength, '\0');
  EXPECT_EQ(Ucp::finish(ucp.receive(message)), UCS_OK);
  EXPECT_EQ(Ucp::finish(ucp.send(message)), UCS_OK);
  EXPECT_EQ(ucp.flush(), UCS_OK);
  parent.say("computing");
  parent.hear_blocking();
}

class UnderUcp : public TransportTest {
 protected:
  static void greet(Ucp& ucp, const Child& peer) {
    ucp.connect(peer);
    std::string message(kRendezvousLength, 'm');  // which makes UCP finish its wire-up
    ASSERT_EQ(Ucp::finish(ucp.send(message)), UCS_OK);
    ASSERT_EQ(Ucp::finish(ucp.receive(message)), UCS_OK);
    ASSERT_EQ(ucp.flush(), UCS_OK);
    Ucp::await_with_progress("the peer", [&] { return peer.has_spoken(); });
  }

  const Settings timers_ = impatient("1500ms") + Settings{{"UCX_KEEPALIVE_INTERVAL", "50ms"}};
};

TEST_P(UnderUcp, RendezvousInPeerErrorModeCopiesNothingAndRegistersOnce) {
  Ucp sender(transport());
  Ucp receiver(transport());
  sender.connect(receiver.address());
  const Pages from(kRendezvousLength);
  const Pages to(kRendezvousLength);
  ASSERT_TRUE(transfers(sender, receiver, from.bytes(), to.bytes()));

  const simulator::Growth reads("read");
  const simulator::Growth writes("write");
  const simulator::Growth registrations("registrations");
  for (int i = 0; i < 20; ++i) {
    ASSERT_TRUE(transfers(sender, receiver, from.bytes(), to.bytes()));
  }
  EXPECT_GE(reads() + writes(), transport() == kUd ? 0 : 20);
  EXPECT_LE(registrations(), 5);
}

TEST_P(UnderUcp, TracingShowsUcpsOwnDecoding) {
  Log::set_level(UCS_LOG_LEVEL_TRACE_DATA);
  Ucp sender(transport());
  Ucp receiver(transport());
  sender.connect(receiver.address());
  std::string from(8, '\0');
  std::string to(8, '\0');
  ASSERT_TRUE(transfers(sender, receiver, from, to));
  EXPECT_GE(log_.take().count("EGR_O tag 0"), 2);
}

TEST_P(UnderUcp, WireUpNeedsNoProgressFromAPeerThatComputes) {
  Child peer(transport(), {}, [](const Channel& parent) {
    Ucp ucp(parent.transport());
    parent.say(ucp.address());
    parent.hear_blocking();
    std::string message(8, '\0');
    EXPECT_EQ(Ucp::finish(ucp.receive(message)), UCS_OK);
    EXPECT_EQ(message, "12345678");
  });
  Ucp ucp(transport());
  ucp.connect(peer.hear());
  EXPECT_EQ(Ucp::finish(ucp.send(std::string_view("12345678"))), UCS_OK);
  peer.say("sent");
  Ucp::await_with_progress("the peer", [&] { return !peer.running(); });
  EXPECT_TRUE(succeeds(peer));
}

TEST_P(UnderUcp, APeerThatDiesWhileWeOnlyWaitEndsTheReceive) {
  Child peer(transport(), {}, receive_one_and_compute);
  Ucp ucp(transport(), timers_);
  greet(ucp, peer);
  std::string buffer(8, '\0');
  ucs_status_ptr_t receiving = ucp.receive_from_stream(buffer);
  peer.kill();
  EXPECT_LT(Ucp::finish(receiving), UCS_OK);
  Ucp::await_with_progress("the handler", [&] { return !ucp.failures.empty(); });
  EXPECT_EQ(ucp.failures, std::vector{UCS_ERR_ENDPOINT_TIMEOUT});
}

TEST_P(UnderUcp, APeerThatDiesInARendezvousEndsTheSendAndFreesItsMemory) {
  Child peer(transport(), {}, receive_one_and_compute);
  Ucp ucp(transport(), timers_ + Settings{{"UCX_RNDV_THRESH", "1000"}});
  greet(ucp, peer);
  {
    const Pages pages(kRendezvousLength);
    ucs_status_ptr_t sending = ucp.send(pages.bytes());
    ucp.flush();
    peer.kill();
    EXPECT_LT(Ucp::finish(sending), UCS_OK);
  }
  settle();  // the adapter would fault on the pages, had it kept them in use
  Ucp::await_with_progress("the handler", [&] { return !ucp.failures.empty(); });
  EXPECT_EQ(ucp.failures.size(), 1);
}

TEST_P(UnderUcp, APeerThatDiesBeforeWireUpEndsEveryRequest) {
  Child peer(transport(), {}, [](const Channel& parent) {
    const Ucp ucp(parent.transport());
    parent.say(ucp.address());
    parent.hear_blocking();
  });
  const std::string address = peer.hear();
  peer.kill();
  Ucp ucp(transport(), impatient());
  ucp.connect(address);
  const Pages pages(kRendezvousLength);
  ucs_status_ptr_t sending = ucp.send(pages.bytes());
  EXPECT_LT(ucp.flush(), UCS_OK);
  EXPECT_LT(Ucp::finish(sending), UCS_OK);
  Ucp::await_with_progress("the handler", [&] { return !ucp.failures.empty(); });
  EXPECT_EQ(ucp.failures, std::vector{UCS_ERR_ENDPOINT_TIMEOUT});
}

BELFRY_RUN_OVER(Sim, UnderUcp, kRc, kDc, kUd);

}  // namespace
}  // namespace belfry::test
