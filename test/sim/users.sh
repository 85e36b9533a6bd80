#!/bin/bash
# A second user tries the command on a fabric and a job that are not theirs. Only root can be two users.

# The harness would enter a user namespace, which has one user only.
if [[ -z ${BELFRY_ISOLATED:-} ]]; then
  if ! unshare --net setpriv --reuid 65534 --regid 65534 --clear-groups true 2>/dev/null; then
    echo "skipped: this needs root, to become another user in a network namespace"
    exit 77
  fi
  BELFRY_ISOLATED=1 exec unshare --net bash "$0" "$@"
fi
export BELFRY_TEST_DEVICE=sim
# shellcheck source=test/tool/common.sh
source "${BELFRY_SOURCE:?run this through make check}/test/tool/common.sh"

# The build may be where the other user cannot read.
mkdir lib
cp -r "$BELFRY_BUILD/bin" .
cp -r "$libraries" lib
chmod -R a+rX .
stranger=(setpriv --reuid 65534 --regid 65534 --clear-groups env -u UCX_BELFRY_COUNTERS "PATH=$scratch/bin:$PATH")

# Sets $job to a process that has an interface open and sends for ever.
start_job() {
  "${run[@]}" -- ucx_perftest -l -x rc_belfry -d mlx5_0:1 -t put_bw -n 2000000000 >job.out 2>&1 &
  job=$!
  await 60 has_written 1
}

writes() { belfry stat --json "$job" 2>/dev/null | jq --exit-status '[.interfaces[].counters.write] | add'; }
has_written() { count=$(writes) && ((count >= $1)); }
has_level() { belfry ps --json | jq --slurp --exit-status "any(.pid == $job and .log_level == \"$1\")"; }

# pingpong [PREFIX...]: a client, with the prefix before it, against a server of ours on the same fabric name.
pingpong() {
  start server.out "${run[@]}" --host server -- ibv_rc_pingpong -n 10 -c -p "$port"
  await 60 is_listening "$port"
  limited "$@" "${run[@]}" --host client --fault timescale=0.01 -- \
    ibv_rc_pingpong -n 10 -c -p "$port" 127.0.0.1 >client.out 2>&1
}

cannot_join() {
  pingpong
  says '^10 iters' client.out
  wait
  port=$((port + 1))
  if pingpong "${stranger[@]}"; then
    fail "the other user's messages arrived"
  fi
  says 'transport retry counter exceeded' client.out
  says_not 'iters' server.out
}

cannot_open_the_folder() {
  local hosts
  start_job
  hosts=$("${run[@]}" -- realpath --canonicalize-missing /sys/class/infiniband/mlx5_0)
  exits 0 test -r "${hosts%/hosts/*}/directory"
  exits 1 "${stranger[@]}" cat "${hosts%/hosts/*}/directory"
  says 'Permission denied' stderr.out
}

cannot_give_faults() {
  start_job
  complains 1 'no process has a simulated adapter open' "${stranger[@]}" belfry fault syndrome=0x13
  complains 1 'no process has a simulated adapter open' "${stranger[@]}" belfry fault
  exits 0 belfry fault
  says 'has been given no fault' stderr.out
  await 60 has_written $(($(writes) + 10000))
  has_no_complaint job.out
  exits 0 belfry fault syndrome=0x13
  await 60 grep --quiet "fault 'syndrome=0x13' fired" job.out
}

cannot_look_or_change_the_log() {
  start_job
  complains 1 "process $job belongs to another user" "${stranger[@]}" belfry stat "$job"
  [[ ! -s stdout.out ]]
  exits 0 "${stranger[@]}" belfry ps
  says_not "^$job " stdout.out
  complains 1 "process $job belongs to another user" "${stranger[@]}" belfry log "$job" debug
  has_level WARN
  exits 0 belfry log "$job" debug
  has_level DEBUG
}

check "joining by name" cannot_join
check "the fabric's folder" cannot_open_the_folder
check "belfry fault" cannot_give_faults
check "belfry stat, ps and log" cannot_look_or_change_the_log
finish
