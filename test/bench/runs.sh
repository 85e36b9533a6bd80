# shellcheck shell=bash disable=SC2154  # contrib/bench sets the options
# Starts the measuring programs. Each adds lines of TRANSPORT, CASE, SIDE, METRIC and VALUE to section.tsv.

simulated=(belfry run --device sim --fabric "bench-$$")
simulator_options=()
step=manual
program=test/bench/host_cost

failed() {
  echo "bench: $1 failed:" >&2
  tail -n 8 "$2" >&2
  failures=$((failures + 1))
}

# UCP wires RC up over datagrams.
ucp_transports() { if [[ $1 == rc_* ]]; then echo "$1,ud_${1#*_}"; else echo "$1"; fi; }

# one_pass PASS TRANSPORT CASE...: two may run at once, so it writes whole lines.
one_pass() {
  local options=(--step "$step" "${simulator_options[@]}") tool=()
  case $1 in
    device) options+=(--strict) ;;
    time) tool=(taskset --cpu-list 0) ;;
    # Callgrind would count "rep movsb" as an instruction for each byte.
    instructions) tool=(env GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x7fffffff UCX_BUILTIN_MEMCPY_MIN=inf
      valgrind --quiet --tool=callgrind --instr-atstart=no --collect-atstart=no --dump-instr=yes
      --compress-pos=no --compress-strings=no --fair-sched=yes "--callgrind-out-file=$out/$2.%p") ;;
  esac
  UCX_TLS=$(ucp_transports "$2") "${simulated[@]}" "${options[@]}" -- "${tool[@]}" "$build/$program" "$1" "$2" "$out" "${@:3}" \
    2>"$out/$2.$1.log" | grep --line-buffered "^$2"$'\t' >>"$out/section.tsv"
  return "${PIPESTATUS[0]}"
}

# host_cost CASE...: ours and stock take turns at the clock. Counts do not depend on load, so they run at once.
host_cost() {
  local pass transport side turn
  local -A running
  for pass in "${passes[@]}"; do
    for transport in "${transports[@]}"; do
      running=()
      for ((turn = 0; turn < turns; turn++)); do
        for side in "${sides[@]/#/${transport}_}"; do
          if [[ $pass == time ]]; then
            one_pass "$pass" "$side" "$@" || failed "$side" "$out/$side.$pass.log"
          elif ((turn == 0)); then
            { one_pass "$pass" "$side" "$@" || exit; } &
            running[$side]=$!
          fi
        done
      done
      for side in "${!running[@]}"; do
        wait "${running[$side]}" || failed "$side" "$out/$side.$pass.log"
      done
    done
  done
}

# Prints the time or the rate of one ucx_perftest run. With --server there is only the server's half.
# perftest TRANSPORT METRIC TEST SIZE ITERATIONS [OPTION...]
perftest() {
  local log=$out/perftest.log launch=(belfry run --) options=(-t "$3" -s "$4" -n "$5" -w "$(($5 / 10))" -f -v "${@:6}") pid
  [[ $mode != measure ]] || launch=("${simulated[@]}" --)
  case $1 in
    tcp) launch=() options+=(-x tcp -d lo) ;;
    posix | cma) launch=() options+=(-x "$1" -d memory) ;;
    *) [[ $3 =~ ^(tag|ucp)_ ]] || options+=(-x "$1" -d "$device") ;;
  esac
  launch=(timeout --foreground 300 env "UCX_TLS=$(ucp_transports "$1")" "UCX_NET_DEVICES=$device" "${launch[@]}" ucx_perftest -p "$port" "${options[@]}")
  case $mode in
    server)
      echo "Serving $3 over $1" >&2
      "${launch[@]}" >"$log" 2>&1 || failed "$3 over $1" "$log"
      return
      ;;
    client) await 300 reaches_server "${launch[@]}" "$server" || die "no server on $server" ;;
    measure)
      "${launch[@]}" -c 0 >"$out/server.log" 2>&1 &
      pid=$!
      if ! { await 30 is_listening "$port" && "${launch[@]}" -c 1 127.0.0.1 >"$log" 2>&1; }; then
        kill "$pid" 2>/dev/null || true
      fi
      wait "$pid" || true
      ;;
  esac
  awk -F, -v transport="$1" -v name="$3/$4" -v metric="$2" '
    /^ *[0-9]+,/ { value = metric == "microseconds" ? $2 : metric == "megabytes" ? $6 : $8 / 1e6 }
    END { if (value == "") exit 1; print transport "\t" name "\tsend\t" metric "\t" value + 0 }' \
    "$log" >>"$out/section.tsv" || failed "$3 over $1" "$log"
}

# in_turns "TRANSPORT..." METRIC TEST SIZE ITERATIONS [OPTION...]
in_turns() {
  local turn name
  for ((turn = 0; turn < turns; turn++)); do
    for name in $1; do
      perftest "$name" "${@:2}"
    done
  done
}

reaches_server() { "$@" >"$out/perftest.log" 2>&1 || ! grep -q 'Connection refused' "$out/perftest.log"; }

# show TITLE METRIC[<=RATIO|>=RATIO]...: prints the lines gathered so far as a table.
show() {
  printf '\n%s\n\n' "$1"
  awk -f "$top/test/bench/table.awk" -v columns="${*:2}" "$out/section.tsv"
  cat "$out/section.tsv" >>"$out/results.tsv"
  : >"$out/section.tsv"
}
