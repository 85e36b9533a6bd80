#include "tool/probe/loopback.h"

#include <ucs/async/async_fwd.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

namespace belfry::tool {
namespace {

// Longer than the transports take to give up with default settings, so that their report comes first.
constexpr auto kPatience = std::chrono::seconds(45);

void require_offered(uct_md_h md, const std::string& transport, const std::string& port) {
  uct_tl_resource_desc_t* list = nullptr;
  unsigned count = 0;
  require(uct_md_query_tl_resources(md, &list, &count), "listing the transports");
  const bool offered = std::any_of(list, list + count, [&](const uct_tl_resource_desc_t& resource) {
    return resource.tl_name == transport && resource.dev_name == port;
  });
  uct_release_tl_resource_list(list);
  if (!offered) {
    throw NotOffered("not offered on this device");
  }
}

template <typename T>
T* as(std::vector<uint8_t>& bytes) {
  return reinterpret_cast<T*>(bytes.data());
}

}  // namespace

void require(ucs_status_t status, const std::string& what) {
  if (UCS_STATUS_IS_ERR(status)) {
    throw std::runtime_error(what + ": " + ucs_status_string(status));
  }
}

uct_component_h belfry_component() {
  uct_component_h* list = nullptr;
  unsigned count = 0;
  require(uct_query_components(&list, &count), "listing UCX's components");
  uct_component_h found = nullptr;
  for (uct_component_h component : std::span(list, count)) {
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
    if (uct_component_query(component, &attributes) == UCS_OK &&
        std::string_view(attributes.name) == "belfry") {
      found = component;
    }
  }
  uct_release_component_list(list);
  return found;
}

Loopback::Buffer::Buffer(uct_component_h owner, uct_md_h domain) : component(owner), md(domain) {
  const size_t page = sysconf(_SC_PAGESIZE);
  storage.reset(
      verbs::created(static_cast<uint8_t*>(std::aligned_alloc(page, kBufferSize + page)), "malloc"));
  bytes = {storage.get(), kBufferSize};
  uct_md_attr_t attributes{};
  require(uct_md_query(md, &attributes), "querying the memory domain");
  require(uct_md_mem_reg(md, bytes.data(), bytes.size(), UCT_MD_MEM_ACCESS_ALL, &handle),
          "registering memory");
  std::vector<uint8_t> packed(attributes.rkey_packed_size);
  require(uct_md_mkey_pack(md, handle, packed.data()), "packing a key");
  require(uct_rkey_unpack(component, packed.data(), &key), "unpacking a key");
}

Loopback::Buffer::~Buffer() {
  uct_rkey_release(component, &key);
  uct_md_mem_dereg(md, handle);
}

Loopback::Loopback(const std::string& transport, const std::string& port) {
  uct_component_h component = belfry_component();
  if (!component) {
    throw std::runtime_error("UCX has not loaded Belfry's module");
  }
  verbs::Owner<uct_md_config_t, uct_config_release> config;
  require(uct_md_config_read(component, nullptr, nullptr, std::out_ptr(config)), "reading the settings");
  const std::string device = port.substr(0, port.find(':'));
  require(uct_md_open(component, device.c_str(), config.get(), std::out_ptr(md_)), "opening the device");
  require_offered(md_.get(), transport, port);
  local_ = std::make_unique<Buffer>(component, md_.get());
  remote_ = std::make_unique<Buffer>(component, md_.get());

  require(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, std::out_ptr(async_)),
          "starting UCX's thread");
  require(uct_worker_create(async_.get(), UCS_THREAD_MODE_SINGLE, std::out_ptr(worker_)),
          "creating a worker");
  open_interface(receiver_, transport, port);
  open_interface(sender_, transport, port);
  require(uct_iface_query(sender_.iface.get(), &attributes_), "querying the interface");
  connect();
}

