// What is known of the vendor syndromes. No table of them is public, so each entry says how well it is known.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "diag/syndrome.h"

namespace belfry::diag {

enum class Grade : uint8_t { kDocumented, kStated, kObserved, kObservedOnce };

constexpr std::string_view name(Grade grade) {
  constexpr std::array<std::string_view, 4> kNames{"documented", "stated by a maintainer", "observed",
                                                   "observed once"};
  return kNames[static_cast<size_t>(grade)];
}

struct VendorInfo {
  std::optional<Syndrome> syndrome;  // none: with any syndrome
  uint8_t vendor;
  Grade grade;
  std::string_view meaning;
};

inline constexpr uint8_t kVendorUnreadableMemory = 0x51;
inline constexpr uint8_t kVendorReceivePageFault = 0x56;

inline constexpr auto kVendorCodes = std::to_array<VendorInfo>({
    {Syndrome::kLocalLength, 0x68, Grade::kObserved, "a malformed send WQE"},
    {Syndrome::kLocalQpOperation, 0x68, Grade::kObserved, "a malformed send WQE"},
    {Syndrome::kLocalQpOperation, 0xd6, Grade::kStated, "a malformed WQE on the receive path"},
    {Syndrome::kLocalProtection, 0x32, Grade::kObserved, "a bad key on the buffer of a receive or a read"},
    {Syndrome::kLocalProtection, 0x33, Grade::kObservedOnce, "a read's local buffer, perhaps out of bounds"},
    {Syndrome::kLocalProtection, kVendorUnreadableMemory, Grade::kObserved,
     "a send from GPU memory that PCIe ACS or the IOMMU blocks"},
    {Syndrome::kLocalProtection, 0x52, Grade::kObserved, "a send with an invalid or stale lkey"},
    {Syndrome::kLocalProtection, 0x53, Grade::kObserved, "a source buffer that runs past its region"},
    {Syndrome::kLocalProtection, kVendorReceivePageFault, Grade::kObservedOnce,
     "a receive after an IOMMU page fault"},
    {Syndrome::kFlushed, 0xf4, Grade::kObserved, "a flush"},
    {Syndrome::kFlushed, 0xf5, Grade::kObserved, "a flush"},
    {Syndrome::kFlushed, 0xf9, Grade::kObserved, "a flush"},
    {Syndrome::kWindowBind, 0x78, Grade::kObserved, "a failed UMR (key set-up) request"},
    {Syndrome::kRemoteInvalidRequest, 0x8a, Grade::kObserved,
     "a path MTU mismatch, or an operation that the peer did not enable"},
    {Syndrome::kRemoteAccess, 0x88, Grade::kObserved, "the peer refused the access, or had exited"},
    {Syndrome::kRemoteOperation, 0x89, Grade::kObserved,
     "the peer could not carry it out (IOMMU, GPUDirect)"},
    {Syndrome::kRetriesExceeded, 0x81, Grade::kStated, "no answer from the peer"},
    {Syndrome::kRnrRetriesExceeded, 0x87, Grade::kObserved, "the peer had no receive posted"},
    {Syndrome::kRemoteAborted, kVendorSequenceError, Grade::kStated,
     "a receive aborted on a packet sequence error, which is routine"},
    {std::nullopt, kVendorPageFault, Grade::kDocumented, "an on-demand-paging fault"},
});

// The pair is the key: a code says nothing beside a syndrome that it was not seen with.
constexpr std::optional<VendorInfo> vendor_info(Syndrome syndrome, unsigned vendor) {
  for (const VendorInfo& info : kVendorCodes) {
    if (info.vendor == vendor && info.syndrome.value_or(syndrome) == syndrome) {
      return info;
    }
  }
  return std::nullopt;
}

}  // namespace belfry::diag
