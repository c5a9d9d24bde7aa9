# shellcheck shell=sh disable=SC2154
# The last part of every main container's script. Bash where the image has it, as people expect of a job script.
supervise "$_shell" -c -- "$1"
