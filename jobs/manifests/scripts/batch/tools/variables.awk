# Reads a process's variables, one on each line with \037 for their own line ends, and prints them as arguments for env.
# Given a file with such arguments, it prints only what differs from it. So a task on another node gets what the script
# has exported, and keeps what is that node's own. task.sh reads the two variables that this adds.
BEGIN {
  compares = ARGC > 1
  while (compares && (getline line <ARGV[1]) > 0) before[line] = 1
  ARGC = 1
}
{
  name = substr($0, 1, index($0, "=") - 1)
  gsub(/\037/, "\n")
  is_set[name] = 1
  # A shell drops a variable whose name it could not use, such as a function that bash has exported.
  if (name !~ /^[A-Za-z_][A-Za-z0-9_]*$/) { if (name != "") others = others " " quote($0) }
  else if (name !~ /^(_|PWD|SHLVL|BERTH_IS_TOOL)$/ && !(quote($0) in before)) print quote($0)
}
END {
  for (line in before) {
    name = substr(line, 2, index(line, "=") - 2)
    if (!(name in is_set)) missing = missing " " name
  }
  if (compares) print quote("BERTH_UNSET=" missing), quote("BERTH_OTHER_VARIABLES=" others)
}
