# shellcheck shell=busybox
# Copies the script's output to the log, and to the file that the pattern $1 names.
keep_copy "$(expand_name "$1" batch 0 0)"
