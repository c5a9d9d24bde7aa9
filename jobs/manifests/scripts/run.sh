# shellcheck shell=sh disable=SC2154
# This ends the main container's script. It uses bash if the image has it, as people expect of a job script.
supervise "$_shell" -c -- "$1"
