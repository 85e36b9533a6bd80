#include "transport/harness/domain.h"

#include <sys/mman.h>

#include <algorithm>

namespace belfry::test {
namespace {

uct_component_h component_of(const std::string& transport) {
  const std::string wanted = transport.ends_with("_belfry") ? "belfry" : "ib";
  uct_component_h* list = nullptr;
  unsigned count = 0;
  check(uct_query_components(&list, &count), "uct_query_components");
  const Owned<uct_component_h, uct_release_component_list> owner(list);
  for (uct_component_h component : std::span(list, count)) {
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
    check(uct_component_query(component, &attributes), "uct_component_query");
    if (wanted == attributes.name) {
      return component;
    }
  }
  throw std::runtime_error("UCX has no component " + wanted + ": run this under `belfry run`");
}

std::vector<uct_md_resource_desc_t> domains_of(uct_component_h component) {
  uct_component_attr_t attributes{};
  // In one call, since a failure could make the count of a second one differ.
  std::vector<uct_md_resource_desc_t> domains(256);
  attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
  attributes.md_resources = domains.data();
  check(uct_component_query(component, &attributes), "uct_component_query");
  domains.resize(attributes.md_resource_count);
  return domains;
}

Owned<uct_md, uct_md_close> open_domain(uct_component_h component, const char* name) {
  uct_md_config_t* config = nullptr;
  check(uct_md_config_read(component, nullptr, nullptr, &config), "uct_md_config_read");
  const Owned<uct_md_config_t, uct_config_release> owner(config);
  uct_md_h md = nullptr;
  check(uct_md_open(component, name, config, &md), "uct_md_open");
  return Owned<uct_md, uct_md_close>(md);
}

std::vector<std::string> devices_of(uct_md_h md, const std::string& transport) {
  uct_tl_resource_desc_t* list = nullptr;
  unsigned count = 0;
  check(uct_md_query_tl_resources(md, &list, &count), "uct_md_query_tl_resources");
  const Owned<uct_tl_resource_desc_t, uct_release_tl_resource_list> owner(list);
  std::vector<std::string> devices;
  for (const auto& resource : std::span(list, count)) {
    if (transport == resource.tl_name) {
      devices.emplace_back(resource.dev_name);
    }
  }
  return devices;
}

char* map_pages(void* address, size_t size, int flags) {
  void* pages = mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (pages == MAP_FAILED) {
    throw StatusError(UCS_ERR_NO_MEMORY, "mmap");
  }
  return static_cast<char*>(pages);
}

}  // namespace

Domain::Domain(const std::string& transport, const std::string& device)
    : component_(component_of(transport)) {
  for (const auto& domain : domains_of(component_)) {
    md_ = open_domain(component_, domain.md_name);
    for (const std::string& offered : devices_of(md_.get(), transport)) {
      if (device.empty() || device == offered) {
        device_ = offered;
        return;
      }
    }
  }
  throw StatusError(UCS_ERR_NO_DEVICE, "looking for " + transport + " " + device);
}

std::vector<std::string> Domain::devices(const std::string& transport) {
  uct_component_h component = component_of(transport);
  std::vector<std::string> all;
  for (const auto& domain : domains_of(component)) {
    const auto some = devices_of(open_domain(component, domain.md_name).get(), transport);
    all.insert(all.end(), some.begin(), some.end());
  }
  std::ranges::sort(all);
  return all;
}

uct_md_attr_t Domain::attributes() const {
  uct_md_attr_t attributes{};
  check(uct_md_query(get(), &attributes), "uct_md_query");
  return attributes;
}

Pages::Pages(size_t size) : bytes_(map_pages(nullptr, size, 0), size) {}

Pages::~Pages() { munmap(bytes_.data(), bytes_.size()); }

void Pages::replace() {
  munmap(bytes_.data(), bytes_.size());
  map_pages(bytes_.data(), bytes_.size(), MAP_FIXED_NOREPLACE);
}

Region::Region(const Domain& domain, std::span<char> bytes, unsigned flags) : domain_(domain), bytes_(bytes) {
  check(uct_md_mem_reg(domain.get(), bytes.data(), bytes.size(), flags, &handle_), "uct_md_mem_reg");
}

Region::~Region() {
  if (handle_ != nullptr) {
    uct_md_mem_dereg(domain_.get(), handle_);
  }
}

Grant Region::grant() const {
  std::string key(domain_.attributes().rkey_packed_size, '\0');
  check(uct_md_mkey_pack(domain_.get(), handle_, key.data()), "uct_md_mkey_pack");
  return {reinterpret_cast<uintptr_t>(bytes_.data()), key};
}

Target::Target(const Domain& domain, const Grant& grant)
    : component_(domain.component()), address_(grant.address) {
  check(uct_rkey_unpack(component_, grant.key.data(), &key_), "uct_rkey_unpack");
}

}  // namespace belfry::test
