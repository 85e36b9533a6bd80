# Compares instruction counts with the baseline, which is the first file. Both have lines of UCX VERSION,
# TRANSPORT, CASE, SIDE and COUNT. Fails if one grew by more than 5%, is new, or was not measured.

BEGIN { FS = "\t" }
{ row = $2 " " $3 " " $4 }
FILENAME == ARGV[1] { if ($1 == version "") baseline[row] = $5; next }

!(row in baseline) { print row ": " $5 " instructions, and no baseline for UCX " version; bad++; next }

{
  if ($5 > 1.05 * baseline[row]) bad++
  if ($5 > 1.05 * baseline[row] || $5 < 0.95 * baseline[row])
    printf "%s: %s instructions, %+.1f%% from %s\n", row, $5, 100 * ($5 / baseline[row] - 1), baseline[row]
  delete baseline[row]
  checked++
}

END {
  for (row in baseline) { print row ": not measured"; bad++ }
  if (bad) print "If that is as it should be, run contrib/bench --write-baseline"
  else print "None of " checked " instruction counts is more than 5% above its baseline"
  exit (bad > 0)
}
