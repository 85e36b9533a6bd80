// Bursts of one UCP operation. UCX_TLS chooses the transport.
#include <ucp/api/ucp.h>

#include <algorithm>

#include "bench/cases.h"
#include "bench/owned.h"
#include "bench/simulator.h"

namespace belfry::bench {
namespace {

constexpr unsigned kUcpAmId = 3;
constexpr ucp_tag_t kTag = 7;

// A context, a worker, and a buffer that the application has mapped.
class UcpNode {
 public:
  UcpNode(size_t size, char fill) : buffer_(size, fill) {
    ucp_params_t parameters = {};
    parameters.field_mask = UCP_PARAM_FIELD_FEATURES;
    parameters.features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_RMA;
    context_ = make<decltype(context_)>("ucp_init", ucp_init, &parameters, nullptr);
    const ucp_worker_params_t defaults = {};
    worker_ = make<decltype(worker_)>("ucp_worker_create", ucp_worker_create, context_.get(), &defaults);

    ucp_mem_map_params_t mapping = {};
    mapping.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    mapping.address = buffer_.data();
    mapping.length = size;
    check(ucp_mem_map(context_.get(), &mapping, &memory_), "ucp_mem_map");
  }
  UcpNode(const UcpNode&) = delete;
  UcpNode& operator=(const UcpNode&) = delete;
  ~UcpNode() {
    key_.reset();
    worker_.reset();
    ucp_mem_unmap(context_.get(), memory_);
  }

  void connect(const UcpNode& peer) {
    ucp_address_t* address = nullptr;
    size_t length = 0;
    check(ucp_worker_get_address(peer.worker(), &address, &length), "ucp_worker_get_address");
    ucp_ep_params_t parameters = {};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    parameters.address = address;
    const ucs_status_t status = ucp_ep_create(worker(), &parameters, &endpoint_);
    ucp_worker_release_address(peer.worker(), address);
    check(status, "ucp_ep_create");

    void* packed = nullptr;
    check(ucp_rkey_pack(peer.context_.get(), peer.memory_, &packed, &length), "ucp_rkey_pack");
    const Owned<void*, ucp_rkey_buffer_release> owner(packed);
    key_ = make<decltype(key_)>("ucp_ep_rkey_unpack", ucp_ep_rkey_unpack, endpoint_, packed);
  }

  void drain() const {
    while (ucp_worker_progress(worker()) != 0) {
    }
  }

  ucp_worker_h worker() const { return worker_.get(); }
  ucp_ep_h endpoint() const { return endpoint_; }
  ucp_rkey_h key() const { return key_.get(); }
  std::vector<char>& buffer() { return buffer_; }

 private:
  std::vector<char> buffer_;
  Owned<ucp_context_h, ucp_cleanup> context_;
  Owned<ucp_worker_h, ucp_worker_destroy> worker_;
  ucp_mem_h memory_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;  // the worker's
  Owned<ucp_rkey_h, ucp_rkey_destroy> key_;
};

class UcpTraffic {
 public:
  UcpTraffic(Meter& meter, const Case& measured)
      : meter_(meter), case_(measured), sender_(measured.size, 's'), receiver_(measured.size, 'r') {
    sender_.connect(receiver_);
    receiver_.connect(sender_);
    requests_.reserve(2 * measured.burst + 1);
  }

  void measure() {
    char* local = sender_.buffer().data();
    char* remote = receiver_.buffer().data();
    const auto address = reinterpret_cast<uintptr_t>(remote);
    ucp_ep_h endpoint = sender_.endpoint();
    const size_t size = case_.size;
    if (case_.operation == "ucp_tag") {
      two_sided([&] { return ucp_tag_send_nbx(endpoint, local, size, kTag, &plain_); },
                [&] {
                  keep(Side::kReceive,
                       ucp_tag_recv_nbx(receiver_.worker(), remote, size, kTag, ~0UL, &plain_));
                });
    } else if (case_.operation == "ucp_am") {
      set_am_handler();
      two_sided([&] { return ucp_am_send_nbx(endpoint, kUcpAmId, nullptr, 0, local, size, &plain_); },
                [&] { ++awaited_messages_; });
    } else if (case_.operation == "ucp_put") {
      one_sided([&] { return ucp_put_nbx(endpoint, local, size, address, sender_.key(), &plain_); });
    } else if (case_.operation == "ucp_get") {
      one_sided([&] { return ucp_get_nbx(endpoint, local, size, address, sender_.key(), &plain_); });
    } else {
      throw std::invalid_argument("no such operation");
    }
    keep(Side::kSend, ucp_worker_flush_nbx(sender_.worker(), &plain_));
    keep(Side::kReceive, ucp_worker_flush_nbx(receiver_.worker(), &plain_));
    finish();
    if (case_.operation != "ucp_am" && sender_.buffer() != receiver_.buffer()) {
      throw std::runtime_error("the data did not arrive");
    }
  }

