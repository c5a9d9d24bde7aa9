# shellcheck shell=busybox
echo "berth: \"${0##*/} $*\" did nothing. The job has the software of its image." >&2
