#!/bin/bash
# Every host-memory UCP test of stock ucx_perftest, over each transport.
# shellcheck source=test/system/harness.sh
source "$BELFRY_SOURCE/test/system/harness.sh"

large=300000 # by rendezvous

# ucp pair|loopback rc|dc|ud TEST SIZE [OPTION...]
ucp() {
  local iterations=300 opcode=send
  (($4 < large)) || iterations=20
  case $2:$3:$4 in
    ud:*) ;; # UCP builds everything from messages
    *:ucp_put_*) opcode='write' ;;
    *:ucp_get:*) opcode='read' ;;
    *:ucp_add:* | *:ucp_fadd:* | *:ucp_swap:* | *:ucp_cswap:*) opcode=atomic ;;
    *:tag_*:"$large" | *:ucp_am_*:"$large") opcode=read+write ;;
  esac
  UCX_TLS=$(only "$2") perftest "$1" "$iterations" -t "$3" -s "${@:4}"
  carried "$2_belfry" "$opcode" "$iterations"
}

try() { check "$*" ucp "$@"; }

two_sided=({tag,tag_sync,stream,ucp_am}_{lat,bw})
memory=(ucp_put_{lat,bw} ucp_get)
atomics=(ucp_{add,fadd,swap,cswap})

for transport in rc dc ud; do
  for test in "${two_sided[@]}" "${memory[@]}" "${atomics[@]}"; do
    try pair "$transport" "$test" 8
    # From 1.22 on, UCP itself refuses atomics with error handling.
    [[ $BELFRY_UCX_MINOR -ge 22 && ${atomics[*]} == *$test* ]] || try pair "$transport" "$test" 8 -e
  done
  for test in "${two_sided[@]}"; do
    try pair "$transport" "$test" 8 -I -E sleep
  done
  for test in {tag,stream,ucp_am,ucp_put}_bw ucp_get; do
    try pair "$transport" "$test" "$large"
  done
  try pair "$transport" tag_bw "$large" -e
  for test in tag_bw ucp_am_bw ucp_put_bw ucp_get ucp_fadd; do
    try loopback "$transport" "$test" 8
  done

  is_wide || continue
  for test in "${two_sided[@]}" "${memory[@]}"; do
    for size in 1 100 3000 20000 "$large"; do
      try pair "$transport" "$test" "$size"
      try pair "$transport" "$test" "$size" -e
    done
  done
  for test in "${two_sided[@]}"; do
    try pair "$transport" "$test" "$large" -I -E sleep
    try pair "$transport" "$test" 8 -M multi
  done
  for test in "${atomics[@]}"; do
    try pair "$transport" "$test" 4
  done
done
finish
