// The part of UCX's private ABI that a component needs. No package installs its headers, and every minor
// release changes it. contrib/check-abi compares these layouts with a UCX build's debug information.
#pragma once

#include <pthread.h>
#include <ucs/config/parser.h>
#include <ucs/datastruct/list.h>
#include <ucs/type/class.h>
#include <uct/api/uct.h>

#include <array>
#include <cstddef>
#include <cstdint>

#define BELFRY_UCX_SINCE(minor) (UCT_VERNO_MINOR >= (minor))

namespace belfry::ucx::abi {

// Parameters and results of the "v2" calls. Fields at the end that Belfry does not touch are left out.

struct RegisterParams {
  static constexpr uint64_t kFlags = 1 << 0;
  uint64_t field_mask;
  uint64_t flags;
};

struct DeregisterParams {
  static constexpr uint64_t kMemh = 1 << 0, kFlags = 1 << 1, kCompletion = 1 << 2;
  static constexpr unsigned kInvalidate = 1 << 0;
  uint64_t field_mask;
  unsigned flags;
  uct_mem_h memh;
  uct_completion_t* comp;
};

struct PackParams {
  static constexpr uint64_t kFlags = 1 << 0;
  static constexpr unsigned kExport = BELFRY_UCX_SINCE(15) ? 1 << 2 : 1 << 1;
  uint64_t field_mask;
  unsigned flags;
};

// UCT_MD_FLAG_INVALIDATE_RMA and UCT_MD_FLAG_INVALIDATE_AMO
inline constexpr uint64_t kInvalidateByKind = BELFRY_UCX_SINCE(15) ? 1 << 11 | 1 << 12 : 0;

#if BELFRY_UCX_SINCE(14)
struct MdAttributes {
  uint64_t field_mask;
  uint64_t max_alloc;
  size_t max_reg;
  uint64_t flags;
  uint64_t reg_mem_types;
#if BELFRY_UCX_SINCE(15)
  uint64_t reg_nonblock_mem_types;
#endif
  uint64_t cache_mem_types;
#if BELFRY_UCX_SINCE(18)
  uint64_t gva_mem_types;
#endif
  uint64_t detect_mem_types;
  uint64_t alloc_mem_types;
  uint64_t access_mem_types;
  uint64_t dmabuf_mem_types;
  ucs_linear_func_t reg_cost;
  std::array<char, UCT_COMPONENT_NAME_MAX> component_name;
  size_t rkey_packed_size;
  ucs_cpu_set_t local_cpus;
  size_t exported_mkey_packed_size;
  std::array<char, 256> global_id;
#if BELFRY_UCX_SINCE(16)
  size_t reg_alignment;
#endif
};
#else
using MdAttributes = uct_md_attr_t;
#endif

enum class Operation : unsigned {
  kAmShort,
  kAmBcopy,
  kAmZcopy,
  kPutShort,
  kPutBcopy,
  kPutZcopy,
  kGetShort,
  kGetBcopy,
  kGetZcopy,
};

struct PerfAttributes {
  static constexpr uint64_t kOperation = 1 << 0, kSendPre = 1 << 5, kSendPost = 1 << 6, kReceive = 1 << 7;
  static constexpr uint64_t kBandwidth = 1 << 8;
  static constexpr uint64_t kLatency = BELFRY_UCX_SINCE(19) ? 1 << 10 : 1 << 9;
  static constexpr uint64_t kPathBandwidth = 1 << 9, kMaxInflight = kLatency << 1, kFlags = kLatency << 2;
  uint64_t field_mask;
  Operation operation;
  ucs_memory_type_t local_memory_type;
  ucs_memory_type_t remote_memory_type;
  ucs_sys_device_t local_sys_device;
  ucs_sys_device_t remote_sys_device;
  double send_pre_overhead;
  double send_post_overhead;
  double recv_overhead;
  uct_ppn_bandwidth_t bandwidth;
#if BELFRY_UCX_SINCE(19)
  uct_ppn_bandwidth_t path_bandwidth;
#endif
  ucs_linear_func_t latency;
  size_t max_inflight_eps;
#if BELFRY_UCX_SINCE(17)
  uint64_t flags;
#endif
};

struct ReachableParams {
  static constexpr uint64_t kDevice = 1 << 0, kInterface = 1 << 1, kInfo = 1 << 2 | 1 << 3, kScope = 1 << 4;
  static constexpr unsigned kSameDevice = 0;
  uint64_t field_mask;
  const uct_device_addr_t* device_addr;
  const uct_iface_addr_t* iface_addr;
  char* info_string;
  size_t info_string_length;
#if BELFRY_UCX_SINCE(15)
  unsigned scope;
#endif
};

struct ConnectedParams {
  static constexpr uint64_t kDevice = 1 << 0, kInterface = 1 << 1, kEndpoint = 1 << 2;
  uint64_t field_mask;
  const uct_device_addr_t* device_addr;
  const uct_iface_addr_t* iface_addr;
  const uct_ep_addr_t* ep_addr;
};

// The operation tables. An entry that Belfry refuses has the type Refusal, whatever its arguments are.

using Refusal = ucs_status_t (*)();
inline ucs_status_t unsupported() { return UCS_ERR_UNSUPPORTED; }

struct MdOps {
  void (*close)(uct_md_h);
  ucs_status_t (*query)(uct_md_h, MdAttributes*);
  Refusal mem_alloc;
  Refusal mem_free;
  ucs_status_t (*mem_advise)(uct_md_h, uct_mem_h, void*, size_t, unsigned);
#if BELFRY_UCX_SINCE(14)
  ucs_status_t (*mem_reg)(uct_md_h, void*, size_t, const RegisterParams*, uct_mem_h*);
#else
  ucs_status_t (*mem_reg)(uct_md_h, void*, size_t, unsigned, uct_mem_h*);
#endif
  ucs_status_t (*mem_dereg)(uct_md_h, const DeregisterParams*);
  Refusal mem_query;
#if BELFRY_UCX_SINCE(16)
  ucs_status_t (*mkey_pack)(uct_md_h, uct_mem_h, void*, size_t, const PackParams*, void*);
#else
  ucs_status_t (*mkey_pack)(uct_md_h, uct_mem_h, const PackParams*, void*);
#endif
#if BELFRY_UCX_SINCE(14)
  Refusal mem_attach;
#endif
#if !BELFRY_UCX_SINCE(16)
  int (*is_sockaddr_accessible)();
#endif
  Refusal detect_memory_type;
#if BELFRY_UCX_SINCE(22)
  Refusal mem_elem_pack;
#endif
};

struct Md {
  const MdOps* ops;
  uct_component_h component;
};

struct Component {
  std::array<char, UCT_COMPONENT_NAME_MAX> name;
  ucs_status_t (*query_md_resources)(uct_component_h, uct_md_resource_desc_t**, unsigned*);
  ucs_status_t (*md_open)(uct_component_h, const char*, const uct_md_config_t*, uct_md_h*);
  Refusal cm_open;
#if BELFRY_UCX_SINCE(19)
  ucs_status_t (*rkey_unpack)(uct_component_h, const void*, const void*, uct_rkey_t*, void**);
#else
  ucs_status_t (*rkey_unpack)(uct_component_h, const void*, uct_rkey_t*, void**);
#endif
  Refusal rkey_ptr;
  ucs_status_t (*rkey_release)(uct_component_h, uct_rkey_t, void*);
#if BELFRY_UCX_SINCE(16)
  ucs_status_t (*rkey_compare)(uct_component_h, uct_rkey_t, uct_rkey_t, const uint64_t*, int*);
#endif
  ucs_config_global_list_entry_t md_config;
  ucs_config_global_list_entry_t cm_config;
  ucs_list_link_t tl_list;
  ucs_list_link_t list;
  uint64_t flags;
  void (*md_vfs_init)(uct_md_h);
};

struct DeviceResource {
  std::array<char, UCT_DEVICE_NAME_MAX> name;
  uct_device_type_t type;
  ucs_sys_device_t sys_device;
};

struct Transport {
  std::array<char, UCT_TL_NAME_MAX> name;
  ucs_status_t (*query_devices)(uct_md_h, DeviceResource**, unsigned*);
  ucs_status_t (*iface_open)(uct_md_h, uct_worker_h, const uct_iface_params_t*, const uct_iface_config_t*,
                             uct_iface_h*);
  ucs_config_global_list_entry_t config;
  ucs_list_link_t list;
};

// Its mask bits, from 0 up, select the first four fields after field_mask.
struct InterfaceAttributes {
  uint64_t field_mask;
#if BELFRY_UCX_SINCE(22)
  size_t max_put_sgl_zcopy_count;
  uint64_t cap;
  size_t tx_token_length;
  size_t rx_token_length;
#else
  size_t device_mem_element_size;
#endif
};

struct InternalOps {
#if BELFRY_UCX_SINCE(20)
  ucs_status_t (*iface_query_v2)(uct_iface_h, InterfaceAttributes*);
#endif
  ucs_status_t (*iface_estimate_perf)(uct_iface_h, PerfAttributes*);
  void (*iface_vfs_refresh)(uct_iface_h);
#if BELFRY_UCX_SINCE(20) && !BELFRY_UCX_SINCE(22)
  Refusal iface_mem_element_pack;
#endif
  Refusal ep_query;
  ucs_status_t (*ep_invalidate)(uct_ep_h);  // a second argument carries nothing yet
#if BELFRY_UCX_SINCE(14)
  ucs_status_t (*ep_connect_to_ep_v2)(uct_ep_h, const uct_device_addr_t*, const uct_ep_addr_t*, const void*);
#endif
#if BELFRY_UCX_SINCE(15)
  int (*iface_is_reachable_v2)(uct_iface_h, const ReachableParams*);
#endif
#if BELFRY_UCX_SINCE(16)
  int (*ep_is_connected)(uct_ep_h, const ConnectedParams*);
#endif
#if BELFRY_UCX_SINCE(20)
  Refusal ep_get_device_ep;
#endif
#if BELFRY_UCX_SINCE(22)
  Refusal ep_put_sgl_zcopy;
#endif
};

struct AmHandler {
  uct_am_callback_t cb;
  void* arg;
  uint32_t flags;
};

struct RecursiveSpinlock {
  pthread_spinlock_t super;
  int count;
  pthread_t owner;
};

struct Worker {
  uct_worker_t super;
  ucs_async_context_t* async;
  ucs_thread_mode_t thread_mode;
};

struct BaseInterface {
  uct_iface_t super;
  const InternalOps* internal_ops;
  uct_md_h md;
  Worker* worker;
  std::array<AmHandler, UCT_AM_ID_MAX> am;
  uct_am_tracer_t am_tracer;
  void* am_tracer_arg;
  uct_error_handler_t err_handler;
  void* err_handler_arg;
  std::array<std::byte, 192> opaque_tail;  // its size depends on UCX's build options
};

struct InterfaceConfig {
  struct {
    uct_alloc_method_t* methods;
    unsigned count;
  } alloc_methods;
  int failure;
  size_t max_num_eps;
};

extern "C" {
extern ucs_class_t uct_base_iface_t_class;
extern ucs_config_field_t uct_iface_config_table[];
extern const char* uct_alloc_method_names[];

// Only a UCX with statistics reads the last two arguments.
ucs_status_t uct_base_iface_t_init(BaseInterface* self, ucs_class_t* own_class, int* init_count,
                                   const uct_iface_ops_t* ops, const InternalOps* internal_ops, uct_md_h md,
                                   uct_worker_h worker, const uct_iface_params_t* params,
                                   const InterfaceConfig* config, void* stats_parent, const char* name);
void uct_base_iface_progress_enable(uct_iface_h iface, unsigned flags);
void uct_base_iface_progress_disable(uct_iface_h iface, unsigned flags);
void uct_component_register(Component* component);
void uct_tl_register(Component* component, Transport* transport);

ucs_status_t ucs_async_context_init(void* context, ucs_async_mode_t mode);
void ucs_async_context_cleanup(void* context);
[[noreturn]] void ucs_fatal_error_message(const char* file, unsigned line, const char* function,
                                          char* message);
}

}  // namespace belfry::ucx::abi
