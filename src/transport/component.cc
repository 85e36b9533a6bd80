// The module's entry: opening it registers the component.
#include "transport/dc/interface.h"
#include "transport/memory/remote_key.h"
#include "transport/rc/interface.h"
#include "transport/ud/interface.h"
#include "verbs/dc_probe.h"

namespace belfry::transport {
namespace {

std::vector<std::string> all_ports(ucx::MemoryDomain& domain) {
  return static_cast<Domain&>(domain).usable_ports();
}

std::vector<std::string> dc_ports(ucx::MemoryDomain& base) {
  const auto& domain = static_cast<Domain&>(base);
  std::vector<std::string> names = domain.usable_ports();
  std::erase_if(names, [&](const std::string& name) {
    const bool is_refused = !verbs::takes_dc(domain.device(), domain.port_number(name));
    if (is_refused) {
      ucx::log(UCS_LOG_LEVEL_DEBUG, "no dc_belfry on " + name + ": the adapter takes no DC target");
    }
    return is_refused;
  });
  return names;
}

std::unique_ptr<ucx::MemoryDomain> open_domain(const char* name, const void* config) {
  return std::make_unique<Domain>(name, *static_cast<const DomainConfig*>(config));
}

ucx::ComponentDescription describe() {
  return {.name = "belfry",
          .config = domain_config_table(),
          .list_domains = verbs::list_devices,
          .open_domain = open_domain,
          .packed_key_size = kPackedKeySize,
          .unpack_key = unpack_remote_key,
          .transports = {{{"rc_belfry", rc_config_table(), all_ports, Interface::open<rc::RcInterface>},
                          {"dc_belfry", dc_config_table(), dc_ports, Interface::open<dc::DcInterface>},
                          {"ud_belfry", ud_config_table(), all_ports, Interface::open<ud::UdInterface>}}}};
}

[[gnu::constructor]] void on_load() { ucx::register_component(describe); }

}  // namespace
}  // namespace belfry::transport
