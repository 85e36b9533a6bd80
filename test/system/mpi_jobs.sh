# shellcheck shell=bash
# The cases for any MPI. To be sourced.
# shellcheck source=test/system/harness.sh
source "$BELFRY_SOURCE/test/system/harness.sh"

# prepare_mpi openmpi|mpich
prepare_mpi() {
  mpi=$1
  prefix=$(mpi_prefix "$mpi" "$BELFRY_UCX_PREFIX")
  if ! use_mpi "$mpi" "$prefix"; then
    echo "skipped: no $mpi in $prefix; BELFRY_${mpi^^} names its prefix"
    exit 77
  fi
  g++ -std=c++23 -O1 -o mpi_check "$BELFRY_SOURCE/test/system/mpi_check.cc" "${mpi_flags[@]}" || exit
}

# launch outside|inside RANKS PROGRAM...: belfry run goes outside mpirun or inside it, with no further flags.
launch() {
  if [[ $1 == outside ]]; then
    limited "${run[@]}" -- "${mpirun[@]}" "${@:2}"
  else
    limited "${mpirun[@]}" "$2" "${run[@]}" -- "${@:3}"
  fi >job.out 2>&1
}

# job outside|inside RANKS TRANSPORT STEP...: the transport is rc, dc, ud, or any for belfry run's own choice.
job() {
  [[ $3 == any ]] || export "UCX_TLS=$(only "$3")"
  launch "$1" "$2" ./mpi_check "${@:4}"
  [[ $(grep --count ' is done$' job.out) == "$2" ]] || fail "not every rank finished"
  has_no_complaint job.out
}

# The flood alone is 700 messages from each rank, and the longest message moves without copies.
everything() {
  local transport=${3/any/belfry}
  job "$@" p2p collectives one-sided straggle
  carried "$transport" send 700 "$2"
  [[ $3 == ud ]] || carried "$transport" read+write 1 "$2"
}

one_sided() {
  job outside 2 "$1" one-sided
  carried "$1" write 1 2
  carried "$1" read 1 2
  # MPICH makes its atomics from messages.
  [[ $mpi == mpich ]] || carried "$1" atomic 5
}

# lost_connection outside|inside TRANSPORT
lost_connection() {
  local status=0
  [[ $2 == any ]] || export "UCX_TLS=$(only "$2")"
  run+=(--fault 'partition,rank=1,after=500;timescale=0.001,quiet')
  [[ $2 != ud ]] || export UCX_UD_TIMEOUT=1s
  launch "$1" 2 ./mpi_check forever || status=$?
  ((status != 0 && status != 124 && status != 137)) || fail "the job hung or succeeded: status $status"
  says "fault 'partition.*' fired" job.out
  says ' on mlx5_0:1/IB' job.out
  says 'peer: .* rank [01]' job.out
}

check_mpi_jobs() {
  local ranks transport how
  for ranks in 2 4 16; do
    check "$ranks ranks, belfry run outside" everything outside "$ranks" any
  done
  check "2 ranks, belfry run inside" everything inside 2 any
  check "4 ranks over dc, belfry run inside" everything inside 4 dc
  check "4 ranks over ud" everything outside 4 ud
  check "one-sided over rc" one_sided rc
  check "a lost connection, belfry run outside" lost_connection outside any
  check "a lost connection over dc, belfry run inside" lost_connection inside dc

  is_wide || return 0
  check "one-sided over dc" one_sided dc
  for transport in rc dc ud; do
    for how in outside inside; do
      check "wide: a lost connection over $transport, $how" lost_connection "$how" "$transport"
      for ranks in 2 4 16; do
        check "wide: $ranks ranks over $transport, $how" everything "$how" "$ranks" "$transport"
      done
    done
  done
}