 private:
  struct Request {
    Side side;
    ucs_status_ptr_t handle;
  };

  void two_sided(const auto& send, const auto& expect) {
    meter_.measure(case_, {.sides = {Side::kSend, Side::kReceive}}, [&] {
      burst(Side::kReceive, expect);
      burst(Side::kSend, [&] { keep(Side::kSend, send()); });
      return finish();
    });
  }

  // Each burst ends with a flush, since only that completes a put.
  void one_sided(const auto& post) {
    Plan plan;
    if (meter_.transport().starts_with("ud")) {
      plan.sides.push_back(Side::kReceive);  // UCP makes puts and gets from messages
    }
    meter_.measure(case_, plan, [&] {
      burst(Side::kSend, [&] { keep(Side::kSend, post()); });
      meter_.window(Side::kSend, [&] { keep(Side::kSend, ucp_ep_flush_nbx(sender_.endpoint(), &plain_)); });
      return finish();
    });
  }

  void burst(Side side, const auto& post) {
    meter_.window(side, [&] {
      for (size_t i = 0; i < case_.burst; ++i) {
        post();
      }
    });
  }

  void keep(Side side, ucs_status_ptr_t request) {
    if (request != nullptr) {
      requests_.push_back({side, request});
    }
  }

  size_t finish() {
    const auto complete = [](const Request& request) {
      const ucs_status_t status = UCS_PTR_IS_ERR(request.handle) ? UCS_PTR_STATUS(request.handle)
                                                                 : ucp_request_check_status(request.handle);
      check(status, "a request");
      return status == UCS_OK;
    };
    bool moved = true;
    repeat_until([&] { return !moved && awaited_messages_ == 0 && std::ranges::all_of(requests_, complete); },
                 [&] {
                   simulator::run();
                   meter_.window(Side::kReceive, [&] { receiver_.drain(); });
                   simulator::run();
                   meter_.window(Side::kSend, [&] { sender_.drain(); });
                   moved = simulator::run();
                 });
    for (const Side side : {Side::kSend, Side::kReceive}) {
      meter_.window(side, [&] {
        for (const Request& request : requests_) {
          if (request.side == side) {
            ucp_request_free(request.handle);
          }
        }
      });
    }
    requests_.clear();
    return case_.burst;
  }

  void set_am_handler() {
    ucp_am_handler_param_t handler = {};
    handler.field_mask =
        UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = kUcpAmId;
    handler.arg = this;
    handler.cb = [](void* argument, const void*, size_t, void* data, size_t length,
                    const ucp_am_recv_param_t* message) {
      auto& self = *static_cast<UcpTraffic*>(argument);
      --self.awaited_messages_;
      if ((message->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {
        return UCS_OK;
      }
      self.keep(Side::kReceive, ucp_am_recv_data_nbx(self.receiver_.worker(), data,
                                                     self.receiver_.buffer().data(), length, &self.plain_));
      return UCS_INPROGRESS;
    };
    check(ucp_worker_set_am_recv_handler(receiver_.worker(), &handler), "ucp_worker_set_am_recv_handler");
  }

  Meter& meter_;
  const Case& case_;
  UcpNode sender_;
  UcpNode receiver_;
  const ucp_request_param_t plain_ = {};
  std::vector<Request> requests_;
  size_t awaited_messages_ = 0;
};

}  // namespace

void measure_ucp_operation(Meter& meter, const Case& measured) { UcpTraffic(meter, measured).measure(); }

}  // namespace belfry::bench
