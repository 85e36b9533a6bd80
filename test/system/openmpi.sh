#!/bin/bash
# Open MPI over Belfry, with our program and with Debian's hpcc and NetPIPE.
# shellcheck source=test/system/mpi_jobs.sh
source "$BELFRY_SOURCE/test/system/mpi_jobs.sh"

# Debian's programs run on any Open MPI since 3.0.
use_this_library() { [[ $prefix == /usr ]] || export LD_LIBRARY_PATH=$prefix/lib; }

hpcc_succeeds() {
  local order=200
  ! is_wide || order=1000
  use_this_library
  # hpcc reads one value from the start of each line, and ignores lines 1 to 3 and 32.
  printf '%s\n' - - - 8 1 "$order" 1 40 0 1 2 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0 >hpccinf.txt
  launch outside 4 hpcc
  mv hpccoutf.txt hpcc.out
  says '^Success=1' hpcc.out
  has_no_complaint job.out
  carried belfry send 1000 4
}

netpipe_finds_data_intact() {
  use_this_library
  UCX_TLS=$(only "$1") launch outside 2 NPopenmpi -i -n 5 -u 1048576 -o /dev/null
  [[ $(grep --count 'Integrity check passed' job.out) -ge 30 ]] || fail "too few sizes passed"
  ! grep 'Integrity check failed' job.out || fail "NetPIPE saw wrong data"
  has_no_complaint job.out
  carried "$1" send 100 2
}

prepare_mpi openmpi
check_mpi_jobs
check "hpcc" hpcc_succeeds
for transport in rc dc ud; do
  check "NetPIPE over $transport" netpipe_finds_data_intact "$transport"
done
finish
