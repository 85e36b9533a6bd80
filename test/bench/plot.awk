# Draws the size sweep as SVG, from lines of TRANSPORT, CASE, SIDE, METRIC and VALUE.

function x_of(panel, size) { return 50 + 400 * panel + 340 * log(size) / log(2 ^ 24) }
function y_of(ratio) { return 250 - 200 * ratio / top }
function text(x, y, anchor, words) { printf "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, words }
function line(x1, y1, x2, y2, style) { printf "<path d=\"M%d %dL%d %d\" %s/>\n", x1, y1, x2, y2, style }
function ratio_of(series, size) { return cost[series, size, "belfry"] / cost[series, size, "mlx5"] }

function axes(panel, heading,    ratio, i, labels) {
  text(x_of(panel, 4096), 35, "middle", heading)
  for (ratio = 0; ratio <= top; ratio += 0.25) {
    line(x_of(panel, 1), y_of(ratio), x_of(panel, 2 ^ 24), y_of(ratio), "stroke=\"" (ratio == 1 ? "#444" : "#ddd") "\"")
    text(x_of(panel, 1) - 6, y_of(ratio) + 4, "end", ratio)
  }
  split("1 B,16 B,256 B,4 KiB,64 KiB,1 MiB,16 MiB", labels, ",")
  for (i = 1; i <= 7; i++) text(x_of(panel, 16 ^ (i - 1)), 268, "middle", labels[i])
}

function curve(panel, family, kind, dashes,    series, i, size, points) {
  series = family SUBSEP kind
  for (i = 1; i <= count[series]; i++) {
    size = sizes[series, i]
    if (cost[series, size, "belfry"] && cost[series, size, "mlx5"])
      points = points sprintf("%d,%d ", x_of(panel, size), y_of(ratio_of(series, size)))
  }
  printf "<polyline points=\"%s\" fill=\"none\" stroke=\"%s\" stroke-width=\"2\" stroke-dasharray=\"%s\"/>\n",
    points, colour[family], dashes
}

BEGIN { FS = "\t"; top = 1 }

$4 == "instructions" && $2 ~ /^((am_short_iov|am_bcopy|put_short|ucp_tag)\/[0-9]+|put_zcopy\/[0-9]+\/completion)$/ {
  if (($1, $2, $3) in seen) next
  seen[$1, $2, $3]
  split($1, transport, "_"); split($2, name, "/"); split(name[1], kind, "_")
  series = transport[1] SUBSEP kind[1]
  if (!((series, name[2]) in known)) {
    known[series, name[2]]
    for (i = ++count[series]; i > 1 && sizes[series, i - 1] > name[2] + 0; i--) sizes[series, i] = sizes[series, i - 1]
    sizes[series, i] = name[2] + 0
  }
  cost[series, name[2], transport[2]] += $5
}

END {
  for (key in known) if (cost[key, "mlx5"]) while (cost[key, "belfry"] > top * cost[key, "mlx5"]) top += 0.25
  colour["rc"] = "#0072b2"; colour["dc"] = "#d55e00"; colour["ud"] = "#009e73"
  print "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 820 300\" font-family=\"sans-serif\" font-size=\"12\">"
  print "<rect width=\"820\" height=\"300\" fill=\"#fff\"/>"
  text(410, 16, "middle", "Belfry's instructions per message as a share of stock UCX's, both ends together")
  axes(0, "UCT: active messages (solid) and puts (dashed)")
  axes(1, "UCP tag messages, with UCP's own work")
  split("rc dc ud", families, " ")
  for (f = 1; f <= 3; f++) {
    curve(0, families[f], "am", "none"); curve(0, families[f], "put", "5 3"); curve(1, families[f], "ucp", "none")
    line(220 + 80 * f, 286, 245 + 80 * f, 286, "stroke=\"" colour[families[f]] "\" stroke-width=\"2\"")
    text(250 + 80 * f, 290, "start", toupper(families[f]))
  }
  print "</svg>"
}
