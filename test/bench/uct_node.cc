#include "bench/uct_node.h"

#include <array>
#include <cstring>
#include <span>

namespace belfry::bench {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kLongestAddress = 256;

std::vector<uct_md_resource_desc_t> domains_of(uct_component_h component) {
  uct_component_attr_t attributes = {};
  attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
  check(uct_component_query(component, &attributes), "uct_component_query");
  std::vector<uct_md_resource_desc_t> domains(attributes.md_resource_count);
  attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
  attributes.md_resources = domains.data();
  check(uct_component_query(component, &attributes), "uct_component_query");
  return domains;
}

std::string name_of(uct_component_h component) {
  uct_component_attr_t attributes = {};
  attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
  check(uct_component_query(component, &attributes), "uct_component_query");
  return attributes.name;
}

template <typename Address>
Address* as(const void* bytes) {
  return static_cast<Address*>(const_cast<void*>(bytes));
}

}  // namespace

Domain::Domain(std::string transport) : transport_(std::move(transport)) {
  uct_component_h* components = nullptr;
  unsigned count = 0;
  check(uct_query_components(&components, &count), "uct_query_components");
  const Owned<uct_component_h*, uct_release_component_list> list(components);
  for (uct_component_h component : std::span(components, count)) {
    if (name_of(component) != (transport_.ends_with("_belfry") ? "belfry" : "ib")) {
      continue;
    }
    component_ = component;
    const auto config = make<Owned<uct_md_config_t*, uct_config_release>>(
        "uct_md_config_read", uct_md_config_read, component, nullptr, nullptr);
    for (const auto& domain : domains_of(component)) {
      md_ = make<decltype(md_)>("uct_md_open", uct_md_open, component, domain.md_name, config.get());
      if (offers_transport()) {
        return;
      }
    }
  }
  throw std::runtime_error("UCX does not list " + transport_);
}

bool Domain::offers_transport() {
  uct_tl_resource_desc_t* resources = nullptr;
  unsigned count = 0;
  check(uct_md_query_tl_resources(md_.get(), &resources, &count), "uct_md_query_tl_resources");
  const Owned<uct_tl_resource_desc_t*, uct_release_tl_resource_list> list(resources);
  for (const auto& resource : std::span(resources, count)) {
    if (resource.tl_name == transport_) {
      device_ = resource.dev_name;
      return true;
    }
  }
  return false;
}

Buffer::Buffer(Domain& domain, size_t size, char fill) : domain_(domain) {
  // Stock UCX aims atomics up to a page past the address that it is given when it has no DEVX.
  size = (size / kPage + 2) * kPage;
  data_.reset(static_cast<char*>(std::aligned_alloc(kPage, size)));
  std::memset(data(), fill, size);
  check(uct_md_mem_reg(domain.md_.get(), data(), size, UCT_MD_MEM_ACCESS_ALL, &handle_), "uct_md_mem_reg");
  std::array<char, kLongestAddress> packed = {};
  check(uct_md_mkey_pack(domain.md_.get(), handle_, packed.data()), "uct_md_mkey_pack");
  check(uct_rkey_unpack(domain.component_, packed.data(), &key_), "uct_rkey_unpack");
}

Buffer::~Buffer() {
  uct_rkey_release(domain_.component_, &key_);
  uct_md_mem_dereg(domain_.md_.get(), handle_);
}

Node::Node(Domain& domain)
    : async_(
          make<decltype(async_)>("async context", ucs_async_context_create, UCS_ASYNC_MODE_THREAD_SPINLOCK)),
      worker_(make<decltype(worker_)>("worker", uct_worker_create, async_.get(), UCS_THREAD_MODE_SINGLE)) {
  uct_iface_params_t parameters = {};
  parameters.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                          UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
  parameters.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
  parameters.mode.device.tl_name = domain.transport_.c_str();
  parameters.mode.device.dev_name = domain.device_.c_str();
  parameters.err_handler_arg = this;
  parameters.err_handler = [](void* node, uct_ep_h, ucs_status_t) {
    ++static_cast<Node*>(node)->failures_;
    return UCS_OK;
  };
  const auto config = make<Owned<uct_iface_config_t*, uct_config_release>>(
      "interface settings", uct_md_iface_config_read, domain.md_.get(), domain.transport_.c_str(), nullptr,
      nullptr);
  iface_ = make<decltype(iface_)>("uct_iface_open", uct_iface_open, domain.md_.get(), worker(), &parameters,
                                  config.get());
  check(uct_iface_query(iface(), &attributes_), "uct_iface_query");

  device_address_.resize(attributes_.device_addr_len);
  iface_address_.resize(attributes_.iface_addr_len);
  check(uct_iface_get_device_address(iface(), as<uct_device_addr_t>(device_address_.data())),
        "device address");
  if (connects_to_interface()) {
    check(uct_iface_get_address(iface(), as<uct_iface_addr_t>(iface_address_.data())), "interface address");
  }

  const auto handler = [](void* argument, void*, size_t, unsigned) {
    auto& node = *static_cast<Node*>(argument);
    ++node.received_;
    if (node.on_message_) {
      node.on_message_();
    }
    return UCS_OK;
  };
  check(uct_iface_set_am_handler(iface(), kAmId, handler, this, 0), "uct_iface_set_am_handler");
  uct_iface_progress_enable(iface(), UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

void Node::reserve(size_t endpoints) {
  const size_t present = endpoints_.size();
  endpoints_.resize(present + endpoints);
  endpoints_.resize(present);
}

void Node::connect(Node& one, Node& other) {
  one.add_endpoint(other);
  other.add_endpoint(one);
  if (!one.connects_to_interface()) {
    one.join_last_endpoint(other);
    other.join_last_endpoint(one);
  }
}

void Node::add_endpoint(const Node& peer) {
  uct_ep_params_t parameters = {};
  parameters.field_mask = UCT_EP_PARAM_FIELD_IFACE;
  parameters.iface = iface();
  if (connects_to_interface()) {
    parameters.field_mask |= UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR;
    parameters.dev_addr = as<uct_device_addr_t>(peer.device_address_.data());
    parameters.iface_addr = as<uct_iface_addr_t>(peer.iface_address_.data());
  }
  endpoints_.push_back(make<Endpoint>("uct_ep_create", uct_ep_create, &parameters));
}

void Node::join_last_endpoint(const Node& peer) {
  std::array<char, kLongestAddress> address = {};
  check(uct_ep_get_address(peer.endpoints_.back().get(), as<uct_ep_addr_t>(address.data())),
        "endpoint address");
  check(uct_ep_connect_to_ep(endpoints_.back().get(), as<uct_device_addr_t>(peer.device_address_.data()),
                             as<uct_ep_addr_t>(address.data())),
        "uct_ep_connect_to_ep");
}

}  // namespace belfry::bench
