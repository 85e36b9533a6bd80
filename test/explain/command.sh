#!/bin/bash
# belfry explain as a user runs it: exit statuses, files and pipes, bare codes, and bounded memory.
set -u
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
failures=0

# expect STATUS TEXT ARGUMENT...
expect() {
  local output status
  output=$(belfry explain "${@:3}" 2>&1)
  status=$?
  if [[ $status != "$1" || $output != *"$2"* || $output == *$'\e'* ]]; then
    printf 'FAIL: belfry explain %q: status %s, wanted %s and "%s" in:\n%s\n' "${*:3}" "$status" "$1" "$2" "$output"
    failures=$((failures + 1))
  fi
}

error='Failed status 12: wr_id 0 syndrom 0x81'
hostile=$work/$'\e[2J.log'
printf '\e]0;title\a[n\e[31m1:5:0] %s\n' "$error" >"$hostile"

expect 0 "n1 pid 5" "$hostile"
expect 0 '"syndrome":21' --json - <<<"$error"
expect 0 '"link":"RoCE"' --json --link roce <<<"$error"
expect 1 "No mlx5" <<<"all is well"
expect 2 "No such file" "$work/absent"
expect 2 "Is a directory" "$work"
expect 2 "Transport retry" "$work/absent" "$hostile"
expect 2 "compressed" < <(gzip <<<"$error")
expect 2 "compressed" <<<'BZh11AY&SY'
expect 2 "compressed" <<<$'\x04\x22\x4d\x18'
expect 2 "a code goes after --syndrome" 0x15

expect 0 "stated by a maintainer" --syndrome 0x15 --vendor 0x81
expect 0 "syndrome 0x15, status 12" --status 12
expect 0 "give --vendor 0x81" --status 12 --vendor 81
expect 0 "give --vendor 0x81" --vendor 81
expect 0 "give --syndrome 0x22" --syndrome 22
expect 0 "did not know the syndrome" --status 21
expect 2 "nor a name such as" --status IBV_WC_RETRY
expect 2 "is status 12, not 0" --syndrome 0x15 --status 0
expect 0 "Local QP operation error" --vendor 0x68
expect 0 "0x42: unknown" --vendor 0x42
expect 1 "success" --status 0
expect 2 "is status 9, not 12" --syndrome 0x12 --status 12
expect 2 "not a number from 0 to 255" --syndrome 0x2c4154
expect 0 "QP 0x1a3 wqe[17], RDMA_WRITE" --cqe 00000000 00008813 080001a3 001100d2
expect 0 "QP 0x1a3 wqe[17]: SEND s-- [rqpn 0x1a4 rlid 7]" --qp-type ud \
  --wqe "0000110a 0001a302 00000008 00000000 00000000 00000000 000001a4 00000007"
expect 2 "give either" --status 12 "$hostile"

# One line of 200 MB, in 100 MB of address space. A sanitizer's shadow memory needs more than that.
limit=100000
(ulimit -v $limit && belfry --version) &>/dev/null || limit=unlimited
found=$(
  ulimit -v $limit
  { head -c 200M /dev/zero | tr '\0' x && echo " $error"; } | belfry explain --json | wc -l
)
[[ $found == 1 ]] || { echo "FAIL: an endless line gave $found records" && failures=$((failures + 1)); }

# JSON comes while the log is still open.
coproc belfry explain --json
echo "$error" >&"${COPROC[1]}"
read -r -t 60 line <&"${COPROC[0]}"
kill "$COPROC_PID"
[[ $line == *'"syndrome":21'* ]] || { echo "FAIL: no record before the input ended" && failures=$((failures + 1)); }

((failures == 0))
