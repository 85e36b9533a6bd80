# Prints the simulator's speed beside its targets, from lines of TRANSPORT, CASE, SIDE, METRIC and VALUE.

function row(title, ours, peer, comparison, target,    ratio) {
  ratio = peer > 0 ? ours / peer : 0
  printf "| %-49s | %9.2f | %9.2f | %6.2f | %-6s%s |\n", title, ours, peer, ratio, comparison " " target,
    ((comparison == "<=" ? ratio > target : ratio < target) ? " !" : "  ")
}

BEGIN { FS = "\t" }
{
  key = $1 SUBSEP $2 SUBSEP $4
  if (!(key in value) || ($4 ~ /millions|megabytes/ ? $5 > value[key] : $5 < value[key])) value[key] = $5
}

END {
  printf "| %-49s | %9s | %9s | %6s | %-8s |\n", "", "rc_belfry", "peer", "ratio", "target"
  print "| ------------------------------------------------- | --------- | --------- | ------ | -------- |"
  latency = value["rc_belfry", "am_lat/8", "microseconds"]
  row("8 B am_lat, microseconds, beside tcp", latency, value["tcp", "am_lat/8", "microseconds"], "<=", 0.2)
  row("8 B am_lat, microseconds, beside posix", latency, value["posix", "am_lat/8", "microseconds"], "<=", 3)
  row("8 B am_bw, million messages/s, beside tcp", value["rc_belfry", "am_bw/8", "millions"],
    value["tcp", "am_bw/8", "millions"], ">=", 30)
  row("1 MiB put_bw, MiB/s, beside cma", value["rc_belfry", "put_bw/1048576", "megabytes"],
    value["cma", "put_bw/1048576", "megabytes"], ">=", 0.8)
  row("ns per message, 10,000 idle endpoints beside one", value["rc_belfry", "am_short/8/idle=10000", "overall"],
    value["rc_belfry", "am_short/8/idle=1", "overall"], "<=", 1.1)
  row("per cent of a core while asleep, beside the limit", value["rc_belfry", "sleep", "percent"], 1, "<=", 1)
}
