#!/bin/bash
# belfry run: the command, the device and the environment.
# shellcheck source=test/tool/common.sh disable=SC2016
source "$BELFRY_SOURCE/test/tool/common.sh"

loader=$libraries/libbelfry_loader.so
simulator=$libraries/libbelfry_sim.so

# environment COMMAND...: the variables that it gives to a command after it.
environment() { exits 0 "$@" env; }
has() { grep --quiet --line-regexp --fixed-strings -- "$1" stdout.out || fail "no $1"; }

passes_arguments_unchanged() {
  exits 0 "${run[@]}" -- printf '<%s>' '[a,b]' '' -- --help %% ++ 'x y'
  prints '<[a,b]><><--><--help><%%><++><x y>'
  is_quiet
  exits 0 belfry run --strict --device=SIM echo --device run -- -h
  prints '--device run -- -h'
}

passes_status_and_signals() {
  exits 42 "${run[@]}" -- sh -c 'exit 42'
  exits 143 "${run[@]}" -- sh -c 'kill -TERM $$'
  "${run[@]}" -- sh -c 'trap "exit 7" USR1; echo $$ >pid.out; while sleep 0.05; do :; done' &
  await 60 test -s pid.out
  kill -USR1 $!
  wait $! || [[ $? == 7 && $(<pid.out) == "$!" ]]
}

names_what_cannot_run() {
  complains 127 "cannot run 'absent'" "${run[@]}" -- absent
  complains 126 'Permission denied' "${run[@]}" -- /dev/null
  complains 2 'needs a command' "${run[@]}" --
  mkdir -p copy/bin 'a b/bin'
  cp "$BELFRY_BUILD/bin/belfry" copy/bin
  complains 125 'installation is incomplete' copy/bin/belfry run true
  cp "$BELFRY_BUILD/bin/belfry" 'a b/bin'
  ln -s "$BELFRY_BUILD/lib" 'a b/lib'
  complains 125 'no space or colon' 'a b/bin/belfry' run true
}

refuses_bad_simulator_settings() {
  complains 2 syndrom "${run[@]}" --fault syndrom=0x13 -- true
  complains 2 mtu "${run[@]}" --host mtu=1000 -- true
  complains 2 sideways env BELFRY_SIM_STEP=sideways "${run[@]}" -- true
}

keeps_preloads_and_nests() {
  environment env "LD_PRELOAD=${preloaded}libm.so.6 libdl.so.2" "${run[@]}" --link roce --fault loss=1% --fault timescale=0.5 -- \
    belfry run --step manual --
  has "LD_PRELOAD=${preloaded}libm.so.6:libdl.so.2:$loader:$simulator"
  has BELFRY_SIM_LINK=roce
  has BELFRY_SIM_STEP=manual
  has 'BELFRY_SIM_FAULT=loss=1%;timescale=0.5'
  says_not '^belfry:' stderr.out
}

falls_back_in_one_line() {
  complains 0 'using the simulated one' belfry run -- belfry run -- ibv_devices
  says mlx5_0 stdout.out
  exits 0 env MPI_LOCALRANKID=1 belfry run -- true
  is_quiet
  complains 125 'no mlx5 adapter' belfry run --device hw -- true
  complains 125 'no mlx5 adapter' "${run[@]}" -- belfry run --device hw -- true
}

takes_an_adapter() {
  environment "${with_adapter[@]}" belfry run --
  has "LD_PRELOAD=$preloaded$scratch/libadapter.so:$loader"
  says_not 'NOLOCAL|ucx_priority' stdout.out
  is_quiet
  exits 0 "${with_adapter[@]}" BELFRY_SIM_HOST=devices=2,state=down+active belfry run -- true
  complains 125 '--fault is for the simulator' "${with_adapter[@]}" belfry run --fault loss=1% -- true
}

refuses_an_unusable_adapter() {
  complains 125 'mlx5_0 is unusable.*Permission denied' "${with_adapter[@]}" BELFRY_SIM_HOST=node=denied belfry run -- true
  complains 125 'uverbs0: No such file' "${with_adapter[@]}" BELFRY_SIM_HOST=node=missing belfry run -- true
  complains 125 'no port is active' "${with_adapter[@]}" BELFRY_SIM_HOST=state=init belfry run -- true
}

keeps_the_users_choices() {
  mkdir -p home/.openmpi
  printf '# mine\r\n  osc = rdma # why not\r\n' >home/.openmpi/mca-params.conf
  echo UCX_TLS=dc_belfry,ud_belfry >home/ucx.conf
  environment env HOME=home OMPI_MCA_pml=ob1 OMPI_MCA_pml_ucx_tls=x "${run[@]}" --
  has OMPI_MCA_pml=ob1
  has OMPI_MCA_opal_common_ucx_devices=any
  says_not '^(UCX_TLS|OMPI_MCA_osc|OMPI_MCA_opal_common_ucx_tls)=' stdout.out
  is_quiet
}

