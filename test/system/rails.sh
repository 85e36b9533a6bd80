#!/bin/bash
# On RoCE v2, a port reaches only the addresses that the host has a route to.
# shellcheck source=test/system/harness.sh
source "$BELFRY_SOURCE/test/system/harness.sh"

# Two rails that exist only for their routes: they lead to each other, and the tests' sockets stay on loopback.
PATH=$PATH:/usr/sbin
if [[ -z ${BELFRY_ISOLATED:-} ]] || ! ip link add name rail0 type veth peer name rail1; then
  echo "skipped: this needs a network namespace of its own, and veth interfaces"
  exit 77
fi
for rail in 0 1; do
  ip link set "rail$rail" up
  ip address add "10.0.$rail.1/24" dev "rail$rail"
  ip address add "fd00:$rail::1/64" dev "rail$rail" nodad
  ip route add "10.1$rail.0.0/16" via "10.0.$rail.254"
  ip route add "fd01:$rail::/64" via "fd00:$rail::fe"
done
ip route add default via 10.0.0.254

# between CLIENT-ADDRESS SERVER-ADDRESS [CLIENT-SETTING]
between() {
  local test=(ucx_perftest -p "$port" -x dc_belfry -d mlx5_0:1 -t am_bw -n 1000 -w 0)
  start server.out "${run[@]}" --host "far,link=roce,gids=$2/v2" -- "${test[@]}"
  await 60 is_listening "$port"
  limited env "${@:3}" "${run[@]}" --host "near,link=roce,gids=$1/v2" -- "${test[@]}" 127.0.0.1 >client.out 2>&1
}

connects() {
  between "$@"
  carried dc_belfry send 1000
}

# refuses REASON ...
refuses() {
  between "${@:2}" UCX_LOG_LEVEL=diag || true
  says "cannot reach .*$2 has no $1 .*$3; see" client.out
}

check "the same subnet" connects 10.0.1.1 10.0.1.2 UCX_IB_ROCE_LOCAL_SUBNET=y
check "a route" connects 10.0.1.1 10.11.0.2
check "another port of this host" connects 10.0.1.1 10.0.0.1
check "the other rail's route" refuses "route to" 10.0.1.1 10.10.0.2
check "but all are to be tried" connects 10.0.1.1 10.10.0.2 UCX_IB_ROCE_REACHABILITY_MODE=all
check "the default route" connects 10.0.0.1 10.20.0.2
check "the default route, to the other rail" refuses "route to" 10.0.0.1 10.0.1.2
for setting in LOCAL_SUBNET=y REACHABILITY_MODE=Local_Subnet; do
  check "a route, but $setting" refuses "subnet in common with" 10.0.1.1 10.11.0.2 "UCX_IB_ROCE_$setting"
done
check "an IPv6 route" connects fd00:1::1 fd01:1::2 UCX_IB_ROCE_REACHABILITY_MODE=kernel
check "the other rail's IPv6 route" refuses "route to" fd00:1::1 fd01::2
check "no IPv6 route" refuses "route to" fd00:1::1 fd02::2
finish
