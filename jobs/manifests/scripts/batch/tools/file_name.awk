# Expands the pattern in its second argument, such as %x-%4j.out. Each further argument is a letter, = and its value.
BEGIN {
  for (i = 3; i < ARGC; i++) value[substr(ARGV[i], 1, 1)] = substr(ARGV[i], 3)
  value["%"] = "%"
  value["J"] = value["j"] (value["s"] == "batch" ? "" : "." value["s"])
  for (rest = ARGV[2]; match(rest, /%[0-9]?[0-9]?[%AaJjNnstux]/); rest = substr(rest, RSTART + RLENGTH)) {
    text = value[substr(rest, RSTART + RLENGTH - 1, 1)]
    while (text ~ /^[0-9]/ && length(text) < substr(rest, RSTART + 1, RLENGTH - 2) + 0) text = "0" text
    name = name substr(rest, 1, RSTART - 1) text
  }
  print name rest
}
