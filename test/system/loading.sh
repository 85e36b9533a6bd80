#!/bin/bash
# How the module gets into a stock UCX, and what it does in the wrong one.
#   BELFRY_OTHER_UCX=PREFIX  a UCX of another minor version (default: Debian's, if the build is for another)
# shellcheck source=test/system/harness.sh
source "$BELFRY_SOURCE/test/system/harness.sh"

libraries=$BELFRY_BUILD/lib/belfry

lists_our_transports() {
  local transport
  limited "$@" ucx_info -d >devices.out 2>&1
  for transport in {rc,dc,ud}_belfry; do
    says "Transport: $transport" devices.out
  done
  has_no_complaint devices.out
}

plugin_path_alone() {
  local plain=(env "LD_PRELOAD=$preloaded$libraries/libbelfry_sim.so" "UCX_PLUGIN_PATH=$libraries")
  lists_our_transports "${plain[@]}"
  limited "${plain[@]}" ucx_perftest -l -x rc_belfry -d mlx5_0:1 -t am_bw -n 1000 >client.out 2>&1
  carried rc_belfry send 1000
}

# The other UCX carries on with its own transports.
refuses_in_one_line() {
  local version
  version=$("$1/bin/ucx_info" -v | grep --only-matching --max-count 1 --extended-regexp '1\.[0-9]+' | head -n 1)
  limited "${run[@]}" -- "$1/bin/ucx_info" -d >devices.out 2>&1
  says 'Transport: rc_mlx5' devices.out
  grep --ignore-case belfry devices.out >refusal.out
  [[ $(wc --lines <refusal.out) == 1 ]] || fail "not exactly one line about Belfry"
  says "1\.$BELFRY_UCX_MINOR" refusal.out
  says "$version" refusal.out
}

check "belfry run" lists_our_transports "${run[@]}" --
((BELFRY_UCX_MINOR < 22)) || check "UCX_PLUGIN_PATH alone" plugin_path_alone

[[ $BELFRY_UCX_PREFIX == /usr ]] || : "${BELFRY_OTHER_UCX:=/usr}"
if [[ -x ${BELFRY_OTHER_UCX:-/nowhere}/bin/ucx_info ]]; then
  check "another UCX" refuses_in_one_line "$BELFRY_OTHER_UCX"
else
  echo "skipped: another UCX, for want of BELFRY_OTHER_UCX"
fi
finish