void Loopback::open_interface(Side& side, const std::string& transport, const std::string& port) {
  verbs::Owner<uct_iface_config_t, uct_config_release> config;
  require(uct_md_iface_config_read(md_.get(), transport.c_str(), nullptr, nullptr, std::out_ptr(config)),
          "reading the settings");
  // UD is tested with a dead peer, and by default waits half a minute for one.
  if (transport.starts_with("ud")) {
    require(uct_config_modify(config.get(), "UD_TIMEOUT", "1s"), "shortening the timeout");
  }
  uct_iface_params_t parameters{};
  parameters.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                          UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
  parameters.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
  parameters.mode.device = {transport.c_str(), port.c_str()};
  parameters.err_handler_arg = this;
  parameters.err_handler = [](void* self, uct_ep_h ep, ucs_status_t status) {
    // The receiver's end may hear of the sender's error too.
    if (auto& loopback = *static_cast<Loopback*>(self); ep == loopback.ep()) {
      loopback.errors_.push_back(status);
    }
    return UCS_OK;
  };
  require(uct_iface_open(md_.get(), worker_.get(), &parameters, config.get(), std::out_ptr(side.iface)),
          "opening an interface");
  const auto keep = [](void* self, void* data, size_t length, unsigned) {
    static_cast<Loopback*>(self)->messages_.emplace_back(static_cast<uint8_t*>(data),
                                                         static_cast<uint8_t*>(data) + length);
    return UCS_OK;
  };
  require(uct_iface_set_am_handler(side.iface.get(), kMessageId, keep, this, 0), "setting a handler");
  uct_iface_progress_enable(side.iface.get(), UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

void Loopback::connect() {
  const auto device_address = [&](const Side& side) {
    std::vector<uint8_t> address(attributes_.device_addr_len);
    require(uct_iface_get_device_address(side.iface.get(), as<uct_device_addr_t>(address)),
            "getting an address");
    return address;
  };
  const auto create_ep = [](Side& side, uct_ep_params_t parameters) {
    parameters.field_mask |= UCT_EP_PARAM_FIELD_IFACE;
    parameters.iface = side.iface.get();
    require(uct_ep_create(&parameters, std::out_ptr(side.ep)), "creating an endpoint");
  };

  if (attributes_.cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE) {
    std::vector<uint8_t> device = device_address(receiver_);
    std::vector<uint8_t> address(attributes_.iface_addr_len);
    require(uct_iface_get_address(receiver(), as<uct_iface_addr_t>(address)), "getting an address");
    uct_ep_params_t parameters{};
    parameters.field_mask = UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    parameters.dev_addr = as<uct_device_addr_t>(device);
    parameters.iface_addr = as<uct_iface_addr_t>(address);
    create_ep(sender_, parameters);
    return;
  }
  create_ep(sender_, {});
  create_ep(receiver_, {});
  for (auto [from, to] : {std::pair(&sender_, &receiver_), std::pair(&receiver_, &sender_)}) {
    std::vector<uint8_t> device = device_address(*to);
    std::vector<uint8_t> address(attributes_.ep_addr_len);
    require(uct_ep_get_address(to->ep.get(), as<uct_ep_addr_t>(address)), "getting an address");
    require(uct_ep_connect_to_ep(from->ep.get(), as<uct_device_addr_t>(device), as<uct_ep_addr_t>(address)),
            "connecting");
  }
}

void Loopback::progress_until(const std::function<bool()>& done, const char* what) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!done()) {
    if (!errors_.empty()) {
      require(errors_.front(), "the endpoint failed");
    }
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error(std::string("timed out waiting for ") + what);
    }
    uct_worker_progress(worker_.get());
  }
}

ucs_status_t Loopback::post(const std::function<ucs_status_t()>& operation) {
  ucs_status_t status = UCS_OK;
  progress_until([&] { return (status = operation()) != UCS_ERR_NO_RESOURCE; }, "room to send");
  return status;
}

ucs_status_t Loopback::complete(const std::function<ucs_status_t(uct_completion_t*)>& operation) {
  completion_ = {[](uct_completion_t*) {}, 1, UCS_OK};
  const ucs_status_t status = post([&] { return operation(&completion_); });
  if (status != UCS_INPROGRESS) {
    return status;
  }
  progress_until([&] { return completion_.count == 0; }, "a completion");
  return completion_.status;
}

void Loopback::close_receiver() {
  receiver_.ep.reset();
  receiver_.iface.reset();
}

}  // namespace belfry::tool
