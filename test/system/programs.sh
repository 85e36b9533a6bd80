# shellcheck shell=bash
# How the system tests and the benchmarks start stock programs. To be sourced.

# Starts this script again with nothing but a loopback interface, where the system allows that.
isolate_network() {
  local isolate=(unshare --map-current-user --keep-caps --net)
  if [[ -n ${BELFRY_ISOLATED:-} ]]; then
    PATH=$PATH:/usr/sbin ip link set lo up
  elif "${isolate[@]}" true 2>/dev/null; then
    BELFRY_ISOLATED=1 exec "${isolate[@]}" bash "$0" "$@"
  fi
}

# await SECONDS COMMAND...: repeats the command until it succeeds.
await() {
  local deadline=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.02
  done
}

is_listening() { [[ -n $(ss --no-header --listening --tcp --numeric "sport = $1") ]]; }

# use_mpi openmpi|mpich PREFIX: sets mpi_flags, for the compiler, and mpirun, which wants a number of ranks.
# shellcheck disable=SC2034  # these are its results
use_mpi() {
  local package=ompi-c launcher=$2/bin/mpirun
  [[ $1 == openmpi ]] || package=mpich
  [[ $2 != /usr ]] || launcher=$launcher.$1
  [[ -x $launcher ]] || return 1
  read -ra mpi_flags < <(PKG_CONFIG_PATH=$2/lib/pkgconfig pkg-config --cflags --libs-only-L "$package") ||
    return 1
  if [[ $1 == mpich ]]; then mpi_flags+=(-lmpich); else mpi_flags+=(-lmpi); fi
  [[ $2 == /usr ]] || mpi_flags+=("-Wl,-rpath,$2/lib")
  mpi_flags+=(-DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX)
  mpirun=("$launcher" -n)
  [[ $1 == mpich ]] || mpirun=("$launcher" --oversubscribe -n)
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
}

# mpi_prefix openmpi|mpich UCX-PREFIX: where the MPI that goes with this UCX is installed.
mpi_prefix() {
  local chosen=BELFRY_${1^^}
  if [[ -n ${!chosen:-} ]]; then
    echo "${!chosen}"
  elif [[ $2 == /usr ]]; then
    echo /usr
  else
    echo "$2-$1"
  fi
}
