// Orderings between this CPU and the adapter. x86-64 keeps ordinary loads and stores in order, so most of
// them only restrain the compiler there.
#pragma once

namespace belfry::mlx5 {

// ThreadSanitizer follows no barrier. Under it, records and owner bits are atomics that order the rest.
#ifdef __SANITIZE_THREAD__
inline constexpr bool kOrdersByAtomics = true;
#else
inline constexpr bool kOrdersByAtomics = false;
#endif

#ifdef __x86_64__
#define BELFRY_BARRIER(x86, arm) asm volatile(x86 ::: "memory")
#elifdef __aarch64__
#define BELFRY_BARRIER(x86, arm) asm volatile(arm ::: "memory")
#else
#error "Belfry supports x86-64 and aarch64"
#endif

// The adapter must not see a doorbell record before the WQEs that it counts.
inline void order_wqes_before_record() { BELFRY_BARRIER("", "dmb oshst"); }

// The register is write-combining, so a store to it could pass the record's, or merge with the last
// doorbell's.
inline void order_record_before_register() { BELFRY_BARRIER("sfence", "dmb oshst"); }

// A BlueFlame copy fills whole write-combining lines, which leave by themselves on x86-64. Arm needs the
// hint DGH, spelled so that any assembler takes it.
inline void end_blueflame_copy() { BELFRY_BARRIER("", "hint #6"); }

// A partly filled line would linger, and so would any line if the next post comes from another core.
inline void flush_register_writes() { BELFRY_BARRIER("sfence", "dsb st"); }

// The rest of a CQE, and the data behind it, must not be read before its owner bit.
inline void order_owner_before_contents() { BELFRY_BARRIER("", "dmb oshld"); }

// Every access to a CQE or a receive buffer must be over before a record gives it back to the adapter.
inline void order_use_before_return() { BELFRY_BARRIER("", "dmb osh"); }

#undef BELFRY_BARRIER

}  // namespace belfry::mlx5
