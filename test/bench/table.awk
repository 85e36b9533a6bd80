# Prints lines of TRANSPORT, CASE, SIDE, METRIC and VALUE as a Markdown table of "ours / stock = ratio".
# The variable `columns` lists the metrics, each with an optional target such as "<=0.5".
# Of repeated measurements, the best counts.

function figure(value) {
  return sprintf(value >= 20 || value == int(value) ? "%.0f" : value >= 2 ? "%.1f" : "%.2f", value)
}

function cell(row, metric,    ours, stock, ratio, missed) {
  ours = (row, metric, "belfry") in values ? values[row, metric, "belfry"] : "-"
  stock = (row, metric, "mlx5") in values ? values[row, metric, "mlx5"] : "-"
  if (ours == "-") return stock == "-" ? "" : "- / " figure(stock)
  if (stock == "-") return figure(ours)
  if (stock == 0) return figure(ours) " / 0" (ours >= 0.005 && metric in most ? " !" : "")
  ratio = sprintf("%.2f", ours / stock)
  missed = (metric in most && ratio + 0 > most[metric]) || (metric in least && ratio + 0 < least[metric])
  return figure(ours) " / " figure(stock) " = " ratio (missed ? " !" : "")
}

function put(line, column, text) {
  cells[line, column] = text
  if (length(text) > width[column]) width[column] = length(text)
}

function print_line(line,    column, text) {
  for (column = 0; column <= shown; column++) text = text sprintf("| %-" width[column] "s ", cells[line, column])
  print text "|"
}

BEGIN {
  FS = "\t"
  title["nanoseconds"] = "host ns"; title["overall"] = "ns with simulator"; title["cqes"] = "CQEs"
  title["commands"] = "kernel commands"; title["tracing"] = "of them for tracing"
  title["millions"] = "million messages/s"; title["megabytes"] = "MiB/s"
}

{
  split($1, transport, "_")
  row = transport[1] " " $2 ($3 == "receive" ? " receive" : "")
  if (!(row in known)) {
    known[row]
    rows[transport[1], ++count[transport[1]]] = row
  }
  key = row SUBSEP $4 SUBSEP transport[2]
  if (!(key in values) || ($4 ~ /millions|megabytes/ ? $5 > values[key] : $5 < values[key])) values[key] = $5
  measured[$4]
}

END {
  total = split(columns, specs, " ")
  for (i = 1; i <= total; i++) {
    split(specs[i], parts, /[<>]=/)
    if (specs[i] ~ /</) most[parts[1]] = parts[2] + 0
    if (specs[i] ~ />/) least[parts[1]] = parts[2] + 0
    if (parts[1] in measured) {
      metrics[++shown] = parts[1]
      put(0, shown, parts[1] in title ? title[parts[1]] : parts[1])
    }
  }
  split("rc dc ud", families, " ")
  for (f = 1; f <= 3; f++) {
    for (r = 1; r <= count[families[f]]; r++) {
      put(++lines, 0, rows[families[f], r])
      for (column = 1; column <= shown; column++) put(lines, column, cell(rows[families[f], r], metrics[column]))
    }
  }
  for (column = 0; column <= shown; column++) {
    cells["rule", column] = sprintf("%" width[column] "s", "")
    gsub(/ /, "-", cells["rule", column])
  }
  print_line(0)
  print_line("rule")
  for (line = 1; line <= lines; line++) print_line(line)
}
