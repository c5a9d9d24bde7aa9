# Prints its arguments after the first as shell words.
BEGIN { for (i = 2; i < ARGC; i++) printf "%s ", quote(ARGV[i]) }
