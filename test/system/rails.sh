#!/bin/bash
# On RoCE v2, a port reaches only the addresses that the host has a route to.
# shellcheck source=test/system/harness.sh
source "$BELFRY_SOURCE/test/system/harness.sh"

if [[ -z ${BELFRY_ISOLATED:-} ]]; then
  echo "skipped: routes are changed only in a network namespace of our own"
  exit 77
fi
PATH=$PATH:/usr/sbin
ip address add 192.0.2.1/24 dev lo
ip route add 198.51.100.0/24 dev lo
ip address add 2001:db8:1::1/64 dev lo
ip route add 2001:db8:2::/64 dev lo

# between CLIENT-ADDRESS SERVER-ADDRESS [CLIENT-SETTING]
between() {
  local test=(ucx_perftest -p "$port" -x rc_belfry -d mlx5_0:1 -t am_bw -n 100 -w 0)
  start server.out "${run[@]}" --host "far,link=roce,gids=$2/v2" -- "${test[@]}"
  await 60 is_listening "$port"
  limited env "${@:3}" "${run[@]}" --host "near,link=roce,gids=$1/v2" -- "${test[@]}" 127.0.0.1 >client.out 2>&1
}

connects() {
  between "$@"
  carried rc_belfry send 100
}

# refuses REASON ...
refuses() {
  between "${@:2}" UCX_LOG_LEVEL=diag || true
  says "cannot reach .*$2 has no $1 .*$3; see" client.out
}

check "the same subnet" connects 192.0.2.1 192.0.2.2 UCX_IB_ROCE_LOCAL_SUBNET=y
check "a route" connects 192.0.2.1 198.51.100.2
check "no route" refuses "route to" 192.0.2.1 203.0.113.2
check "no route, but all are to be tried" connects 192.0.2.1 203.0.113.2 UCX_IB_ROCE_REACHABILITY_MODE=all
for setting in LOCAL_SUBNET=y REACHABILITY_MODE=Local_Subnet; do
  check "a route, but $setting" refuses "subnet in common with" 192.0.2.1 198.51.100.2 "UCX_IB_ROCE_$setting"
done
check "an IPv6 route" connects 2001:db8:1::1 2001:db8:2::2 UCX_IB_ROCE_REACHABILITY_MODE=kernel
check "no IPv6 route" refuses "route to" 2001:db8:1::1 2001:db8:3::2
finish
