#!/bin/bash
# The command as a whole, and the subcommands that act on a running job.
# shellcheck source=test/tool/common.sh
source "$BELFRY_SOURCE/test/tool/common.sh"

subcommands=$(belfry --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]\+\) .*/\1/p')

options_of() { belfry "$1" --help | sed -n 's/^  \(-.,\)\?\(--[a-z-]\+\) .*/\2/p'; }

version_and_usage() {
  exits 0 belfry --version
  says "^belfry [0-9.]+ for UCX 1\.$BELFRY_UCX_MINOR$" stdout.out
  exits 2 belfry
  says '^Usage: ' stderr.out
  complains 2 "'12x' is not a process id" belfry stat 12x
  complains 2 'LEVEL is required' belfry log 12
  complains 2 "'' is not a process id" belfry stat ''
  complains 2 'loud not in .*debug' belfry log 12 loud
  complains 2 "unknown option '--json'; see 'belfry --help'" belfry --json ps
  exits 0 belfry help stat
  says '^Usage: belfry stat' stdout.out
}

suggests_names() {
  complains 2 "did you mean 'doctor'" belfry docter
  complains 2 "did you mean 'explain'" belfry EXPLAIN x.log
  complains 2 "did you mean '--device'" belfry run --devcie sim -- true
  complains 2 "did you mean '--json'" belfry ps --jsno
  complains 2 "'.x1b.2Jxyzzy'; see 'belfry --help'" belfry $'\e[2Jxyzzy'
}

# complete_line WORD...: what bash offers for the last of the words after "belfry".
complete_line() {
  local COMP_WORDS=(belfry "$@") COMP_CWORD=$# COMP_LINE="belfry $*" COMP_POINT COMPREPLY=()
  COMP_POINT=${#COMP_LINE}
  set +eu
  # shellcheck source=/dev/null
  source /usr/share/bash-completion/bash_completion && source "$BELFRY_SOURCE/src/tool/belfry.bash"
  _belfry belfry "${*: -1}" "${COMP_WORDS[-2]}"
  printf '%s\n' "${COMPREPLY[@]}" | sort --unique
}
completes() { [[ $(complete_line "${@:2}") == "$(sort <<<"$1")" ]] || fail "'${*:2}' completes to: $(complete_line "${@:2}")"; }

everything_is_documented() {
  local subcommand option
  MANWIDTH=200 exits 0 man --warnings --local-file "$BELFRY_SOURCE/src/tool/belfry.1"
  is_quiet
  [[ $(wc --words <<<"$subcommands") == 7 ]]
  for subcommand in $subcommands; do
    belfry "$subcommand" --help >help.out
    says "^  .*belfry $subcommand" help.out
    says "belfry $subcommand" stdout.out
    says "belfry $subcommand" "$BELFRY_SOURCE/docs/command.md"
    for option in $(options_of "$subcommand"); do
      says "$option" stdout.out
    done
  done
}

completion() {
  completes "$subcommands" ''
  completes "$(options_of doctor)" doctor --
  completes $'auto\nsim\nhw' run --strict --device ''
  completes $'diag\ndebug\ndata' log 12 d
  completes ucx_info run --device sim -- ucx_inf
}

colour_only_on_a_terminal() {
  local doctor='belfry doctor --device sim --host devices=0'
  TERM=xterm NO_COLOR='' exits 1 script --quiet --return --command "$doctor" /dev/null
  says $'\e.31mfailure' stdout.out
  TERM=xterm NO_COLOR=1 exits 1 script --quiet --return --command "$doctor" /dev/null
  says_not $'\e' stdout.out
  TERM=xterm NO_COLOR='' exits 1 sh -c "$doctor"
  says_not $'\e' stdout.out
}

has_sent() { belfry stat --json "$1" 2>/dev/null | jq --exit-status '.interfaces[0].counters.write > 100' >/dev/null; }
is_stuck() { belfry stat "$1" >stat.out && grep --quiet 'pid [0-9]* .* RDMA_WRITE' stat.out; }

# What a person with a hung job does. UCX_RC_TIMEOUT keeps it hung.
looks_into_a_hung_job() {
  local job=(env UCX_RC_TIMEOUT=100s "${run[@]}" -- ucx_perftest -p "$port" -x rc_belfry -d mlx5_0:1) client
  start server.out "${job[@]}"
  await 60 is_listening "$port"
  "${job[@]}" 127.0.0.1 -t put_bw -n 2000000000 >client.out 2>&1 &
  client=$!
  await 60 has_sent "$client"
  exits 0 belfry ps
  says "^$client +ucx_perftest +- +WARN +1 +rc_belfry/mlx5_0:1" stdout.out
  completes "$client" stat "$client"

  exits 0 belfry fault "partition,pid=$client"
  says 'given to 2 processes' stdout.out
  await 60 is_stuck "$client"
  exits 0 belfry fault
  says '[1-9][0-9]*  partition' stdout.out

  complains 1 'cannot write' sh -c "belfry stat --json $client >/dev/full"
  exits 0 belfry log "$client" debug
  belfry ps --json | jq --slurp --exit-status "any(.pid == $client and .log_level == \"DEBUG\")"
  kill -KILL "$client"
  wait "$client" || true
  complains 1 "there is no process $client" belfry stat "$client"
}

faults_need_a_fabric() {
  complains 1 empty belfry fault --fabric empty loss=1%
  complains 2 lsos belfry fault lsos=1%
}

check "version and usage" version_and_usage
check "suggestions" suggests_names
check "help, manual page and docs" everything_is_documented
check "completion" completion
check "colour" colour_only_on_a_terminal
check "a hung job" looks_into_a_hung_job
check "faults" faults_need_a_fabric
finish