# A variable of ours would win over the file.
reads_ucx_conf_as_ucx_does() {
  local line
  mkdir -p conf
  for line in $'\xef\xbb\xbfUCX_TLS=self,dc_belfry\r' 'UCX_TLS: self,dc_belfry' 'UCX_TLS = self,dc_belfry ; mine'; do
    echo "$line" >conf/ucx.conf
    exits 0 env UCX_CONFIG_DIR=conf "${run[@]}" -- ucx_info -c
    has UCX_TLS=self,dc_belfry
    is_quiet
  done
}

# The inner run revises the outer one's settings, and keeps what the user has changed between them.
nests_on_another_device() {
  environment "${with_adapter[@]}" belfry run -- env OMPI_MCA_pml=ob1 "${run[@]}" --
  has UCX_TLS=rc_belfry,dc_belfry,ud_belfry,self,tcp
  has OMPI_MCA_pml=ob1
  environment "${with_adapter[@]}" "${run[@]}" -- belfry run --device hw --
  says '^UCX_TLS=\^rc_mlx5' stdout.out
  says_not 'NOLOCAL|libbelfry_sim' stdout.out
}

mpi_jobs_get_no_tcp() {
  ln -sf /usr/bin/env mpiexec.any
  environment "${run[@]}" -- timeout 60 ./mpiexec.any
  has UCX_TLS=rc_belfry,dc_belfry,ud_belfry,self
  environment "${run[@]}" -- env PMIX_RANK=3 belfry run --
  has UCX_TLS=rc_belfry,dc_belfry,ud_belfry,self
}

warns_of_tls_without_us() {
  complains 0 'UCX_TLS=rc_x,sm leaves Belfry out' env UCX_TLS=rc_x,sm "${run[@]}" -- printenv UCX_TLS
  prints rc_x,sm
  complains 0 'add ud_belfry' env UCX_TLS=rc_belfry "${run[@]}" -- true
}

# The lanes that UCP chooses towards another host, and towards this one.
ours_win_on_an_adapter() {
  local on_adapter=("${with_adapter[@]}" belfry run --)
  exits 0 "${on_adapter[@]}" ucx_info -e -u tra -P inter
  says 'lane.*rc_belfry' stdout.out
  has_no_complaint stdout.out
  says_not 'lane.*(_verbs|_mlx5|tcp)/' stdout.out
  exits 0 "${on_adapter[@]}" ucx_info -e -u tra -P inter -n 10000
  says 'lane.*dc_belfry' stdout.out
  says_not 'lane.*(_verbs|_mlx5|tcp)/' stdout.out
  exits 0 "${on_adapter[@]}" ucx_info -e -u t -P intra
  says 'lane.*(posix|sysv).* am' stdout.out
}

reaches_a_peer_without_belfry() {
  start server.out "${with_adapter[@]}" UCX_TLS=ib ucx_perftest -p "$port"
  await 60 is_listening "$port"
  exits 0 "${with_adapter[@]}" UCX_LOG_LEVEL=info belfry run -- ucx_perftest -p "$port" 127.0.0.1 -t tag_lat -n 100 -w 1
  wait $!
  says 'tag.*rc_verbs' stdout.out
}

# Shared memory is off, as it would be between hosts.
listens_on_an_adapter() {
  local demo=("${with_adapter[@]}" UCX_SHM_DEVICES= belfry run -- io_demo -q -d 16:100000)
  start server.out "${demo[@]}" -p "$port"
  await 60 is_listening "$port"
  exits 0 "${demo[@]}" -o read,write -i 200 "127.0.0.1:$port"
  carried rc_belfry send 200
}

stock_transports_still_run() { perftest loopback 100 -x rc_mlx5 -d mlx5_0:1 -t am_lat; }

check "arguments" passes_arguments_unchanged
check "exit status and signals" passes_status_and_signals
check "commands that cannot run" names_what_cannot_run
check "bad simulator settings" refuses_bad_simulator_settings
check "preloads and nesting" keeps_preloads_and_nests
if [[ -d /sys/bus/pci/drivers/mlx5_core ]]; then
  echo "skipped: no adapter, because this host may have one"
else
  check "no adapter" falls_back_in_one_line
fi
check "an adapter" takes_an_adapter
check "an unusable adapter" refuses_an_unusable_adapter
check "the user's choices" keeps_the_users_choices
check "ucx.conf" reads_ucx_conf_as_ucx_does
check "nesting on another device" nests_on_another_device
check "MPI jobs" mpi_jobs_get_no_tcp
check "UCX_TLS without us" warns_of_tls_without_us
check "UCP's choice on an adapter" ours_win_on_an_adapter
check "a peer without Belfry" reaches_a_peer_without_belfry
check "a listener on an adapter" listens_on_an_adapter
check "stock transports" stock_transports_still_run
finish
