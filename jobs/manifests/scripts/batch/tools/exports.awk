# Prints the variables that srun's --export passes on, as arguments for env. The option's value is in EXPORTS, and the
# arguments after the first are the variables that the caller has changed.
BEGIN {
  for (i = split(ENVIRON["EXPORTS"], items, ","); i > 0; i--) is_named[items[i]] = 1
  has_all = "ALL" in is_named
  for (i = 2; i < ARGC; i++) {
    name = substr(ARGV[i], 1, index(ARGV[i], "=") - 1)
    if (has_all || name in is_named || name ~ /^SLURM_/) printf "%s ", quote(ARGV[i])
  }
  for (item in is_named) {
    name = substr(item, 1, index(item, "=") - 1)
    if (name != "" && !(has_all && name in ENVIRON)) printf "%s ", quote(item)
  }
}
