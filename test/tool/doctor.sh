#!/bin/bash
# belfry doctor: each finding, on a simulator that is set up wrong.
# shellcheck source=test/tool/common.sh
source "$BELFRY_SOURCE/test/tool/common.sh"

doctor=(belfry doctor --device sim)

# finds STATUS PATTERN COMMAND...: a finding and the lines under it count as one line.
finds() {
  exits "$1" "${@:3}"
  sed --null-data 's/\n  */ /g' stdout.out >findings.out
  says "^$2" findings.out
}
also() { says "^$1" findings.out; }

healthy_host() {
  exits 0 "${doctor[@]}" --json "$@"
  is_quiet
  jq --exit-status '.ready and .device == "sim" and all(.findings[]; .verdict == "ok" or .check == "memlock") and
    [.findings[].check] == ["ucx", "device", "port", "gid", "memlock", "selftest", "selftest", "selftest"]' stdout.out
  says 'rc_belfry on mlx5_0:1' stdout.out
  says '"32 operations are right; a write past' stdout.out
  carried rc_belfry atomic 40
  carried dc_belfry read 10
  carried ud_belfry send 5000
  carried rc_belfry send_errors 1
}

# As in `srun belfry doctor`, with a job's settings.
inside_a_job() {
  PMI_RANK=0 UCX_BELFRY_FREEZE_ON_ERROR=y UCX_BELFRY_REPORT_FILE=reports UCX_LOG_FILE=log healthy_host "$@"
  [[ ! -e reports ]]
}

wrong_ucx() {
  finds 1 "failure ucx .*for UCX 1.$BELFRY_UCX_MINOR, but the library is UCX 1\..*--with-ucx" \
    env "LD_LIBRARY_PATH=$1" "${doctor[@]}"
  also 'ok +port'
  says_not selftest stdout.out
}

broken_ucx() {
  mkdir -p broken
  echo >broken/libucp.so.0
  finds 1 'failure ucx .*could not start.*libucp.so.0' env LD_LIBRARY_PATH=broken "${doctor[@]}"
}

other_settings() {
  mkdir -p other
  printf '#!/bin/sh\necho "# Version 1.9.0"\n' >other/ucx_info
  chmod +x other/ucx_info
  finds 1 'warning ucx .*UCX 1\.9\.0' env "PATH=$scratch/other:$PATH" UCX_TLS=tcp UCX_NET_DEVICES=mlx5_0:1 \
    "${doctor[@]}" --host devices=0
  also 'hint +settings UCX_NET_DEVICES=mlx5_0:1 leaves UCP listeners no interface'
  also 'warning settings UCX_TLS=tcp leaves Belfry out'
  also 'failure device +no mlx5 adapter'
  also 'Not ready'
}

device_files() {
  finds 1 'warning device +mlx5_0: /dev/infiniband/uverbs0: Permission denied fix: let this user' "${doctor[@]}" --host node=denied
  finds 1 'warning device .*No such file.*container' "${doctor[@]}" --host node=missing
}

ports() {
  finds 1 'warning port +mlx5_0:1: not active.*cable' "${doctor[@]}" --host ports=2,state=down+init
  also 'warning port +mlx5_0:2: not active.*opensm'
  also 'failure port +no port is usable'
  finds 1 "warning port .*'ip link set'" "${doctor[@]}" --host link=roce,state=down
}

hints_do_not_fail() {
  finds 0 'hint +port +mlx5_0:2: active, RoCE, MTU 1024.*4200' \
    "${doctor[@]}" --host ports=2,state=down+active,link=roce,mtu=1024,gids=link-local,iommu=on,acs=on
  also 'warning gid .*index 1, fe80.*link-local.*IP address'
  also 'hint +iommu .*iommu=pt'
  also 'hint +acs +mlx5_0: bridge [0-9a-f:.]+ redirects'
  also 'ok +selftest ud_belfry on mlx5_0:2'
  also 'Ready on the simulated adapter: 0 failures, 2 warnings'
}

# These need no self-test, so they ask the probe alone.
host_says() {
  exits 0 "${run[@]}" --host "$1" -- "$libraries/belfry-probe" host
  says "^$2" stdout.out
}

gids_and_partitions() {
  host_says link=roce,iommu=passthrough 'ok.gid.*index 3, ::ffff:.*routable IPv4'
  says_not '^hint.(iommu|acs)' stdout.out
  host_says link=roce,gids=ipv4/v1 'warning.gid.*RoCE v1'
  UCX_IB_GID_INDEX=' 2' host_says link=roce 'warning.gid.*index 2.*unset UCX_IB_GID_INDEX'
  UCX_IB_GID_INDEX=9 host_says link=roce 'failure.port.*UCX_IB_GID_INDEX=9 names no GID'
  UCX_IB_GID_INDEX=third host_says link=roce 'failure.port.*UCX_IB_GID_INDEX=third'
  host_says link=roce,gids=none 'failure.port.*no GID'
  host_says pkeys=0x7fff 'warning.port.*limited member'
  UCX_IB_PKEY=0x12 host_says pkeys=0xffff 'failure.port.*UCX_IB_PKEY=0x12'
}

# The kernel refuses a path from a GID of another network namespace with ENODEV.
gids_in_a_container() {
  local host=link=roce,gids=127.0.0.2/v2+127.0.0.3/v2 refusal=quiet,command=create_ah,errno=ENODEV
  BELFRY_SIM_FAULT=$refusal host_says $host 'ok.gid.*index 1, ::ffff:127.0.0.3'
  BELFRY_SIM_FAULT=$refusal,count=all host_says $host 'failure.port.*another network namespace'
  BELFRY_SIM_FAULT=quiet,command=create_ah host_says $host 'ok.gid.*index 0'
}

locked_memory() {
  ulimit -l 64
  finds 1 'failure memlock .*64 KiB.*limits.conf' "${doctor[@]}" --host memlock=rlimit
  host_says memlock=unlimited 'ok.memlock.*does not bind'
}

faulty_adapter() {
  finds 1 'failure selftest rc_belfry on mlx5_0:1: get_bcopy: .*\(synd 0x14' \
    "${doctor[@]}" --fault syndrome=0x14,opcode=read,qp=rc
  also 'ok +selftest dc_belfry'
}

older_adapter() {
  finds 0 'warning selftest dc_belfry on mlx5_0:1: not offered' "${doctor[@]}" --host part=4113,atomics=plain
  also 'ok +selftest rc_belfry on mlx5_0:1: 15 operations'
}

check "a healthy host" healthy_host
check "a healthy RoCE host, inside a job" inside_a_job --link roce
[[ $BELFRY_UCX_PREFIX == /usr ]] || : "${BELFRY_OTHER_UCX:=/usr}"
if other=$(find "${BELFRY_OTHER_UCX:-/nowhere}/lib" -maxdepth 2 -name libucp.so.0 -printf %h -quit 2>&1) && [[ $other ]]; then
  check "another UCX" wrong_ucx "$other"
else
  echo "skipped: another UCX, for want of BELFRY_OTHER_UCX"
fi
check "a broken UCX" broken_ucx
check "settings, and no adapter" other_settings
check "device files" device_files
check "ports" ports
check "hints" hints_do_not_fail
check "GIDs and partitions" gids_and_partitions
check "GIDs in a container" gids_in_a_container
check "locked memory" locked_memory
check "a faulty adapter" faulty_adapter
check "an older adapter" older_adapter
finish
