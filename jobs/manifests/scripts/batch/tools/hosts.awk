# Prints the host names of the list in its second argument, such as a,n[01-03,7].
function expand(name,    opening, closing, ranges, count, i, ends, number) {
  opening = index(name, "["); closing = index(name, "]")
  if (!opening || closing < opening) { if (name != "") print name; return }
  count = split(substr(name, opening + 1, closing - opening - 1), ranges, ",")
  for (i = 1; i <= count; i++) {
    if (split(ranges[i], ends, "-") == 1) ends[2] = ends[1]
    for (number = ends[1] + 0; number <= ends[2] + 0; number++)
      expand(substr(name, 1, opening - 1) sprintf("%0" length(ends[1]) "d", number) substr(name, closing + 1))
  }
}
BEGIN {
  list = ARGV[2] ","
  for (at = 1; at <= length(list); at++) {
    sign = substr(list, at, 1)
    if (sign == "[" || sign == "]") is_inside = sign == "["
    if (is_inside || !index(", \n", sign)) name = name sign
    else { expand(name); name = "" }
  }
}
