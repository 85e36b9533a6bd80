#!/bin/bash
# Programs that were written for real adapters, on the simulator.
# shellcheck source=test/system/harness.sh
source "${BELFRY_SOURCE:?run this through make check}/test/system/harness.sh"

# simulated "OPTION..." COMMAND...
simulated() {
  local options
  read -ra options <<<"$1"
  limited "${run[@]}" "${options[@]}" -- "${@:2}"
}

# server_and_client "OPTION..." PATTERN COMMAND...: on two hosts. The client prints the pattern.
server_and_client() {
  local server
  simulated "$1 --host server" "${@:3}" -p "$port" >server.out 2>&1 &
  server=$!
  await 60 is_listening "$port"
  simulated "$1 --host client" "${@:3}" -p "$port" 127.0.0.1 >client.out 2>&1
  wait "$server"
  says "$2" client.out
  ! grep 'invalid data' ./*.out
}

describes_the_device() {
  simulated "" ibv_devinfo -v >info.out
  says 'hca_id:\s+mlx5_0' info.out
  says PORT_ACTIVE info.out
}

# stock "OPTION..." TRANSPORTS TESTS
# With relaxed ordering, which it picks on AMD, UCX aims atomics through a key that only full DEVX can make.
stock() {
  UCX_TLS=$2 UCX_IB_MLX5_DEVX_OBJECTS='' UCX_IB_PCI_RELAXED_ORDERING=no UCX_ATOMIC_MODE=device \
    simulated "$1" "$BELFRY_BUILD/test/sim/stock_test" --gtest_filter="$3" >stock.out 2>&1
  says 'PASSED  \] [1-9]' stock.out
  has_no_complaint stock.out
}

# Debian ships the suite as documentation, partly compressed.
pyverbs() {
  cp -r /usr/share/doc/rdma-core/tests .
  gunzip tests/*.gz
  simulated "" /usr/bin/python3 tests/run_tests.py "${@/#/tests.test_}" >pyverbs.out 2>&1
  says '^OK' pyverbs.out
}

check ibv_devinfo describes_the_device
check ibv_rc_pingpong server_and_client "" '^200 iters' ibv_rc_pingpong -n 200 -c -s 70000
check "ibv_rc_pingpong, asleep on RoCE" server_and_client "--link roce" '^200 iters' ibv_rc_pingpong -n 200 -c -e -g 3
check ibv_srq_pingpong server_and_client "" '^200 iters' ibv_srq_pingpong -n 200 -c
check ibv_ud_pingpong server_and_client "" '^200 iters' ibv_ud_pingpong -n 200 -c
check ib_write_bw server_and_client "" '^ 65536 +200 ' ib_write_bw -n 200 -F
check ib_read_lat server_and_client "" '^ 2 +200 ' ib_read_lat -n 200 -F
for transport in rc_mlx5 rc_verbs; do
  check "ucx_perftest over $transport" server_and_client "" 'Final: +200 ' \
    ucx_perftest -d mlx5_0:1 -x "$transport" -t am_lat -n 200 -w 10
done

check "stock rc_verbs" stock "" rc_verbs,ud_verbs '*Messages*'
check "stock rc_mlx5" stock "--host devx=query" rc_mlx5,ud_mlx5 '*'
check "stock dc_mlx5" stock "--host devx=query" dc_mlx5 '*'
check "stock dc_mlx5 on RoCE in chaos" stock "--link roce --chaos 1" dc_mlx5 '*Messages*'
check "stock ud_mlx5 with loss" stock "--fault loss=1%" ud_mlx5 '*Messages*'
if [[ $(uname -m) == x86_64 ]]; then
  check "ibv_rc_pingpong, strictly" server_and_client --strict '^200 iters' ibv_rc_pingpong -n 200 -s 100
  check "stock rc_mlx5, strictly" stock --strict rc_mlx5,ud_mlx5 '*Messages*'
  check "stock dc_mlx5, strictly" stock --strict dc_mlx5 '*Messages*'
fi

if /usr/bin/python3 -c 'import pyverbs' 2>/dev/null && [[ -f /usr/share/doc/rdma-core/tests/run_tests.py ]]; then
  check pyverbs pyverbs addr atomic cq cq_events cqex mr parent_domain pd qp qpex mlx5_cq mlx5_dc mlx5_raw_wqe
else
  echo "skipped: pyverbs, which needs the packages python3-pyverbs and rdma-core"
fi
finish
