# Prints its input, and adds it to the file in its third argument with asterisks for each line of the file in its second.
BEGIN {
  while ((getline line <ARGV[2]) > 0) { stars = line; gsub(/./, "*", stars); masks[line] = stars }
  copy = ARGV[3]; ARGC = 1
}
{
  print; fflush()
  line = $0
  for (secret in masks) {
    done = ""
    while ((at = index(line, secret)) > 0) {
      done = done substr(line, 1, at - 1) masks[secret]
      line = substr(line, at + length(secret))
    }
    line = done line
  }
  print line >>copy; fflush(copy)
}
