// Owners of verbs objects.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "verbs/error.h"

namespace belfry::verbs {

template <auto kDestroy>
struct Destroy {
  template <typename T>
  void operator()(T* object) const {
    kDestroy(object);
  }
};

template <typename T, auto kDestroy>
using Owner = std::unique_ptr<T, Destroy<kDestroy>>;

// ibv_dealloc_td is a static function, which a type with linkage cannot name.
inline void destroy_thread_domain(ibv_td* domain) { ibv_dealloc_td(domain); }

using DeviceList = Owner<ibv_device*, ibv_free_device_list>;
using Context = Owner<ibv_context, ibv_close_device>;
using ProtectionDomain = Owner<ibv_pd, ibv_dealloc_pd>;
using ThreadDomain = Owner<ibv_td, destroy_thread_domain>;
using MemoryRegion = Owner<ibv_mr, ibv_dereg_mr>;
using CompletionChannel = Owner<ibv_comp_channel, ibv_destroy_comp_channel>;
using CqHandle = Owner<ibv_cq, ibv_destroy_cq>;
using SrqHandle = Owner<ibv_srq, ibv_destroy_srq>;
using QpHandle = Owner<ibv_qp, ibv_destroy_qp>;
using AddressHandle = Owner<ibv_ah, ibv_destroy_ah>;

}  // namespace belfry::verbs
