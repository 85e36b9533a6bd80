#include "ucx/component.h"

#include <ucs/debug/memtrack.h>
#include <ucs/sys/topo/base/topo.h>

#include <cstdio>
#include <cstring>
#include <system_error>
#include <utility>

#include "ucx/boundary.h"
#include "ucx/version_guard.h"

extern "C" void* ucs_calloc(size_t count, size_t size, const char* name);

namespace belfry::ucx {
namespace {

ComponentDescription description;
abi::Component component;
std::array<abi::Transport, std::tuple_size_v<decltype(description.transports)>> transports;

using abi::unsupported;

template <size_t kSize>
void copy_name(std::array<char, kSize>& to, const char* name) {
  std::snprintf(to.data(), kSize, "%s", name);
}

// UCX frees these lists.
template <typename T>
T* allocate_list(size_t count) {
  void* list = ucs_calloc(count + 1, sizeof(T), "belfry resources");
  if (list == nullptr) {
    throw std::bad_alloc();
  }
  return static_cast<T*>(list);
}

ucs_config_global_list_entry_t config_entry(const char* name, const ConfigTable& table) {
  ucs_config_global_list_entry_t entry{};
  entry.name = name;
  entry.prefix = table.prefix;
  entry.table = table.fields;
  entry.size = table.size;
  return entry;
}

ucs_status_t query_domain(uct_md_h md, abi::MdAttributes* attributes) {
  constexpr uint64_t kHost = UCS_BIT(UCS_MEMORY_TYPE_HOST);
#if BELFRY_UCX_SINCE(14)
  abi::MdAttributes& capabilities = *attributes;  // UCX has cleared it
  attributes->cache_mem_types = kHost;
#else
  *attributes = {};
  auto& capabilities = attributes->cap;
#endif
#if BELFRY_UCX_SINCE(16)
  attributes->reg_alignment = 1;
#endif
  capabilities.max_reg = SIZE_MAX;
  capabilities.max_alloc = SIZE_MAX;  // callers read it as the largest buffer, even without an allocator
  capabilities.flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY | UCT_MD_FLAG_ADVISE |
                       UCT_MD_FLAG_INVALIDATE | abi::kInvalidateByKind;
  capabilities.reg_mem_types = kHost;
  capabilities.access_mem_types = kHost;
  attributes->reg_cost = MemoryDomain::of(md).registration_cost();
  attributes->rkey_packed_size = description.packed_key_size;
  std::memset(&attributes->local_cpus, 0xff, sizeof(attributes->local_cpus));
  return UCS_OK;
}

ucs_status_t register_memory(uct_md_h md, void* address, size_t length, unsigned flags, uct_mem_h* memory) {
  MemoryDomain& domain = MemoryDomain::of(md);
  const bool hides_errors = (flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) != 0;
  const auto absorb = [&](bool is_quiet) {
    return absorb_exception(domain.name(), is_quiet ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR);
  };
  try {
    *memory = domain.register_memory(address, length, flags);
    return UCS_OK;
  } catch (const std::system_error& error) {
    // The locked-memory limit refuses one buffer after another, and needs saying only once.
    return absorb(hides_errors ||
                  (error.code().value() == ENOMEM && domain.has_told_of_limit.test_and_set()));
  } catch (const std::exception&) {
    return absorb(hides_errors);
  }
}

ucs_status_t deregister(uct_md_h md, const abi::DeregisterParams* params) {
  using Params = abi::DeregisterParams;
  const auto has = [&](uint64_t field) { return (params->field_mask & field) != 0; };
  const bool invalidate = has(Params::kFlags) && (params->flags & Params::kInvalidate) != 0;
  if (!has(Params::kMemh) || params->memh == nullptr ||
      (invalidate && (!has(Params::kCompletion) || params->comp == nullptr))) {
    return UCS_ERR_INVALID_PARAM;
  }
  MemoryDomain& domain = MemoryDomain::of(md);
  return guarded(domain.name(),
                 [&] { domain.deregister(params->memh, invalidate ? params->comp : nullptr); });
}

ucs_status_t pack_key(uct_md_h md, uct_mem_h memory, const abi::PackParams* params, void* buffer) {
  if ((params->field_mask & abi::PackParams::kFlags) != 0 &&
      (params->flags & abi::PackParams::kExport) != 0) {
    return UCS_ERR_UNSUPPORTED;
  }
  MemoryDomain::of(md).pack_key(memory, buffer);
  return UCS_OK;
}

constexpr abi::MdOps kDomainOps{
    .close = [](uct_md_h md) { delete &MemoryDomain::of(md); },
    .query = query_domain,
    .mem_alloc = unsupported,
    .mem_free = unsupported,
    // Registered pages are resident already, which is all that any advice asks.
    .mem_advise = [](uct_md_h, uct_mem_h, void*, size_t, unsigned) { return UCS_OK; },
#if BELFRY_UCX_SINCE(14)
    .mem_reg =
        [](uct_md_h md, void* address, size_t length, const abi::RegisterParams* params, uct_mem_h* memory) {
          const bool has_flags = (params->field_mask & abi::RegisterParams::kFlags) != 0;
          return register_memory(md, address, length, has_flags ? params->flags : 0, memory);
        },
#else
    .mem_reg = register_memory,
#endif
    .mem_dereg = deregister,
    .mem_query = unsupported,
#if BELFRY_UCX_SINCE(16)
    .mkey_pack = [](uct_md_h md, uct_mem_h memory, void*, size_t, const abi::PackParams* params,
                    void* buffer) { return pack_key(md, memory, params, buffer); },
#else
    .mkey_pack = pack_key,
#endif
#if BELFRY_UCX_SINCE(14)
    .mem_attach = unsupported,
#endif
#if !BELFRY_UCX_SINCE(16)
    .is_sockaddr_accessible = [] { return 0; },
#endif
    .detect_memory_type = unsupported,
#if BELFRY_UCX_SINCE(22)
    .mem_elem_pack = unsupported,
#endif
};

ucs_status_t list_domains(uct_component_h /*component*/, uct_md_resource_desc_t** list, unsigned* count) {
  return guarded(description.name, [&] {
    const std::vector<std::string> names = description.list_domains();
    *list = allocate_list<uct_md_resource_desc_t>(names.size());
    *count = 0;
    for (const std::string& name : names) {
      if (name.size() < UCT_MD_NAME_MAX) {
        name.copy((*list)[(*count)++].md_name, name.size());
      }
    }
  });
}

ucs_status_t open_domain(uct_component_h /*component*/, const char* name, const uct_md_config_t* config,
                         uct_md_h* md) {
  return guarded(name, [&] { *md = description.open_domain(name, config).release()->handle(); });
}

ucs_status_t unpack_key(uct_component_h /*component*/, const void* buffer,
#if BELFRY_UCX_SINCE(19)
                        const void* /*params*/,
#endif
                        uct_rkey_t* key, void** handle) {
  *handle = nullptr;
  return description.unpack_key(buffer, key);
}

[[maybe_unused]] ucs_status_t compare_keys(uct_component_h /*component*/, uct_rkey_t a, uct_rkey_t b,
                                           const uint64_t* field_mask, int* result) {
  if (*field_mask != 0 || result == nullptr) {
    return UCS_ERR_INVALID_PARAM;
  }
  *result = static_cast<int>(a > b) - static_cast<int>(a < b);
  return UCS_OK;
}

template <size_t kIndex>
ucs_status_t list_devices(uct_md_h md, abi::DeviceResource** list, unsigned* count) {
  MemoryDomain& domain = MemoryDomain::of(md);
  return guarded(domain.name(), [&] {
    const std::vector<std::string> names = description.transports[kIndex].list_devices(domain);
    ucs_sys_device_t place = UCS_SYS_DEVICE_ID_UNKNOWN;
    ucs_topo_find_device_by_bdf_name(domain.pci_address().c_str(), &place);
    *list = allocate_list<abi::DeviceResource>(names.size());
    *count = names.size();
    for (size_t i = 0; i < names.size(); ++i) {
      (*list)[i] = {.name = {}, .type = UCT_DEVICE_TYPE_NET, .sys_device = place};
      copy_name((*list)[i].name, names[i].c_str());
    }
  });
}

template <size_t kIndex>
ucs_status_t open_interface(uct_md_h md, uct_worker_h worker, const uct_iface_params_t* params,
                            const uct_iface_config_t* config, uct_iface_h* iface) {
  const TransportDescription& transport = description.transports[kIndex];
  std::array<char, 128> subject{};
  std::snprintf(subject.data(), subject.size(), "%s on %s", transport.name, params->mode.device.dev_name);
  return guarded(subject.data(), [&] {
    const Opening opening{.transport = transport.name,
                          .md = md,
                          .worker = worker,
                          .params = *params,
                          .config = *reinterpret_cast<const abi::InterfaceConfig*>(config)};
    *iface = transport.open(opening).release()->handle();
  });
}

template <size_t kIndex>
void register_transport() {
  const TransportDescription& described = description.transports[kIndex];
  abi::Transport& transport = transports[kIndex];
  copy_name(transport.name, described.name);
  transport.query_devices = list_devices<kIndex>;
  transport.iface_open = open_interface<kIndex>;
  transport.config = config_entry(described.name, described.config);
  abi::uct_tl_register(&component, &transport);
}

}  // namespace

MemoryDomain::MemoryDomain()
    : abi::Md{.ops = &kDomainOps, .component = reinterpret_cast<uct_component_h>(&ucx::component)} {}

void register_component(ComponentDescription (*describe)()) noexcept {
  if (!is_our_version(reinterpret_cast<const void*>(&abi::uct_component_register))) {
    return;
  }
  description = describe();
  copy_name(component.name, description.name);
  component.query_md_resources = list_domains;
  component.md_open = open_domain;
  component.cm_open = unsupported;
  component.rkey_unpack = unpack_key;
  component.rkey_ptr = unsupported;
  component.rkey_release = [](uct_component_h, uct_rkey_t, void*) { return UCS_OK; };
#if BELFRY_UCX_SINCE(16)
  component.rkey_compare = compare_keys;
#endif
  component.md_config = config_entry(description.name, description.config);
  component.cm_config = config_entry("", {.prefix = "", .fields = nullptr, .size = 0});
  component.md_vfs_init = [](uct_md_h) {};
  ucs_list_head_init(&component.tl_list);
  abi::uct_component_register(&component);
  []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    (register_transport<kIndex>(), ...);
  }(std::make_index_sequence<transports.size()>());
}

}  // namespace belfry::ucx
