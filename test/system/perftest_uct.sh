#!/bin/bash
# Stock ucx_perftest drives each UCT operation in each layout, between two processes and in loopback.
# shellcheck source=test/system/harness.sh
source "$BELFRY_SOURCE/test/system/harness.sh"

iterations=1200 # past the end of the send ring and of the flow-control window

# uct pair|loopback TRANSPORT OPCODE TEST LAYOUT SIZE
uct() {
  perftest "$1" "$iterations" -x "$2" -d mlx5_0:1 -t "$4" -D "$5" -s "$6"
  [[ $2 != *_belfry ]] || carried "$2" "$3" "$iterations"
}

messages=(send\ am_{lat,bw}\ {'short 8','shortiov 100','bcopy 1024','zcopy 4000'})
one_sided=(write\ put_{lat,bw}\ {'short 8','bcopy 1024','zcopy 65536'} read\ get\ {'bcopy 1024','zcopy 65536'}
  atomic\ {add_mr,fadd,cswap,swap}\ short\ 8 atomic\ {add_mr,fadd,cswap}\ short\ 4)

for how in pair loopback; do
  for transport in {rc,dc,ud}_belfry; do
    tests=("${messages[@]}")
    [[ $transport == ud_* ]] || tests+=("${one_sided[@]}")
    for test in "${tests[@]}"; do
      read -ra words <<<"$test"
      check "$transport $how ${test#* }" uct "$how" "$transport" "${words[@]}"
    done
  done
done

# Stock transports keep the simulator honest.
for transport in rc_mlx5 rc_verbs; do
  check "$transport pair am_lat" uct pair "$transport" send am_lat short 8
  check "$transport pair put_bw" uct pair "$transport" write put_bw zcopy 65536
done
finish
