# shellcheck shell=bash
# What the tests of the command share, on top of the system tests' harness.

# shellcheck source=test/system/harness.sh
source "${BELFRY_SOURCE:?run this through make check}/test/system/harness.sh"

libraries=$BELFRY_BUILD/lib/belfry
export HOME=$scratch # which has no ucx.conf

# exits STATUS COMMAND...: its output goes to stdout.out and stderr.out.
exits() {
  local status=0
  limited "${@:2}" >stdout.out 2>stderr.out || status=$?
  ((status == $1)) || fail "status $status, not $1, from: ${*:2}"
}

prints() { [[ $(<stdout.out) == "$1" ]] || fail "the output is not: $1"; }
is_quiet() { [[ ! -s stderr.out ]] || fail "standard error is not empty"; }
says_not() { ! grep --quiet --extended-regexp -- "$1" "${@:2}" || fail "'$1' in ${*:2}"; }

# complains STATUS PATTERN COMMAND...: in one line.
complains() {
  exits "$1" "${@:3}"
  says "^belfry: .*$2" stderr.out
  [[ $(wc --lines <stderr.out) == 1 ]] || fail "not one line"
}

# Preloaded under another name, the simulator is an adapter for all that the command can tell.
cp "$libraries/libbelfry_sim.so" libadapter.so
# shellcheck disable=SC2034  # the tests use it
with_adapter=(env "LD_PRELOAD=$preloaded$scratch/libadapter.so")
