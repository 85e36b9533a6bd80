# shellcheck shell=bash
# What the system tests share. To be sourced by a script that `make check' runs.
#   BELFRY_ONLY=REGEX  runs only the cases whose names match
#   BELFRY_WIDE=1      runs the wider set too
#   BELFRY_LIMIT=S     gives any one program that many seconds

set -uo pipefail
# shellcheck source=test/system/programs.sh
source "${BELFRY_SOURCE:?run this through make check}/test/system/programs.sh"
device=${BELFRY_TEST_DEVICE:-sim}
[[ $device == hw ]] || isolate_network "$@" # RoCE needs the host's addresses

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
export BELFRY_SIM_FABRIC=system-$$ UCX_BELFRY_COUNTERS=$scratch/counters
limit=${BELFRY_LIMIT:-120}
port=$((20000 + $$ % 10000)) # unique, in case the network could not be isolated
run=(belfry run --device "$device")
# shellcheck disable=SC2034  # tests that set LD_PRELOAD start it with this, to keep a sanitizer's library
preloaded=${LD_PRELOAD:+$LD_PRELOAD:}
passed=0 failed=0

is_wide() { [[ -n ${BELFRY_WIDE:-} ]]; }

fail() {
  echo "$*" >&2
  return 1
}

limited() { timeout --kill-after 5 "$limit" "$@"; }

# start LOG COMMAND...: runs the command in the background. $! is its timeout, which passes signals on.
start() { timeout --kill-after 5 "$limit" "${@:2}" >"$1" 2>&1 & }

# check NAME COMMAND...: one case, which ends at its first failing command. Its *.out files are shown then.
check() {
  local began=$EPOCHREALTIME status
  [[ $1 =~ ${BELFRY_ONLY:-.} ]] || return 0
  rm -f ./*.out counters
  port=$((port + 2)) # the last case's ports may linger
  (
    set -e
    trap 'jobs -pr | xargs --no-run-if-empty kill || true; wait' EXIT # one may have just ended
    "${@:2}"
  ) >case.out 2>&1 </dev/null
  status=$?
  if ((status == 0)); then
    passed=$((passed + 1))
    echo "ok: $1 ($(((${EPOCHREALTIME//[!0-9]/} - ${began//[!0-9]/}) / 1000)) ms)"
  else
    failed=$((failed + 1))
    echo "FAILED with status $status: $1"
    tail --lines 25 ./*.out | sed 's/^/    /'
  fi
}

finish() {
  echo "$passed passed, $failed failed"
  ((failed == 0)) || return 1
  ((passed > 0)) || return 77
}

# carried TRANSPORT COUNTER[+COUNTER...] LEAST [PROCESSES]: that many processes each counted that much.
# TRANSPORT is any part of its name, so "belfry" stands for all three.
carried() {
  jq --slurp --exit-status --arg transport "$1" --arg names "$2" --argjson least "$3" --argjson processes "${4:-1}" '
    map(select(.transport | contains($transport))) | group_by(.pid)
    | map([.[].counters[$names / "+" | .[]]] | add | select(. >= $least)) | length >= $processes' counters >/dev/null ||
    fail "$1 did not count $3 of $2 in ${4:-1} processes: $(cat counters)"
}

says() { grep --quiet --extended-regexp -- "$1" "${@:2}" || fail "no '$1' in ${*:2}"; }

has_no_complaint() { ! grep --extended-regexp 'UCX +(WARN|ERROR|FATAL)|\(synd 0x' "$@" || fail "complaints in $*"; }

# The value of UCX_TLS that leaves UCP no other choice. RC is wired up over datagrams.
only() { if [[ $1 == rc ]]; then echo rc_belfry,ud_belfry; else echo "$1_belfry"; fi; }

# From 1.22 on, the server too needs the options.
perftest_pair() {
  local server
  start server.out "${run[@]}" -- ucx_perftest -p "$port" "$@"
  server=$!
  await 60 is_listening "$port"
  limited "${run[@]}" -- ucx_perftest -p "$port" 127.0.0.1 "$@" >client.out 2>&1
  wait "$server"
}

perftest_loopback() { limited "${run[@]}" -- ucx_perftest -l "$@" >client.out 2>&1; }

# perftest pair|loopback ITERATIONS OPTION...: ucx_perftest reports some failures only in its output.
perftest() {
  "perftest_$1" -n "$2" -w 10 -f -v "${@:3}"
  says "^ *$2," client.out
  has_no_complaint ./*.out
}
