#!/bin/bash
# Usage: speed.sh BELFRY [MEGABYTES]
# Prints the CPU time of belfry explain beside grep's, on generated job logs with more and more errors in them.
set -euo pipefail
belfry=$1
megabytes=${2:-2000}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# 200,000 lines of a job's usual output, with a two-line error in place of every Nth.
job_log() {
  awk -v every="$1" 'BEGIN {
    for (i = 0; i < 200000; i++) {
      process = sprintf("node%03d:%d", rand() * 512, 1000 + rand() * 90000)
      kind = int(rand() * 4)
      if (i % every == 0) {
        prefix = "[" process ":0] ib_mlx5_log.c:179  "
        print prefix "Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)"
        printf "%sRC QP 0x%x wqe[%d]: SEND s-e [inl len 20] [rqpn 0x%x dlid=%d sl=0 port=1 src_path_bits=0]\n",
          prefix, i, i % 65536, i + 1, 1 + rand() * 900
      } else if (kind == 0) {
        printf "[%d.5] [%s:0] ucp_worker.c:1855 UCX  INFO  ep_cfg[2]: tag(rc_mlx5/mlx5_0:1)\n", i, process
      } else if (kind == 1) {
        printf "%s:7 [0] NCCL INFO Channel 01/0 : %d[0] -> 9[1] [send] via NET/IB/0/GDRDMA\n", process, i % 64
      } else if (kind == 2) {
        printf "2026-03-01 12:00:00 INFO step %d | loss %f | status ok | completion %d%%\n", i, rand(), i / 2000
      } else {
        printf "  %8d  %.8e  %.8e  0.00000000  %.8f\n", i, rand(), rand(), rand()
      }
    }
  }'
}

# The least CPU seconds of three runs, and the peak KiB. grep would stop early if it wrote to /dev/null.
measure() {
  for _ in 1 2 3; do
    /usr/bin/time --format '%U %S %M' "$@" "$work/log" 2>&1 >"$work/out"
  done | awk '{ print $1 + $2, $3 }' | sort -n | head -n 1
}

echo "| errors | grep | explain | ratio | memory |"
for every in 10000 100 10 1; do
  job_log $every >"$work/part"
  for ((copies = megabytes * 1000000 / $(stat -c %s "$work/part"); copies >= 0; copies--)); do
    cat "$work/part"
  done >"$work/log"
  echo "$every $(measure grep -cE 'synd|completion|cqe') $(measure "$belfry" explain)" |
    awk '{ printf "| 1 line in %d | %.1f s | %.1f s | %.1f | %.0f MB |\n", $1, $2, $4, $4 / $2, $5 / 1000 }'
done
