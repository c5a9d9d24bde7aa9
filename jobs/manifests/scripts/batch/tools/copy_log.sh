# shellcheck shell=busybox
# Copies the script's output to the log, and to the file in the output folder that the pattern $1 names.
name=$(expand_name "$1" batch 0 0)
case /$name in //dev/*) name='' ;; //* | */../*) name=${name##*/} ;; esac
keep_copy "$name"
