# shellcheck shell=bash disable=SC2154,SC2034  # contrib/bench and runs.sh share their variables with this
# What contrib/bench measures, and the targets as ratios to stock.

# shellcheck source=test/bench/runs.sh
source "$top/test/bench/runs.sh"

all_sections=(core bursts single operations atomics sizes endpoints tracing failure setup ucp mpi simulator perftest)
core_cases=(am_short/{8,100} am_bcopy/1024 put_short/8 {put,get}_zcopy/4096{,/completion} add64 progress)
baseline_cases=("${core_cases[@]}" am_zcopy/2048 put_bcopy/1024 fadd64 am_short/8/{pending,reply,burst=1})
no_worse=('nanoseconds<=1' 'doorbells<=1' 'barriers<=1' 'cqes<=1' 'overall<=1')
half=('instructions<=0.5' "${no_worse[@]}")

chosen_cases() {
  local name rest=()
  for name; do
    if [[ $name == mpi/* ]]; then mpi_cost "$name"; else rest+=("$name"); fi
  done
  ((${#rest[@]} == 0)) || host_cost "${rest[@]}"
  show "Per operation" "${half[@]}" bytes commands limit percent
}

section_core() {
  host_cost "${core_cases[@]}"
  show "Per operation, in bursts of 32" "${half[@]}"
}

section_bursts() {
  host_cost am_short/8/{pending,reply} am_bcopy/1024/{pending,reply} put_short/8/pending
  show "Bursts of 32 from the pending queue, and replies from handlers (with their receive)" \
    'instructions<=0.5' 'nanoseconds<=1' 'doorbells<=0.25' 'barriers<=1'
}

section_single() {
  host_cost {am_short/8,am_bcopy/1024,put_short/8,{put,get}_zcopy/4096/completion,fadd64,put_flush/8}/burst=1
  show "Single operations, each with all its progress" "${half[@]}"
}

section_operations() {
  host_cost am_short_iov/{8,100} am_zcopy/2048{,/completion} put_short/100 {put,get}_bcopy/1024 get_bcopy/8 \
    put_fence/8 ep_check
  show "Other operations" "${half[@]}"
}

# Stock offers masked atomics only when the device answers a DEVX query.
section_atomics() {
  local simulator_options=(--host devx=query)
  UCX_IB_MLX5_DEVX_OBJECTS='' host_cost {add,and,or,xor,fadd,fand,for,fxor,swap,cswap}{32,64}
  show "Atomics" "${half[@]}"
}

section_sizes() {
  host_cost am_short_iov/{1,4,16,64,128} am_bcopy/{256,1024,4000,8192} put_short/{1,4,16,64,128} \
    {put,get}_zcopy/{256,4096,65536,1048576,16777216}/completion
  show "By size" "${half[@]}"
}

section_endpoints() {
  host_cost {am_short/8,put_short/8}/endpoints={10,100,1000} {progress,am_short/8}/idle={1,10000}
  show "By number of endpoints" "${half[@]}"
}

section_tracing() {
  local sides=(belfry) passes=(instructions)
  UCX_LOG_FILE=/dev/null host_cost {am_short/8,put_zcopy/4096/completion}{,/traced,/untraced}
  show "Belfry with tracing off, on (belfry log PID data), and off again" instructions tracing
}

section_failure() {
  host_cost fail/endpoints=1000
  show "Per endpoint, when 1,000 busy ones fail and the report is off" 'instructions<=0.5' 'nanoseconds<=1' commands
}

# Not for RC: 40,000 QPs take more mappings than Linux gives a process.
second_ten_thousand() {
  local chosen=("${transports[@]}") transport
  for transport in "${chosen[@]}"; do
    local transports=("$transport")
    [[ $transport == rc ]] || host_cost memory/endpoints=10000/idle=10000
  done
}

section_setup() {
  local passes=(time) chosen_turns=$turns turns=1
  host_cost memory
  show "Resident memory per interface, lightly used" 'bytes<=0.25'
  host_cost memory/endpoints=10000
  second_ten_thousand
  show "Resident memory per endpoint, with the simulator's record of a QP (targets: RC 24 KiB, DC 64 B, UD 0.5)" bytes
  host_cost limits
  show "Limits" 'limit>=1'
  passes=(time device) turns=$chosen_turns
  host_cost connect/endpoints=1000{,/idle=9000}
  show "Creating and connecting an endpoint: the first 1,000, and the last of 10,000" 'nanoseconds<=1' commands
}

section_ucp() {
  host_cost ucp_tag/{1,8,64,256,1024,4096,16384,65536,262144,1048576,16777216} ucp_am/{8,1024,65536} \
    ucp_{put,get}/{8,1024,65536} ucp_tag/8/burst=1
  show "Through UCP, whose own work is counted too" 'instructions<=1' "${no_worse[@]}"
}

mpi_cost() {
  local program=test/bench/mpi_cost mpi_flags mpirun prefix compiler
  prefix=$(mpi_prefix openmpi "$ucx")
  use_mpi openmpi "$prefix" || die "no Open MPI in $prefix; BELFRY_OPENMPI names its prefix"
  read -ra compiler < <(setting CXX)
  "${compiler[@]}" -O2 -I"$top/test" -o "$build/$program" "$top/test/bench/mpi_cost.cc" \
    "$build/test/bench/libmeter.a" "$build/src/format/libformat.a" "${mpi_flags[@]}"
  OMPI_MCA_pml=ucx OMPI_MCA_btl=self OMPI_MCA_ess_singleton_isolated=1 host_cost "$@"
}

section_mpi() {
  mpi_cost mpi/{8,1024,65536,1048576} mpi/8/burst=1
  show "Through Open MPI: a send and its receive, with MPI's and UCP's work" 'instructions<=1' "${no_worse[@]}"
}

section_simulator() {
  local transports=(rc) sides=(belfry) passes=(time) step=auto
  in_turns "rc_belfry tcp posix" microseconds am_lat 8 50000
  in_turns rc_belfry millions am_bw 8 5000000
  in_turns tcp millions am_bw 8 200000
  in_turns "rc_belfry cma" megabytes put_bw 1048576 5000 -D zcopy
  host_cost sleep
  host_cost am_short/8/idle={1,10000}
  printf "\nThe simulator under rc_belfry, beside UCX's own transports for one host\n\n"
  awk -f "$top/test/bench/simulator.awk" "$out/section.tsv"
  : >"$out/section.tsv"
}

# both_sides METRIC TEST SIZE ITERATIONS [OPTION...]
both_sides() {
  in_turns "${sides[*]/#/${transport}_}" "$@"
}

# No atomics: stock 1.22 misaims them on a device without DEVX, and the test then never ends.
section_perftest() {
  local transport
  for transport in "${transports[@]}"; do
    both_sides microseconds am_lat 8 100000
    both_sides microseconds tag_lat 8 100000
    both_sides millions am_bw 8 1000000
    both_sides millions tag_bw 8 1000000
    both_sides megabytes tag_bw 1048576 1000
    if [[ $transport != ud ]]; then
      both_sides microseconds put_lat 8 100000
      both_sides microseconds get 4096 50000 -D zcopy
      both_sides millions put_bw 8 1000000
      both_sides megabytes put_bw 1048576 1000 -D zcopy
    fi
  done
  [[ $mode == server ]] || show "ucx_perftest between two processes" 'microseconds<=1' 'millions>=1' 'megabytes>=1'
}
