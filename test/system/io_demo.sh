#!/bin/bash
# UCX's io_demo, a client and servers that meet through UCP listeners and validate their data.
# shellcheck source=test/system/harness.sh
source "$BELFRY_SOURCE/test/system/harness.sh"

export UCX_TCP_CM_REUSEADDR=y # a server comes back on the same port
workload=(-q -d 16:300000 -P 0.1)
client=(io_demo "${workload[@]}" -o 'read,write' -w 8 -y 0.1)
declare -A ports

# serve a|b [OPTION...]: each server is on a simulated host of that name.
serve() {
  ports=([a]=$port [b]=$((port + 1)))
  start "$1.out" "${run[@]}" --host "$1" -- io_demo "${workload[@]}" -p "${ports[$1]}" "${@:2}"
  await 60 is_listening "${ports[$1]}"
}

# Prints the pid of an io_demo that this test started.
pid_in() { sed -n 's/.*Starting io_demo pid \([0-9]*\).*/\1/p' "$1"; }

seen=0
has_new() {
  local line
  line=$(awk -v from="$seen" -v pattern="$1" 'NR > from && $0 ~ pattern { print NR; exit }' client.out)
  [[ -n $line ]] && seen=$line
}

# Waits until the client prints this, after whatever was last waited for.
then_client_says() { await 60 has_new "$1" || fail "the client never said '$1'"; }

# Every server of that many completed operations since the last report.
traffic_flows() { then_client_says "total min:[1-9].*active:$1/2"; }

has_served_since() { awk -v from="$1" 'NR > from + 1 && /total:[1-9]/ { found = 1 } END { exit !found }' a.out; }

choose() { [[ $1 == any ]] || export "UCX_TLS=$(only "$1"),tcp"; }

# The listener needs no further flags.
listener() {
  choose "$1"
  serve a "${@:2}"
  limited "${run[@]}" -- "${client[@]}" "${@:2}" -i 400 -c 1 "127.0.0.1:${ports[a]}" >client.out 2>&1
  says "Client exit with status 'OK'" client.out
  has_no_complaint client.out
  carried "${1/any/belfry}" send 400
  [[ $1 == ud ]] || carried "${1/any/belfry}" read+write 100
}

# survives TRANSPORT MISHAP REPAIR: server b is lost and comes back, while server a carries on.
survives() {
  local running
  choose "$1"
  export BELFRY_SIM_FAULT=timescale=0.01,quiet UCX_KEEPALIVE_INTERVAL=200ms
  # UCP never ends the receive of an eager message whose sender dies between its fragments, over any transport.
  export UCX_RNDV_THRESH=2k
  [[ $1 != ud ]] || export UCX_UD_TIMEOUT=5s
  serve a
  serve b
  start client.out "${run[@]}" -- "${client[@]}" -i 0 -t 100 "127.0.0.1:${ports[a]}" "127.0.0.1:${ports[b]}"
  running=$!
  traffic_flows 2
  "$2"
  then_client_says ":${ports[b]}. detected error"
  then_client_says "disconnection completed"
  await 60 has_served_since "$(wc --lines <a.out)" || fail "server a gets no more work"
  "$3"
  traffic_flows 2
  ! grep ":${ports[a]}. detected error" client.out || fail "the healthy connection failed too"
  kill -INT "$(pid_in client.out)"
  wait "$running" || true # it calls an interrupted run a failure
  says "Client exit with status" client.out
  ! grep --ignore-case corrupt ./*.out || fail "wrong data"
  carried "${1/any/belfry}" send 100
}

kill_server() { kill -KILL "$(pid_in b.out)"; }
restart_server() { serve b; }
# The TCP connection beside it stays up, so only Belfry can notice.
partition() { belfry fault partition=both,host=b; }
heal() { belfry fault 'clear;timescale=0.01,quiet'; }

check "a listener" listener any
# UCP 1.13 leaves the header out when it decides whether an active message is short, and then sends too much.
# Some seeds make it do so all the same, over stock rc_mlx5 too.
check "a listener, active messages" listener any -A -r 64 -d 512:300000 -s 1
for transport in dc ud; do
  check "a listener over $transport" listener "$transport"
done
transports=(any dc)
! is_wide || transports+=(rc ud)
for transport in "${transports[@]}"; do
  check "a killed server, over $transport" survives "$transport" kill_server restart_server
  check "a silent partition, over $transport" survives "$transport" partition heal
done
finish
